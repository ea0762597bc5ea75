// The products of a persistent block: `mma` on tensor cores, or else FMA.
#pragma once

#include "passes/lower/gpu/kernel_writer.h"

namespace rnnc::lower {

/// The part of some tasks that a warp has in hand.
struct WarpTile {
  /// Which of the warp's tiles it is, and its number among all tiles.
  Int turn, tile;
  Int segment, firstInSegment;
  Int slice;
};

/// A thread takes 16 bytes of weights for each gate at each K step, from registers first and then shared memory.
class BlockProduct {
 public:
  BlockProduct(KernelWriter& kernel, kernel::ProductOp product, Int address, int64_t sharedOffset, Int lane);

  /// Reads the warp's weights from global memory.
  void load(const WarpTile& at);

  /// Adds to `sums`, from `firstSum` on. The operand's rows are `pitch` apart from `base` on, in shared memory.
  void multiply(const WarpTile& at, mlir::Value operand, Int base, int64_t pitch, mlir::Value sums, int64_t firstSum);

 private:
  Int globalIndex(const WarpTile& at, Int step, Int gate);
  /// The memory and index at which a piece of weights is held.
  std::pair<mlir::Value, Int> heldAt(const WarpTile& at, Int step, Int gate, bool resident);
  void forEachStep(llvm::function_ref<void(Int step, bool resident)> body);

  Emitter& emit_;
  kernel::TargetAttr target_;
  kernel::ProductOp product_;
  kernel::LayoutAttr layout_;
  Int lane_;
  int64_t steps_, resident_;
  mlir::Value global_, registers_, shared_;
};

}  // namespace rnnc::lower
