// Writes the ops for operands, whose shapes and numbers it keeps track of.
#pragma once

#include <deque>

#include "frontend/operand.h"

namespace rnnc::frontend {

class ValueWriter : public TensorAlgebra {
 public:
  using TensorAlgebra::TensorAlgebra;

  /// Its elements as floats, whatever it is.
  mlir::Value floatsOf(const Operand& operand);

  /// With ones added, so that it has `depth` axes of the lead and then at least `rank`.
  Tensor tensorOf(const Operand& operand, size_t depth, size_t rank = 0);
  Tensor tensorOf(const Operand& operand) { return tensorOf(operand, operand.lead.size()); }
  /// With equal ranks.
  llvm::SmallVector<Tensor, 2> tensorsOf(llvm::ArrayRef<Operand> operands);

  /// Element by element. A function of numbers alone, such as exp(-100), is checked as a number in the source is.
  Operand call(rnn::Function function, llvm::ArrayRef<Operand> operands, Span caret, Span whole);
  using TensorAlgebra::call;
  Operand power(const Operand& base, const Operand& exponent, Span caret, Span whole);
  /// matrix @ vector, which checkProduct has passed.
  Operand multiply(const Operand& matrix, const Operand& vector, Span caret);
  /// Null unless the table is a param that can be read by rows, whose gradient is then added to that row alone.
  mlir::Value rowOfParam(const Operand& table, mlir::Value index);
  /// table[token]
  Operand lookUp(const Operand& table, const Operand& token, Span whole);

  TokenOrigin* addToken(mlir::Operation* tensor, int64_t bound, Span span) {
    return &tokens_.emplace_back(tensor, bound, span);
  }

 private:
  llvm::DenseMap<mlir::Value, double> numbers_;
  std::deque<TokenOrigin> tokens_;
};

/// The longest lead among them.
size_t depthOf(llvm::ArrayRef<Operand> operands);

/// The tensor's first `depth` axes are the lead.
Operand operandOf(const Tensor& tensor, size_t depth, Span span);

}  // namespace rnnc::frontend
