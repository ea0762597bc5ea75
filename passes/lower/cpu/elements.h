// The types in which a CPU keeps the operands of products.
//
// In int8 each row of the weights, and each block of a row of the other operand, has a scale: its largest magnitude
// over 127. A row that holds a NaN or an infinity has NaN for a scale.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// The same bits, as a vector of other elements.
mlir::Value asVectorOf(Emitter& emit, mlir::Value bits, mlir::Type element);

/// A column's `lanes` weights for one K, as the layout's elements.
mlir::Value loadWeights(Emitter& emit, kernel::LayoutAttr layout, mlir::Value memory, Int index);

/// The floats of the bf16 in the lower or the upper halves of words.
mlir::Value halfOfWords(Emitter& emit, mlir::Value words, bool isUpper);

/// Words of two floats each, which bf16 holds exactly.
mlir::Value wordsOfHalves(Emitter& emit, mlir::Value lower, mlir::Value upper);

/// The lanes of one or two vectors of words in turn.
mlir::Value interleaveWords(Emitter& emit, llvm::ArrayRef<mlir::Value> words);

struct ByteScale {
  /// Magnitudes are kept as integers, which have the same order but put a NaN above infinity.
  static mlir::Value least(Emitter& emit, mlir::VectorType floats);
  static mlir::Value larger(Emitter& emit, mlir::Value magnitudes, mlir::Value floats);

  ByteScale(Emitter& emit, mlir::Value magnitude);

  mlir::Value value, inverse;
};

/// Integers whose lowest bytes are the nearest to `floats` times `inverse`.
mlir::Value roundToBytes(Emitter& emit, mlir::Value floats, mlir::Value inverse);

/// Words of signed bytes, as the target keeps them in its weights.
mlir::Value storedBytes(Emitter& emit, kernel::TargetAttr target, mlir::Value words);

}  // namespace rnnc::lower
