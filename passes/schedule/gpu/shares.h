// How the warps of a persistent kernel share tasks and products. All of it follows from attributes of the IR.
//
//   Tile     Products   A thread's elements
//   16 x 8   mma, FMA   4: units lane / 4 and that + 8, of rows 2 (lane % 4) and that + 1
//    8 x 8   FMA        2: unit lane / 4, of the same rows
//    8 x 1   FMA        1: unit lane / 4
//   32 x 1   FMA        1: unit lane
//
// With FMA, the four lanes that share a unit each take a quarter of every K step.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::schedule {

/// What a thread loads of one gate's weights at a time.
constexpr int64_t kPieceBytes = 16;
constexpr int64_t kSectorBytes = 32;
constexpr int64_t kRegistersPerSm = 65536;

struct TaskShare {
  explicit TaskShare(kernel::TasksOp tasks);

  int64_t units, rows, slices;
  /// The tiles of one block, and how many of them a warp takes in turn. There is one turn if K is split.
  int64_t tiles, turns;
  /// A thread's elements of a tile, as a product leaves them.
  int64_t elements;
  /// The warps that share a tile's elements once its products are summed, and how many of a block's warps hold any.
  int64_t spread, owners;
  /// The elements that a thread of those warps holds, over all its turns.
  int64_t held;
};

struct ProductShare {
  ProductShare(kernel::ProductOp product, kernel::TargetAttr target);

  /// The K steps of one warp, and the pieces that a thread needs for each of them, of all gates.
  int64_t steps, piecesPerStep;
  /// Sets of sums that the steps take in turn, so that one need not wait for the last.
  int64_t chains;
  /// A thread's sums in one set, for one gate.
  int64_t sumsPerGate;
};

/// The elements of K in one step of a warp that has such a tile.
int64_t stepDepth(kernel::TileAttr tile, kernel::TargetAttr target);

/// K, padded to whole steps for every slice.
int64_t paddedDepth(kernel::ProductOp product, kernel::TargetAttr target);

/// The sequences in one tile of a scan's batch.
int64_t rowsOf(kernel::JobOp scan);

}  // namespace rnnc::schedule
