// How packed weights are read from a GPU's global memory.
//
// In int8 they are one byte each, in the order of their layout, and an f32 scale for each row follows them.
// Whatever reads them widens them to the layout's own element, so the rest of the lowering is that of bf16.
//
// Unpacked weights stay in their params, which must be aligned to 16 bytes. A reader gives the same pieces of them.
#pragma once

#include "passes/lower/gpu/kernel_writer.h"

namespace rnnc::lower {

/// Reads the weights in pieces of 16 bytes, as the product takes them.
class WeightReader {
 public:
  WeightReader(KernelWriter& kernel, kernel::PackOp pack, Int address);

  mlir::VectorType pieceType() const { return piece_; }
  mlir::Value read(Int set, Int piece);

 private:
  mlir::Value gather(Int set, Int piece);
  Int addressInParams(Int set, Int row, Int k);

  Emitter& emit_;
  kernel::Precision precision_;
  kernel::PackOp pack_;
  kernel::LayoutAttr layout_;
  int64_t perPiece_, setBytes_;
  mlir::VectorType piece_;
  mlir::Value pieces_, scales_;
  llvm::SmallVector<Int> params_;
};

/// Where cuBLAS finds weights that are not quantised.
Int libraryAddress(kernel::PackOp pack, const Frame& frame);

/// The set of a product's weights that a group uses.
Int setOf(kernel::ProductOp product, Int group);

}  // namespace rnnc::lower
