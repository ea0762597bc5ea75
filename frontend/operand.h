// The value of an expression, and the rules on what may be done with it.
#pragma once

#include "frontend/ast.h"

namespace rnnc::frontend {

struct Operand {
  /// A vector, matrix or token. Null for a number, which gets an op only once a vector needs it.
  mlir::Value value;
  double number = 0;
  /// The text that an error calls it by.
  Span span;

  bool isNumber() const { return !value; }
  bool isMatrix() const { return value && mlir::isa<rnn::MatrixType>(value.getType()); }
  bool isToken() const { return value && mlir::isa<rnn::TokenType>(value.getType()); }
  int64_t width() const { return value ? rnn::widthOf(value) : 1; }
  rnn::Rate rate() const { return value ? rnn::rateOf(value) : rnn::Rate::Constant; }
};

// Each check throws SourceError.

void checkVector(const Operand& operand);

/// All are vectors, whose lengths agree or are 1. `whole` is the expression, and `caret` its operator or function.
void checkBroadcast(llvm::ArrayRef<Operand> operands, Span whole, Span caret);

/// `others` are the matrices in scope, one of which the hint may offer.
void checkProduct(const Operand& matrix, const Operand& vector, Span caret,
                  llvm::function_ref<std::vector<Operand>()> others);

void checkLookup(const Operand& table, const Operand& token);

void checkSlice(const Operand& vector, int64_t begin, int64_t end, Span bounds);

void checkSplit(const Operand& vector, int64_t parts, Span whole);

/// `width` is that of the layer's `parameter`, unless it is an int.
void checkArgument(const Operand& argument, std::string_view layer, const TensorDecl& parameter, int64_t width);

void checkNextValue(const Operand& value, const Identifier& state, int64_t width);

}  // namespace rnnc::frontend
