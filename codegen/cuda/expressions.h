// Prints the ops that compute a value as C++ expressions.
#pragma once

#include "codegen/cuda/prelude.h"
#include "ir/kernel/kernel.h"

namespace rnnc::cuda {

/// How tightly an expression binds, loosest first.
enum class Binding { Conditional, And, Comparison, Sum, Product, Unary, Atom };

struct Expression {
  std::string text;
  Binding binding = Binding::Atom;
  /// Whether a later store could change its value.
  bool readsMemory = false;
  /// For an index: a bound on its size. It is an `int` if that fits, since 64-bit arithmetic costs a GPU double.
  double bound = 0;

  bool isWide() const { return bound > std::numeric_limits<int32_t>::max(); }
  /// The text, in brackets unless it binds at least so tightly.
  std::string within(Binding context) const { return binding >= context ? text : "(" + text + ")"; }
};

/// The bound of an index that could be anything.
constexpr double kUnbounded = 0x1p62;

/// `operands` are those of `op`. Returns nothing for an op that is no expression.
std::optional<Expression> printExpression(mlir::Operation* op, llvm::ArrayRef<Expression> operands, Prelude& prelude);

std::string printType(mlir::Type type, bool wide = true);

}  // namespace rnnc::cuda
