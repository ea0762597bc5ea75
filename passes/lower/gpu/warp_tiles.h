// Which tiles a warp of a persistent kernel takes, and which of their elements a thread holds.
#pragma once

#include "passes/lower/gpu/kernel_writer.h"
#include "passes/schedule/gpu/shares.h"

namespace rnnc::lower {

/// The part of some tasks that a warp has in hand.
struct WarpTile {
  /// Which of the warp's tiles it is, and its number in the block and among all.
  Int turn, inBlock, number;
  Int segment, firstInSegment;
  Int slice;
};

/// One unit of one row.
struct Element {
  /// Its place among all the elements that the thread holds.
  Int held;
  /// Which of the thread's rows it is in, and which of the tile's.
  Int inThread, row;
  /// A thread that has no unit repeats one, and does not own it. Null is true.
  Int column;
  mlir::Value ownsColumn;
};

/// The shared memory of one of the tiles of the batch that a block has in hand.
struct TileMemory {
  /// The op's place, from byte `skip` on.
  mlir::Value of(mlir::Operation* op, llvm::StringRef name, mlir::Type element, int64_t skip = 0) const;

  KernelWriter& kernel;
  /// How far below its places that lies.
  int64_t below;

  bool isOfFirstTile() const { return below == 0; }
};

class WarpTiles {
 public:
  /// `rank` is the block's number among those that share the tasks.
  WarpTiles(KernelWriter& kernel, kernel::JobOp scan, Int rank);

  Int lane() const { return lane_; }
  Int warp() const { return warp_; }
  Int rank() const { return rank_; }
  int64_t warps() const { return warps_; }
  int64_t rows() const { return rows_; }
  int64_t rowsPerThread() const { return rows_ / rowLanes_; }
  Int rowAt(Int inThread) const;

  /// An element's value, from an array with one for each of the thread's rows.
  mlir::Value ofRow(mlir::Value perRow, const Element& element) const;

  using TileBody = llvm::function_ref<void(const WarpTile&)>;

  /// In every warp that has a slice of a tile's K.
  void forEachSlice(kernel::TasksOp tasks, TileBody body);
  /// In those that hold elements of it.
  void forEachOwned(kernel::TasksOp tasks, TileBody body);
  /// In every warp that has tiles of a scattered product, with the first of each turn's.
  void forEachScattered(kernel::TasksOp tasks, const schedule::ProductShare& share, TileBody body);
  void forEachElement(kernel::TasksOp tasks, const WarpTile& tile, llvm::function_ref<void(const Element&)> body);

 private:
  void forEachTile(kernel::TasksOp tasks, int64_t slices, TileBody body);

  Emitter& emit_;
  int64_t warps_, blocks_, rows_, rowLanes_;
  /// Whether a warp's tiles are consecutive, which lets it sum along an axis alone.
  bool takesRuns_;
  Int lane_, warp_, rank_;
};

}  // namespace rnnc::lower
