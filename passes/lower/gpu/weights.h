// A product's weights in a GPU's global memory: how they get there, and how they are read.
//
// In int8 they are one byte each, in the order of the product's layout, and an f32 scale for each row follows them.
// Whatever reads them widens them to the layout's own element, so the rest of the lowering is that of bf16.
#pragma once

#include "passes/lower/gpu/kernel_writer.h"

namespace rnnc::lower {

struct PackedWeights {
  PackedWeights(kernel::ProductOp product, kernel::TargetAttr target);

  kernel::LayoutAttr layout;
  bool quantised;
  /// With their padding.
  int64_t elements, rows;

  int64_t weightBytes() const { return quantised ? elements : widenedBytes(); }
  int64_t widenedBytes() const { return elements * layout.elementBytes(); }
  int64_t scaleBytes() const { return quantised ? rows * 4 : 0; }
  int64_t scalesOffset() const { return kernel::roundUp(weightBytes(), 16); }
  int64_t bytes() const { return quantised ? scalesOffset() + scaleBytes() : weightBytes(); }
};

/// Reads the weights in pieces of 16 bytes, as the product takes them.
class WeightReader {
 public:
  WeightReader(KernelWriter& kernel, kernel::ProductOp product, Int address);

  mlir::VectorType pieceType() const { return piece_; }
  mlir::Value read(Int piece);

 private:
  Emitter& emit_;
  PackedWeights weights_;
  int64_t perPiece_;
  mlir::VectorType piece_;
  mlir::Value pieces_, scales_;
};

/// Launches what fills the product's packed weights from its params.
void emitPack(Emitter& plan, kernel::ProductOp product, const GpuProgram& program, const Frame& frame);

/// Launches a copy of quantised weights to `address`, widened for cuBLAS.
void emitWiden(Emitter& plan, kernel::ProductOp product, const GpuProgram& program, const Frame& frame, Int address);

}  // namespace rnnc::lower
