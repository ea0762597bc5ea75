// What the pipeline tells the find-delays pass.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace rnnc::rnn {

/// On a module. A CPU shifts a state sooner than it puts most of its steps together again from delays.
inline constexpr llvm::StringLiteral kShiftsWindowsAttribute = "rnn.shifts_windows";

}  // namespace rnnc::rnn
