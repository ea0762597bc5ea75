// The copy of an operand that dot products read: bytes, or pairs of bf16. Each member of a team makes its own.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// No more words than this can overflow a sum of bytes' products, so a longer row is summed in runs.
constexpr int64_t kRunWords = 1 << 15;

/// Each block of each row is 32-bit words. First come its elements, padded with zeros to whole vectors.
///
/// | Products | The elements | Then, for each element |
/// |---|---|---|
/// | `magnitudes` | Their magnitudes | A byte of ones if it is negative |
/// | `amx`, in bf16 | As they are | The float, for FMA |
///
/// Bytes end with their scale, and on x86 with each run's bias: the sum that weights of zero would give.
class NarrowOperand {
 public:
  explicit NarrowOperand(kernel::BufferOp buffer);

  static bool isReadBy(kernel::ProductOp product) {
    return product.layout().getInterleave() > 1 && !product.pack().getUnpacked();
  }
  /// 0 if no product reads such a copy.
  static int64_t bytesOf(kernel::BufferOp buffer);

  int64_t blocks() const { return blocks_; }
  int64_t blockWords() const;
  int64_t rowWords() const { return blocks_ * blockWords(); }

  /// Places in a block.
  int64_t secondPart() const { return words_; }
  int64_t scale() const;
  Int biasOf(Int run) const { return run + (scale() + 1); }
  bool hasBias() const;

  /// Fills the row at `address` from the floats that begin at `first`.
  void emitRow(Emitter& emit, mlir::Value floats, Int first, Int address) const;

  /// Adds the dot products of a column's words and the operand's, which `partAt` gives from a place in the block.
  mlir::Value addProducts(Emitter& emit, mlir::Value sums, mlir::Value weights,
                          llvm::function_ref<mlir::Value(int64_t place)> partAt) const;

 private:
  using Pieces = llvm::function_ref<mlir::Value(Int piece, mlir::Value floats, mlir::Value carried)>;
  mlir::Value foldPieces(Emitter& emit, mlir::Value floats, Int first, int64_t begin, int64_t end, mlir::Value carried,
                         Pieces body) const;
  void emitBytes(Emitter& emit, mlir::Value floats, Int first, Int address) const;
  void emitPairs(Emitter& emit, mlir::Value floats, Int first, Int address) const;

  kernel::TargetAttr target_;
  bool isBytes_;
  /// A piece is the elements that fill a vector.
  int64_t depth_, blocks_, piece_, words_;
};

/// How the target's dot products read their factors.
kernel::Factors factorsOf(kernel::TargetAttr target);

}  // namespace rnnc::lower
