#include "frontend/value_writer.h"

#include "frontend/arithmetic.h"
#include "frontend/diagnostic.h"
#include "frontend/limits.h"

namespace rnnc::frontend {

using mlir::Value;
using enum rnn::Function;

size_t depthOf(llvm::ArrayRef<Operand> operands) {
  size_t depth = 0;
  for (const Operand& operand : operands) depth = std::max(depth, operand.lead.size());
  return depth;
}

Operand operandOf(const Tensor& tensor, size_t depth, Span span) {
  const llvm::ArrayRef<int64_t> axes(tensor.shape);
  return {tensor.value, 0, span, Shape(axes.drop_front(depth)), Shape(axes.take_front(depth))};
}

Value ValueWriter::floatsOf(const Operand& operand) {
  if (operand.isMatrix()) return rnn::ElementsOp::create(*this, operand.value);
  if (operand.isToken()) operand.token->keepBelow(kMaxDimension, operand.span);
  if (operand.value) {
    return mlir::isa<rnn::TokenType>(operand.value.getType()) ? rnn::NumberOp::create(*this, operand.value)
                                                              : operand.value;
  }
  checkFitsFloat(operand.number, operand.span);
  const mlir::Location outer = getLoc();
  const Value constant = at(operand.span).number(operand.number);
  setLoc(outer);
  numbers_[constant] = operand.number;
  return constant;
}

Tensor ValueWriter::tensorOf(const Operand& operand, size_t depth, size_t rank) {
  Shape shape = operand.lead;
  shape.resize(depth + std::max(rank, operand.rank()) - operand.rank(), 1);
  shape.append(operand.shape);
  return {floatsOf(operand), shape};
}

llvm::SmallVector<Tensor, 2> ValueWriter::tensorsOf(llvm::ArrayRef<Operand> operands) {
  size_t rank = 0;
  for (const Operand& operand : operands) rank = std::max(rank, operand.rank());
  return llvm::map_to_vector<2>(operands,
                                [&](const Operand& operand) { return tensorOf(operand, depthOf(operands), rank); });
}

Operand ValueWriter::call(rnn::Function function, llvm::ArrayRef<Operand> operands, Span caret, Span whole) {
  checkBroadcast(operands, whole, caret);
  at(caret);
  const auto tensors = tensorsOf(operands);
  const Tensor result = at(caret).call(function, tensors);
  if (llvm::all_of(tensors, [&](const Tensor& tensor) { return numbers_.contains(tensor.value); })) {
    const auto given = llvm::map_to_vector(tensors, [&](const Tensor& tensor) { return numbers_.at(tensor.value); });
    checkFitsFloat(numbers_[result.value] = evaluateFunction(function, given, whole), whole);
  }
  return operandOf(result, depthOf(operands), whole);
}

// The usual powers are much quicker as what PyTorch makes of them.
Operand ValueWriter::power(const Operand& base, const Operand& exponent, Span caret, Span whole) {
  if (exponent.isNumber() && exponent.number == -1) return call(Div, {{nullptr, 1, caret}, base}, caret, whole);
  if (exponent.isNumber() && std::abs(exponent.number) == 0.5)
    return call(exponent.number > 0 ? Sqrt : Rsqrt, base, caret, whole);
  if (!exponent.isNumber() || !llvm::is_contained({2.0, 3.0, 4.0}, exponent.number)) {
    return call(functionOf(TokenKind::Power), {base, exponent}, caret, whole);
  }
  const Operand square = call(Mul, {base, base}, caret, whole);
  return exponent.number == 2 ? square : call(Mul, {square, exponent.number == 3 ? base : square}, caret, whole);
}

Operand ValueWriter::multiply(const Operand& matrix, const Operand& vector, Span caret) {
  const Span whole = matrix.span.through(vector.span);
  const bool isBlockDiagonal = matrix.rank() == 3 && vector.rank() == 1;
  Operand rows = vector;
  if (isBlockDiagonal) rows.shape = {matrix.shape[0], matrix.shape[2]};
  rows.shape.insert(rows.shape.end() - 1, 1);
  const size_t depth = depthOf({matrix, vector}), rank = std::max(matrix.rank(), rows.rank());
  at(caret);
  const Tensor right = tensorOf(rows, depth, rank);
  Operand result;
  Shape blocks(right.shape.size() - matrix.rank(), 1);
  blocks.append(matrix.shape);
  const bool isPlainParam = matrix.isMatrix() && matrix.value.getType() == rnn::matrixOf(getContext(), matrix.shape);
  if (isPlainParam && broadcastShape(blocks, right.shape) == blocks) {
    // Each block of a param meets one vector, so the weights can be packed.
    blocks.pop_back();
    Shape spread = blocks;
    spread.back() = 1;
    spread.push_back(matrix.shape.back());
    result = operandOf({rnn::MatmulOp::create(at(caret), matrix.value, broadcast(right, spread).value), blocks}, depth,
                       whole);
  } else {
    const Tensor left = tensorOf(matrix, depth, rank);
    result = operandOf(at(caret).dot(left, right, true), depth, whole);
  }
  if (isBlockDiagonal) result.shape = {llvm::product_of(result.shape)};
  return result;
}

Value ValueWriter::rowOfParam(const Operand& table, Value index) {
  if (!table.isMatrix() || rnn::rateOf(index) == rnn::Rate::Constant) return nullptr;
  const int64_t rows = table.shape.front();
  const auto type = rnn::MatrixType::get(getContext(), 1, rows, llvm::product_of(table.shape) / rows);
  if (table.value.getType() != type && !llvm::all_of(table.value.getUsers(), llvm::IsaPred<rnn::ElementsOp>))
    return nullptr;
  Value(table.value).setType(type);
  return rnn::LookupOp::create(*this, table.value, index);
}

Operand ValueWriter::lookUp(const Operand& table, const Operand& token, Span whole) {
  token.token->keepBelow(table.shape.front(), whole);
  const size_t depth = depthOf({table, token});
  at(whole);
  Operand row{llvm::product_of(token.lead) == 1 ? rowOfParam(table, token.value) : nullptr, 0, whole, table.shape};
  if (!row.value) {
    const Tensor index = tensorOf(token, depth, table.rank());
    row = operandOf(choose(tensorOf(table, depth), index, depth), depth, whole);
  }
  if (row.rank() > 1) row.shape.erase(row.shape.begin());
  return row;
}

}  // namespace rnnc::frontend
