// Evaluates the rnn dialect in f64, plainly. It is the reference that back ends are tested against.
#pragma once

#include <cstdint>

#include "ir/rnn/rnn.h"
#include "rnnc/signature.h"

namespace rnnc::interp {

/// Runs `model`, whose recurrences may be equations, scans without groups, or both. It only reads the IR, so threads
/// can share it.
///
/// `tensors` holds an address for each of rnn::tensorsOf(model): dense f32, or i64 for tokens. A state's tensor holds
/// the initial state on entry and the final one on return. `lengths` may be null, and otherwise lie in 0...steps.
/// A token outside its table reads a row of NaN. Throws std::invalid_argument if a value depends on itself.
/// `poll` is called often, and may throw to end the run.
void run(rnn::ModelOp model, Precision precision, void* const* tensors, const int64_t* lengths, int64_t steps,
         int64_t batch, void (*poll)() = nullptr);

}  // namespace rnnc::interp
