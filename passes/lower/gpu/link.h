// How one exchange of a cluster or a grid moves its data. docs/internals/gpu-exchanges.md says why that is safe.
#pragma once

#include "passes/lower/gpu/warp_tiles.h"
#include "passes/schedule/gpu/transfers.h"

namespace rnnc::lower {

/// Where a block finds the space `grid` of a tile of the batch.
struct GridPlace {
  /// In the plan: the address of the first. In the kernel: the number of this one.
  Int address, number;
  int64_t stride = 0;
};

/// Which copy of a buffer a step of that parity reads, or writes.
Int copyOf(kernel::BufferOp buffer, Int parity, bool writing);

/// One use of it is `begin`, a block barrier, the sends, `endSends`, `wait`, and then any `forEachSum`.
class Link {
 public:
  Link(const TileMemory& memory, const WarpTiles& tiles, kernel::JobOp scan, schedule::Transfer transfer);
  Link(const Link&) = delete;
  virtual ~Link() = default;

  llvm::ArrayRef<schedule::Partials> partials() const { return transfer_.partials; }

  void begin(Int parity);
  virtual void sendRuns(Int parity) = 0;
  /// A lane's piece of this block's sums for a tile.
  virtual void sendSums(const schedule::Partials& sums, Int tile, Int piece, mlir::Value value) = 0;
  virtual void endSends() {}
  /// After it, every thread can read the runs of all blocks. If it is not the last, then only after that one.
  virtual void wait(Int parity, llvm::StringRef reason, bool isLast) = 0;
  /// Calls `take` with a lane's pieces from each block of the tile's slice, in the order of the blocks.
  virtual void forEachSum(const schedule::Partials& sums, const WarpTile& tile,
                          llvm::function_ref<void(int64_t piece, mlir::Value value)> take) = 0;

 protected:
  /// A run at this use, in pieces of `grain` bytes.
  struct Range {
    const schedule::Run& run;
    int64_t grain;
    /// The buffer, and where its first line begins.
    mlir::Value memory;
    Int base;
    /// In a line: the bounds of the whole, and of this block's part.
    Int first, last, ownFirst, ownLast;

    Int indexOf(Int line, Int column) const { return base + line * (run.pitch / grain) + column; }
  };

  Range rangeOf(size_t run, int64_t grain, Int parity);
  /// Shares among the threads each of `copies` times the block's pieces, up to column `end` and at most `most` bytes.
  void forEachOwn(const Range& range, Int end, int64_t most, int64_t copies,
                  llvm::function_ref<void(Int line, Int column, Int copy)> body);
  mlir::Type pieceType(int64_t bytes) const;
  /// Uses take two copies of the memory in turn, and those of one copy two phases.
  Int copy() const { return use() % 2; }
  Int phase() const { return use() / 2; }

  TileMemory memory_;
  Emitter& emit_;
  const WarpTiles& tiles_;
  schedule::Transfer transfer_;
  int64_t blocks_, threads_;
  Int thread_, rank_;

 private:
  /// The number of this use, modulo 4. NVRTC must see that it is not negative.
  Int use() const { return max(emit_.loadInt(uses_, 0), 0) % 4; }

  mlir::Value uses_;
  llvm::SmallVector<Int> turns_;
};

/// A cluster's barrier must come between this and the first use.
std::unique_ptr<Link> openClusterLink(const TileMemory& memory, const WarpTiles& tiles, kernel::JobOp scan,
                                      schedule::Transfer transfer);
/// The plan must clear `place` before each launch.
std::unique_ptr<Link> openGridLink(const TileMemory& memory, const WarpTiles& tiles, kernel::JobOp scan,
                                   schedule::Transfer transfer, const GridPlace& place);

}  // namespace rnnc::lower
