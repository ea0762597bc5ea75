// The shared memory of a persistent GPU block.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::schedule {

/// The K steps that each warp of a product takes.
int64_t stepsPerWarp(kernel::ProductOp product, kernel::TargetAttr target);

/// The tiles that each warp of a block takes in turn.
int64_t tilesPerWarp(kernel::TasksOp tasks);

/// The (unit, row) pairs of a tile that one thread holds.
int64_t elementsPerThread(kernel::TasksOp tasks);

/// The gates of all the products of some tasks.
int64_t gateCount(kernel::TasksOp tasks);

/// The sequences that one block of a scan runs.
int64_t rowsPerBlock(kernel::JobOp job);

/// The elements from one row of a buffer in shared memory to the next.
int64_t sharedPitch(kernel::BufferOp buffer, kernel::TargetAttr target);

struct BlockMemory {
  /// Byte offsets: of a buffer, of the partial sums of tasks that split K, and of a product's weights.
  llvm::DenseMap<mlir::Operation*, int64_t> offsets;
  int64_t bytes = 0;

  /// Needs each product's `residentSteps`.
  BlockMemory(kernel::JobOp job, kernel::TargetAttr target);
};

}  // namespace rnnc::schedule
