// What passes between the blocks of a cluster or a grid in one exchange.
#pragma once

#include "passes/schedule/gpu/outline.h"

namespace rnnc::schedule {

/// The most that one thread has on its way from L2 at a time.
constexpr int64_t kMostPolled = 16;

/// What one op writes to a buffer. That is a range of each of some lines, of which each block has the next part.
struct Run {
  Run(const ScanOutline& scan, mlir::Operation* writer, kernel::TargetAttr target);

  /// The byte of a line at which a block's part begins. `N` is an integer, or one of the kernel that is being written.
  template <typename N>
  N start(N rank, N turn) const {
    using std::min;
    const N tile = min(rank * tilesPerBlock_, N(tiles_));
    const N unit = tiles_ == tilesPerSegment_ ? min(rank * (tilesPerBlock_ * units_), N(segment_))
                                              : tile / tilesPerSegment_ * segment_ + tile % tilesPerSegment_ * units_;
    const N column = (span_ > inner_ ? unit / span_ * inner_ : unit) + (turn * stride_ + offset_);
    return (column + (padding_ > 0 ? column / depth_ * padding_ : N(0))) * elementBytes_;
  }

  kernel::BufferOp buffer;
  /// If the range moves from one turn of a loop to the next: the buffer that holds the turn.
  kernel::BufferOp turn;
  int64_t lines;
  /// In bytes: from one line to the next, the longest range, the longest part, and what divides all their bounds.
  int64_t pitch, length = 0, longestPart = 0, grain;
  /// How much shorter the range is at some turn.
  int64_t slack = 0;
  /// Whether some block can have an empty part.
  bool skipsBlocks = false;

 private:
  int64_t tiles_, tilesPerBlock_, tilesPerSegment_, segment_, units_;
  int64_t span_ = 1, inner_ = 1, offset_ = 0, stride_ = 0, depth_ = 1, padding_ = 0, elementBytes_;
};

/// The sums of a scattered product. For each tile, every block sends some pieces to each lane of the tile's owner.
/// Lanes that have the same sums share their pieces.
struct Partials {
  Partials(kernel::ProductOp op, kernel::TargetAttr target);

  kernel::ProductOp product;
  /// A lane's pieces, and the floats of one.
  int64_t pieces, width;
  /// The neighbouring lanes that share a piece, and how many such groups a warp has.
  int64_t sharers, slots;
  /// Whether two floats share a packet of a grid. One loses its last bit, which only lower precisions can spare.
  bool isTight;
  /// The blocks whose sums one slice of K takes, and whether the last slice has as many.
  int64_t sources;
  bool isEven;
  /// What one block sends for one tile.
  int64_t tileBytes;
  /// Of its two copies in the transfer's memory.
  int64_t offset = 0, copyBytes;
};

struct Transfer {
  /// After a stage, or with none that of the initial states.
  Transfer(const ScanOutline& scan, const StageOutline* stage, kernel::TargetAttr target);

  /// Has the place of its memory: a cluster's meters and inboxes, or a grid's mailboxes.
  mlir::Operation* holder;
  int64_t bytes = 0;
  /// Every block gets all of these.
  llvm::SmallVector<Run, 2> runs;
  llvm::SmallVector<Partials, 1> partials;
  /// Every block must hear from every other. Where the data does not see to that, each sends one more word.
  bool callsRoll = false;

  /// In a grid: the bytes that a thread posts at a time, how many such pieces there are, and one copy of their mailbox.
  int64_t grain = 8, pieces = 0, copyBytes = 0;
  /// The most that a thread of a grid polls: pieces, and their registers at a time.
  int64_t polls = 0, registers = 0;

  /// For one block, tags aside. Its own part counts.
  int64_t bytesReceived = 0;
  /// What a block of a grid posts and polls, tags included.
  int64_t bytesMoved = 0;
  /// That follow one another.
  int64_t trips = 1;
};

/// In a cluster, the transfer's memory begins with two meters, and then the two copies of any roll.
constexpr int64_t kMeterBytes = 8;

/// Those of a step in order, and then any of the initial states. None unless it has a cluster or a grid.
llvm::SmallVector<Transfer, 2> transfersOf(const ScanOutline& scan, kernel::TargetAttr target);

}  // namespace rnnc::schedule
