// How the warps of a persistent kernel share tasks and products. All of it follows from attributes of the IR.
//
//   Units x rows     Products   A thread's unit                 Lanes with different rows
//   16 x 2 to 32     mma, FMA   lane / 4 + 8 (lane % 4 / 2)     lane % 2
//    8 x 4 or 8      FMA        lane / 4                        lane % 4
//    8 or 32 x 1     FMA        lane / (32 / units)
//    n x 1           none       lane / (32 / n)
//
// A thread's elements are rows of its unit: an equal, consecutive part of every eight. With FMA, four lanes each take a
// quarter of every K step. In a tile of one row, the lanes that share a unit also share the terms of its contractions.
#pragma once

#include "ir/kernel/kernel.h"
#include "ir/rnn/contraction.h"

namespace rnnc::schedule {

/// What a thread loads of one gate's weights at a time.
constexpr int64_t kPieceBytes = 16;
constexpr int64_t kSectorBytes = 32;
constexpr int64_t kRegistersPerSm = 65536;
constexpr int64_t kMostWarps = 16;
/// The sequences of one `mma`.
constexpr int64_t kMmaSequences = 8;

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

  /// How many different values those elements get from a read.
  int64_t valuesOf(kernel::ReadOp read) const { return read.getUniform() && rows == 1 ? 1 : held; }
};

/// Whether a product's operand is over twice as wide as its result, and is some `parts` that the result's own units
/// write just before. Then blocks exchange less if each multiplies what it wrote, and sends the others their sums.
bool canScatter(kernel::ProductOp product);
/// Whether it does so.
bool isScattered(kernel::ProductOp product);
/// The product of an operand that each block has only its own columns of, or null.
kernel::ProductOp scatteredReaderOf(kernel::BufferOp buffer);

/// A block's share of K in a scattered product.
struct ScatterShare {
  ScatterShare(kernel::ProductOp product, kernel::TargetAttr target);

  /// It has `units` columns of each part. They lie in a `window` of whole K steps, whose other columns are zero.
  int64_t parts, units, window;
  bool hasZeros;
};

struct ProductShare {
  ProductShare(kernel::ProductOp product, kernel::TargetAttr target);

  /// The turns of one warp, those of all a block's warps, and the tiles that a warp multiplies in each.
  int64_t turns, slots, tiles = 1;
  /// The gates of those tiles together.
  int64_t gates;
  /// The K steps of one turn, and the pieces that a thread needs for each of them, of all gates.
  int64_t steps, piecesPerStep;
  /// Sets of sums that the steps take in turn, so that one need not wait for the last.
  int64_t chains;
  /// A thread's sums in one set, for one gate.
  int64_t sumsPerGate;

  int64_t registersPerStep() const { return piecesPerStep * kPieceBytes / 4; }
  int64_t bytesPerStep() const { return slots * piecesPerStep * kernel::kWarpSize * kPieceBytes; }
};

/// How much of a `kernel.fold` the warps do. Its buffer holds [any, `parts`, inner], and a reader adds the parts.
struct FoldShare {
  explicit FoldShare(kernel::FoldOp fold);

  int64_t parts;
  /// The consecutive units that give one part, the tiles that they fill, and a thread's sums for them.
  int64_t span, tiles, sums;
  /// The shuffles that then join each sum.
  int64_t shuffles;
};

/// The fold that fills a buffer, or null.
kernel::FoldOp foldInto(kernel::BufferOp buffer);
/// The floats in one row of a buffer.
int64_t storedWidth(kernel::BufferOp buffer);

/// The lanes that have the same unit of the same row.
inline int64_t lanesOf(kernel::TileAttr tile) {
  return tile.getRows() > 1 ? 1 : kernel::ceilDiv(kernel::kWarpSize, tile.getUnits());
}

/// The folded axis whose terms those lanes share.
size_t sharedAxisOf(const rnn::Contraction& contraction);
/// How many should have each unit, where the tasks have `threads` threads.
int64_t lanesFor(kernel::TasksOp tasks, int64_t threads);
/// The same, but enough to read whole sectors of global memory.
int64_t lanesForGlobal(kernel::TasksOp tasks, int64_t threads);

/// The most warps in a block of a stepwise job, and the blocks that share one of its rows.
int64_t stepwiseWarps(kernel::JobOp job);
int64_t stepwiseBlocks(kernel::JobOp job);

/// Tensor cores take only whole tiles.
inline bool usesMma(kernel::TileAttr tile, kernel::TargetAttr target) {
  return target.getTensorCores() && tile.getRows() > 1;
}

/// The elements of K in one step of a warp that has such a tile.
int64_t stepDepth(kernel::TileAttr tile, kernel::TargetAttr target);

/// K, padded to whole steps for every slice.
int64_t paddedDepth(kernel::ProductOp product, kernel::TargetAttr target);

/// The sequences in one tile of a scan's batch.
int64_t rowsOf(kernel::JobOp scan);
/// The neighbouring lanes that hold different ones.
int64_t rowLanesOf(kernel::JobOp scan);
/// The tiles of the batch that a block has in hand, and their sequences.
inline int64_t tilesInHand(kernel::JobOp scan) { return scan.getInterleaved() ? 2 : 1; }
inline int64_t sequencesOf(kernel::JobOp scan) { return tilesInHand(scan) * rowsOf(scan); }

/// The rows that a stepwise job has for each of its rate: a scan takes all its groups at once.
inline int64_t groupsAtOnce(kernel::JobOp job) { return job.isScan() ? job.groupCount() : 1; }

}  // namespace rnnc::schedule
