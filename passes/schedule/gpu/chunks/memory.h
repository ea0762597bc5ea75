// Where a block keeps the values of a chunk. Those that are never needed in the same stage share memory.
#pragma once

#include "passes/schedule/gpu/chunks/pieces.h"

namespace rnnc::schedule {

/// A fragment is eight rows of four elements, or four of eight. With rows this many elements further apart, and every
/// fourth half as many more, both kinds lie in 32 different banks.
constexpr int64_t kRowGap = 8;

/// Where an element lies in a buffer with gaps after each `pitch` elements. 0 is none.
template <typename Index>
Index withGaps(Index element, int64_t pitch) {
  return pitch == 0 ? element : element + element / pitch * kRowGap + element / (4 * pitch) * (kRowGap / 2);
}

struct ChunkMemory {
  using Stage = llvm::SmallVector<const ChunkPiece*>;

  /// What does not fit in shared memory goes to the block's own row of global memory.
  ChunkMemory(llvm::ArrayRef<Stage> stages, kernel::TargetAttr target);
  static ChunkMemory of(kernel::JobOp scan, kernel::TargetAttr target);

  llvm::MapVector<mlir::Operation*, kernel::PlaceAttr> places;
  int64_t sharedBytes = 0, globalBytes = 0;
};

}  // namespace rnnc::schedule
