// The arguments of one call of a built-in function.
#pragma once

#include "frontend/builtins.h"
#include "frontend/diagnostic.h"
#include "frontend/instance.h"

namespace rnnc::frontend {

class Call {
 public:
  Call(ValueWriter& writer, const Expr& expr, Evaluator evaluate, const Instance& caller);

  /// The first value, with its lead.
  Tensor tensor() const;
  /// The place in tensor() of an axis as the cell numbers it.
  size_t axisAt(int64_t number, Span span) const;
  /// That of `axis =`, or else the last.
  size_t axis() const;
  /// The same, where `axis =` may be a list. They are in rising order.
  llvm::SmallVector<size_t> axes() const;
  double epsilon() const;
  /// A named argument that is 0 or 1.
  bool flag(std::string_view name, bool absent) const;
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
  const Instance& caller;
  Operands values;
  /// The other arguments without a name.
  llvm::ArrayRef<Expr> sizes;
};

// In shape_functions.cpp.
Operands reshape(Call& call);
Operands transpose(Call& call);
Operands broadcastTo(Call& call);
Operands tile(Call& call);
Operands concatenate(Call& call);
Operands split(Call& call);
Operands matmul(Call& call);
Operands outer(Call& call);

// In index_functions.cpp.
Operands flip(Call& call);
Operands roll(Call& call);
Operands pad(Call& call);
Operands take(Call& call);
Operands takeAlongAxis(Call& call);

// In window_functions.cpp.
Operands convolve(Call& call, bool transposed);
Operands pool(Call& call, rnn::Reduction kind);

// In einsum.cpp.
Operands einsum(Call& call);

// In fourier.cpp.
Operands complexFourier(Call& call, bool inverse);
Operands realFourier(Call& call);
Operands inverseRealFourier(Call& call);

}  // namespace rnnc::frontend
