// Sizes a job's tasks for the target.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::schedule {

/// Sets every tile, and the job's `team` on a CPU or its `warps` on a GPU.
void chooseTiles(kernel::JobOp job, kernel::TargetAttr target);

/// The multiply-adds of one row of a job, with each element-wise op counted at what it costs beside them.
int64_t workPerRow(kernel::JobOp job);

/// The elements of K in the 16 bytes of weights that a GPU thread takes at a time, or those its warp's `mma` takes.
int64_t stepDepth(kernel::TargetAttr target);

}  // namespace rnnc::schedule
