// A CPU program whose calls go through the scheduler.
#pragma once

#include "runtime/cpu/tasks/tuning.h"

namespace rnnc::tasks {

/// `keepAlive` owns the code.
Program makeProgram(Signature signature, Precision precision, Code code, std::optional<Tuning> tuning,
                    std::shared_ptr<void> keepAlive);

/// Null unless makeProgram() made the program.
const Code* codeOf(const Program& program);

/// In words, how such a program runs a call.
std::string describeCall(const Program& program, const CallShape& shape);
std::string describe(const Division& division, int64_t steps);

}  // namespace rnnc::tasks
