// The types in which a CPU keeps the operands of products.
//
// In int8 each row of the weights, and each block of a row of the other operand, has a scale: its largest magnitude
// over 127. A row that holds a NaN or an infinity has NaN for a scale.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// Rounds a vector of floats to the precision, and stores it as the layout's element, which is not i8.
void storeWeights(Emitter& emit, kernel::Precision precision, mlir::Value weights, mlir::Value memory, Int index);

/// A column's `lanes` floats for one K, or in int8 its bytes for four.
mlir::Value loadWeights(Emitter& emit, kernel::LayoutAttr layout, mlir::Value memory, Int index);

/// Stores a column of i8 and returns its scales. `unitsAt` gives its floats for one K, and `indexOf` the place of a
/// group of four.
mlir::Value quantizeColumn(Emitter& emit, kernel::LayoutAttr layout, int64_t depth,
                           llvm::function_ref<mlir::Value(Int k)> unitsAt, mlir::Value memory,
                           llvm::function_ref<Int(Int group)> indexOf);

/// An operand in int8. For each row, each block is 32-bit words: its scale, and then its bytes.
class QuantizedOperand {
 public:
  explicit QuantizedOperand(kernel::BufferOp buffer)
      : depth_(*buffer.getDepth()), blocks_(buffer.getWidth() / depth_) {}

  int64_t blockWords() const { return 1 + kernel::ceilDiv(depth_, 4); }
  int64_t rowWords() const { return blocks_ * blockWords(); }

  /// Fills the row at `address` from the floats that begin at `first`.
  void emitRow(Emitter& emit, kernel::TargetAttr target, mlir::Value floats, Int first, Int address) const;

 private:
  int64_t depth_, blocks_;
};

}  // namespace rnnc::lower
