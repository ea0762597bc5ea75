// Writes a linear recurrence as products over chunks of time.
#pragma once

#include "passes/rnn/chunks/linear_step.h"

namespace rnnc::rnn::chunks {

/// Gives the step's results and the final state their new values. The old ops stay, with no other users.
void writeChunkForm(StateOp state, const LinearStep& step, int64_t length, Tensors& tensors);

}  // namespace rnnc::rnn::chunks
