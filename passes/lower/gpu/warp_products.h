// A warp's part of a product in a persistent kernel: `mma` on tensor cores, or else FMA.
#pragma once

#include "passes/lower/gpu/warp_tiles.h"
#include "passes/lower/gpu/weights.h"
#include "passes/schedule/gpu/outline.h"

namespace rnnc::lower {

/// The rows of an operand in shared memory.
struct Operand {
  mlir::Value memory;
  Int base;
  kernel::PlaceAttr shape;
};

/// A thread takes its weights in pieces of 16 bytes, from registers first and then from shared memory.
class WarpProduct {
 public:
  WarpProduct(KernelWriter& kernel, kernel::ProductOp product, Int address, Int lane, Int rank);

  /// Reads the warp's weights for a group from global memory.
  void load(const WarpTile& tile, Int group);

  /// Calls `take` with the sum over the warp's slice of K, for each gate and each of the thread's elements. The
  /// gates of a scattered product's tiles follow each other.
  void multiply(const WarpTile& tile, const Operand& operand,
                llvm::function_ref<void(Int gate, Int element, mlir::Value sum)> take);

 private:
  /// One K step, and the set of sums that it adds to.
  struct Step {
    Int number, chain;
    bool resident;
  };

  Int globalIndex(const WarpTile& tile, Int step, Int piece);
  /// Which of all the K steps a warp's own is.
  Int globalStep(const WarpTile& tile, Int step);
  /// The memory and index at which a piece of weights is held.
  std::pair<mlir::Value, Int> heldAt(const WarpTile& tile, const Step& step, Int piece);
  mlir::Value weightsAt(const WarpTile& tile, const Step& step, Int piece);
  void forEachStep(llvm::function_ref<void(const Step&)> body);
  void addMmas(const WarpTile& tile, const Operand& operand, Int start, mlir::Value sums);
  void addFmas(const WarpTile& tile, const Operand& operand, Int start, mlir::Value sums);
  mlir::Value loadFragment(const Operand& operand, Int index);
  /// These leave each thread with the sums of its own elements, at the start of each gate's.
  void sortLanes(mlir::Value sums);
  void joinLanes(mlir::Value sums);

  Emitter& emit_;
  kernel::TargetAttr target_;
  kernel::ProductOp product_;
  kernel::LayoutAttr layout_;
  schedule::TaskShare tasks_;
  schedule::ProductShare share_;
  Int lane_, rank_;
  int64_t resident_, stepDepth_;
  /// The lanes that share a unit's K step, and the sums of one chain.
  int64_t lanesPerUnit_, chainSums_;
  WeightReader global_;
  mlir::Value registers_, shared_;
};

}  // namespace rnnc::lower
