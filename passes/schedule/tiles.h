// Sizes a job's tasks for the target.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::schedule {

/// Sets every tile, and on a CPU the job's `team`.
void chooseTiles(kernel::JobOp job, kernel::TargetAttr target);

/// The columns of a plain matrix that a CPU multiplies together.
int64_t plainStrip(kernel::ProductOp product, kernel::TargetAttr target);

/// cuBLAS uses tensor cores best on rows that start at multiples of 16 bytes.
constexpr int64_t libraryDepth(int64_t depth) { return kernel::roundUp(depth, 8); }

/// The multiply-adds of one row of a job, with each element-wise op counted at what it costs beside them.
int64_t workPerRow(kernel::JobOp job);

/// At least 1. A stage in a loop counts for every turn.
int64_t stagesPerRow(kernel::JobOp job);

}  // namespace rnnc::schedule
