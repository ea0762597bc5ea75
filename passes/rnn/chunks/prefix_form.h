// Writes an element-wise affine recurrence as a prefix scan over chunks of time.
#pragma once

#include "passes/rnn/chunks/affine_step.h"

namespace rnnc::rnn::chunks {

/// The steps of a chunk are written out for each of a model's `slopes`, so with many of them it is shorter than asked.
int64_t prefixLengthFor(int64_t asked, int64_t slopes);

/// Replaces the states, and leaves the ops out of order. If `watched`, there must be one, and the result says for each
/// sequence and element how far its slopes have magnified a rounding error: see slices::kGrowthOutput.
mlir::Value writePrefixForm(const Dependences::Component& recurrence, int64_t length, bool watched);

}  // namespace rnnc::rnn::chunks
