// A scan that replays and its neighbour pass each other whole states, which would not stay in a core's caches for a
// chunk. As a pair they are one work item. They take turns at one group of one sequence for one period, and the arrays
// between them hold only that much, in the member's own memory.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::lower {

/// Finds the pairs of a phase, makes each two scans neighbours, and narrows the arrays between them to one group.
void formPairs(kernel::PhaseOp phase);

/// The jobs of a phase that begin a work item.
llvm::SmallVector<kernel::JobOp> workItemsOf(kernel::PhaseOp phase);

/// Such a job, and then any that is paired with it.
llvm::SmallVector<kernel::JobOp, 2> jobsWith(kernel::JobOp first);

/// The arrays that such a job passes to the one that is paired with it.
llvm::SmallVector<kernel::ArrayOp> arraysWithin(kernel::JobOp first);

}  // namespace rnnc::lower
