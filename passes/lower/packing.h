// The code that fills a pack.
#pragma once

#include "passes/lower/layout_map.h"

namespace rnnc::lower {

/// What int8 scales the largest magnitude of a row to.
constexpr double kLargestByte = 127;

/// Where element `k` of a piece's `row`-th row lies in its param.
Int indexInParam(kernel::PackOp pack, const kernel::Piece& piece, Int row, Int k);

struct PackedSource {
  /// Counted through all the pack's pieces.
  Int row;
  /// Whether the element is no padding. Null is true.
  mlir::Value isReal;
};

/// Where an element of a pack comes from.
PackedSource sourceOf(Emitter& emit, kernel::PackOp pack, Int packedRow, Int k);

/// The f32 that belongs at element `k` of a packed row, not yet rounded. `params` has the memory of each piece.
mlir::Value packedElement(Emitter& emit, kernel::PackOp pack, Int packedRow, Int k, llvm::ArrayRef<mlir::Value> params);

/// Where element `column` of an operand lies, when each block's part is padded to `padded` elements.
Int operandPosition(kernel::BufferOp operand, int64_t padded, Int column);

/// Which block's part of its operand a product reads in one segment.
Int blockOf(kernel::ProductOp product, Int segment);

}  // namespace rnnc::lower
