// The arguments of one call of a built-in function.
#pragma once

#include "frontend/builtins.h"
#include "frontend/diagnostic.h"

namespace rnnc::frontend {

class Call {
 public:
  Call(ValueWriter& writer, const Expr& expr, Evaluator evaluate, rnn::Direction direction);

  /// The first value, with its lead.
  Tensor tensor() const;
  /// The place in tensor() of an axis as the cell numbers it.
  size_t axisAt(int64_t number, Span span) const;
  /// That of `axis =`, or else the last.
  size_t axis() const;
  double epsilon() const;
  /// Null if it is not given.
  const Expr* keyword(std::string_view name) const;
  /// A size that is at least `least`.
  int64_t size(const Expr& given, int64_t least, std::string_view what) const;
  Operands result(const Tensor& tensor) const { return {operandOf(tensor, depthOf(values), expr.span)}; }

  /// "'v' has shape [2, 3]".
  std::string describeValue(size_t index) const;
  [[noreturn]] void refuse(const std::string& message, const std::string& hint = {}) const {
    throw SourceError(expr.span, expr.name.span, message, hint);
  }

  ValueWriter& writer;
  const Expr& expr;
  Evaluator evaluate;
  rnn::Direction direction;
  Operands values;
  /// The other arguments without a name.
  llvm::ArrayRef<Expr> sizes;
};

// The functions that change shapes, in shape_functions.cpp.
Operands reshape(Call& call);
Operands transpose(Call& call);
Operands concatenate(Call& call);
Operands split(Call& call);
Operands pad(Call& call);
Operands matmul(Call& call);
Operands outer(Call& call);
Operands convolve(Call& call, bool transposed);

}  // namespace rnnc::frontend
