// The value of an expression, and the rules on what may be done with it.
#pragma once

#include "frontend/tensors.h"
#include "frontend/tokens.h"

namespace rnnc::frontend {

struct Operand {
  /// Null for a number, which gets an op only once a vector needs it.
  mlir::Value value;
  double number = 0;
  /// The text that an error calls it by.
  Span span;
  /// As the cell sees it. A lone int has no axis.
  Shape shape = {1};
  /// The axes before those, as in Instance::lead. A value that the copies share has length 1 there, or
  /// lacks the axis.
  Shape lead = {};
  /// Of an int.
  TokenOrigin* token = nullptr;

  /// Only a library cell has these.
  bool isEmpty() const { return llvm::is_contained(shape, 0); }
  bool isNumber() const { return !value && !isEmpty(); }
  /// A param of several axes, as it was declared.
  bool isMatrix() const { return value && mlir::isa<rnn::MatrixType>(value.getType()); }
  bool isToken() const { return token != nullptr; }
  size_t rank() const { return shape.size(); }
  rnn::Rate rate() const { return value ? rnn::rateOf(value) : rnn::Rate::Constant; }
  Operand at(Span where) const { return {value, number, where, shape, lead, token}; }
};

using Operands = llvm::SmallVector<Operand, 2>;

/// "4 elements", or "shape [2, 4]".
std::string describe(llvm::ArrayRef<int64_t> shape);
std::string_view kindOf(const Operand& operand);

// Each check throws SourceError.

/// It is no int.
void checkFloats(const Operand& operand);

/// Their shapes broadcast, but for the last `ignored` axes of each. `whole` is the expression, and `caret` its operator
/// or function.
void checkBroadcast(llvm::ArrayRef<Operand> operands, Span whole, Span caret, size_t ignored = 0);

/// `others` are the values in scope, one of which the hint may offer.
void checkProduct(const Operand& matrix, const Operand& vector, Span caret,
                  llvm::function_ref<std::vector<Operand>()> others);

/// `shape` is what the layer's `parameter` must have, with the axes of its modifiers.
void checkArgument(const Operand& argument, std::string_view layer, const TensorDecl& parameter, const Shape& shape);
void checkStatic(const Operand& argument, std::string_view layer, const TensorDecl& parameter);

void checkNextValue(const Operand& value, const Identifier& name, const Operand& state);

}  // namespace rnnc::frontend
