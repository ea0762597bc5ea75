// Brings the inputs of a persistent scan's contractions into shared memory.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::schedule {

/// A contraction reads an array where it lies, and so waits for memory at every step, while plain reads are fetched
/// early. This copies such operands to buffers in the first stage, adding one if need be. Returns whether it had any.
bool bufferOperands(kernel::JobOp scan);

}  // namespace rnnc::schedule
