// The language's functions as inline arithmetic, on a float or a vector of floats.
#pragma once

#include "ir/rnn/float_math.h"
#include "passes/lower/emitter.h"

namespace rnnc::lower {

using rnn::like;

/// An i32, or a vector of them if `shape` is one.
inline mlir::Value integers(Emitter& emit, mlir::Type shape, int32_t number) {
  return rnn::FloatMath(emit, shape).bits(number);
}

/// All `operands` have one type.
mlir::Value emitFunction(Emitter& emit, rnn::Function function, mlir::ValueRange operands);

/// The nearest number of that precision, as an f32. Int8 needs a whole row, and changes nothing here.
mlir::Value emitRound(Emitter& emit, kernel::Precision precision, mlir::Value x);

/// Folds a vector to one float.
inline mlir::Value emitReduction(Emitter& emit, rnn::Reduction kind, mlir::Value lanes) {
  using mlir::vector::CombiningKind;
  const bool sum = kind == rnn::Reduction::Sum;
  return mlir::vector::ReductionOp::create(
      emit, sum ? CombiningKind::ADD : CombiningKind::MAXIMUMF, lanes,
      sum ? mlir::arith::FastMathFlags::reassoc : mlir::arith::FastMathFlags::none);
}

}  // namespace rnnc::lower
