// The step of Kahan's summation, which keeps a long sum as accurate as a short one.
#pragma once

#include <limits>

#include "ir/rnn/rnn.h"

namespace rnnc::rnn {

struct SumAndRest {
  mlir::Value sum;
  /// What rounding dropped from the sum, to be added to the next term. It is 0 where the sum is not finite.
  mlir::Value rest;
};

/// `apply` and `number` write a function and a constant, in any dialect.
inline SumAndRest addKeepingRest(llvm::function_ref<mlir::Value(Function, mlir::ValueRange)> apply,
                                 llvm::function_ref<mlir::Value(double)> number, mlir::Value total, mlir::Value term) {
  const mlir::Value sum = apply(Function::Add, {total, term});
  const mlir::Value rest = apply(Function::Sub, {term, apply(Function::Sub, {sum, total})});
  const mlir::Value isFinite =
      apply(Function::Less, {apply(Function::Abs, rest), number(std::numeric_limits<float>::max())});
  return {sum, apply(Function::Where, {isFinite, rest, number(0)})};
}

}  // namespace rnnc::rnn
