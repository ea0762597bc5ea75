// Products so small that a CPU spends longer finding their rows and packed weights than multiplying them.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::schedule {

/// Makes one scan of `along` scans that are alike and independent, and each too narrow to fill a vector. Its values
/// are theirs side by side, so that one chain of latencies serves them all.
void joinNarrowScans(rnn::ModelOp model, kernel::TargetAttr target);

/// Turns each product of few weights with many parts into a tiled contraction, all of whose bounds are constants.
void unpackSmallProducts(rnn::ModelOp model, kernel::TargetAttr target);

}  // namespace rnnc::schedule
