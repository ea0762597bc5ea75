// Cuts the tasks of a scan over chunks into pieces, each of which wants one way of sharing its units among threads.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::schedule {

/// The buffers that some tasks read and write.
struct ChunkPiece {
  explicit ChunkPiece(kernel::TasksOp tasks);

  kernel::TasksOp tasks;
  llvm::SmallSetVector<mlir::Operation*, 4> reads, writes;
  bool writesState = false;
};

/// Leaves the pieces in one stage, each after those whose values it reads, and no buffer owned or a reduction's. All
/// the matrix products of a piece have one shape, and it has no other long sum beside them. A piece that writes a state
/// reads only its own units of it, and can follow all the state's other readers.
kernel::StageOp cutIntoPieces(kernel::JobOp scan);

/// The tasks that the next states need.
llvm::DenseSet<mlir::Operation*> tasksForStates(kernel::JobOp scan);

}  // namespace rnnc::schedule
