#include "frontend/operand.h"

#include <fmt/ranges.h>

#include "frontend/diagnostic.h"

namespace rnnc::frontend {
namespace {

std::string elementsOf(const Operand& vector) { return countOf(vector.width(), "element"); }

rnn::MatrixType typeOf(const Operand& matrix) { return mlir::cast<rnn::MatrixType>(matrix.value.getType()); }

llvm::ArrayRef<int64_t> shapeOf(const Operand& matrix) { return matrix.value.getDefiningOp<rnn::ParamOp>().getShape(); }

std::string_view kindOf(const Operand& operand) {
  if (operand.isNumber()) return "a number";
  return operand.isMatrix() ? "a matrix" : operand.isToken() ? "an int" : "a vector";
}

bool fits(const Operand& matrix, const Operand& vector) {
  return typeOf(matrix).getBlocks() * typeOf(matrix).getColumns() == vector.width();
}

}  // namespace

void checkVector(const Operand& operand) {
  if (!operand.isMatrix() && !operand.isToken()) return;
  throw SourceError(
      operand.span, fmt::format("{} is {}, but a vector is needed here", quote(operand.span), kindOf(operand)),
      operand.isMatrix() ? "a matrix can only be multiplied as in W @ v, indexed as in W[token], or passed to an fn"
                         : "an int can only index a table, as in table[token], or be passed on");
}

void checkBroadcast(llvm::ArrayRef<Operand> operands, Span whole, Span caret) {
  const Operand* matrix = llvm::find_if(operands, std::mem_fn(&Operand::isMatrix));
  if (caret.text() == "*" && matrix != operands.end()) {
    const Operand& other = matrix == operands.begin() ? operands.back() : operands.front();
    const bool meansProduct = !other.isNumber() && !other.isMatrix() && !other.isToken();
    throw SourceError(
        whole, caret, fmt::format("'*' works element by element, but {} is a matrix", quote(matrix->span)),
        meansProduct ? fmt::format("write {} @ {} for matrix times vector", matrix->span.text(), other.span.text())
                     : "scale the product, as in 2 * (W @ v); the host computes weights from other weights");
  }
  const Operand* widest = nullptr;
  for (const Operand& operand : operands) {
    checkVector(operand);
    if (operand.width() == 1) continue;
    if (widest && widest->width() != operand.width()) {
      const bool isPair = operands.size() == 2;
      throw SourceError(
          whole, caret,
          fmt::format("{} has {}, but {} has {}", quote(widest->span, isPair ? "the left side" : "one argument"),
                      elementsOf(*widest), quote(operand.span, isPair ? "the right side" : "another"), operand.width()),
          fmt::format("'{}' needs equal lengths, or a length of 1", caret.text()));
    }
    widest = &operand;
  }
}

void checkProduct(const Operand& matrix, const Operand& vector, Span caret,
                  llvm::function_ref<std::vector<Operand>()> others) {
  const Span whole = matrix.span.through(vector.span);
  if (!matrix.isMatrix()) {
    throw SourceError(
        whole, caret,
        fmt::format("the left side of '@' must be a matrix, but {} is {}", quote(matrix.span, "it"), kindOf(matrix)),
        vector.isMatrix() ? fmt::format("write {} @ {}, and transpose the matrix's weights to [outputs, inputs]",
                                        vector.span.text(), matrix.span.text())
                          : "write 'a * b' to multiply element by element, or 'sum(a * b)' for a dot product");
  }
  checkVector(vector);
  if (fits(matrix, vector)) return;
  const rnn::MatrixType type = typeOf(matrix);
  std::string hint = type.getBlocks() == 1 ? "a matrix of shape [O, K] takes K elements and gives O"
                                           : "a matrix of shape [G, O, K] takes G*K elements and gives G*O";
  if (type.getBlocks() * type.getRows() == vector.width()) hint += ", so it may be declared transposed";
  const auto fitting = llvm::filter_to_vector(
      others(), [&](const Operand& other) { return fits(other, vector) && typeOf(other).getRows() == type.getRows(); });
  if (fitting.size() == 1) {
    const Operand& other = fitting.front();
    hint = fmt::format("{} has shape [{}] and would fit here", quote(other.span), fmt::join(shapeOf(other), ", "));
  }
  const std::string blocks = type.getBlocks() == 1 ? "" : fmt::format("{} blocks of ", type.getBlocks());
  throw SourceError(
      whole, caret,
      fmt::format("{} has {}{}, but {} has {}", quote(matrix.span, "the matrix"), blocks,
                  countOf(type.getColumns(), "column"), quote(vector.span, "the vector"), elementsOf(vector)),
      hint);
}

void checkLookup(const Operand& table, const Operand& token) {
  if (!table.isMatrix()) {
    throw SourceError(
        table.span.through(token.span), token.span,
        fmt::format("only a matrix can be indexed, but {} is {}", quote(table.span), kindOf(table)),
        "take elements of a vector with a slice, as in v[2:3]; a step sees only its own input and states");
  }
  if (shapeOf(table).size() != 2) {
    throw SourceError(table.span, fmt::format("{} has blocks, so it cannot be a table", quote(table.span)),
                      "a table is a param of shape [rows, width]");
  }
  if (token.isToken()) return;
  throw SourceError(token.span,
                    fmt::format("a table is indexed by an int, but {} is {}", quote(token.span), kindOf(token)),
                    "declare it as in 'input token: int' or 'static speaker: int'");
}

void checkSlice(const Operand& vector, int64_t begin, int64_t end, Span bounds) {
  checkVector(vector);
  if (begin >= 0 && begin < end && end <= vector.width()) return;
  const bool isNegative = begin < 0 || end < 0;
  throw SourceError(
      bounds,
      !isNegative && end <= begin ? fmt::format("the slice {}:{} is empty", begin, end)
                                  : fmt::format("the slice {}:{} does not fit in {}, which has {}", begin, end,
                                                quote(vector.span, "the vector"), elementsOf(vector)),
      isNegative ? "bounds count from 0, never from the end" : "v[a:b] is elements a to b-1, counted from 0");
}

void checkSplit(const Operand& vector, int64_t parts, Span whole) {
  checkVector(vector);
  if (vector.width() % parts == 0) return;
  throw SourceError(whole,
                    fmt::format("{} has {}, which cannot be split into {} equal parts",
                                quote(vector.span, "the vector"), elementsOf(vector), parts),
                    "the second argument is the number of parts; take unequal parts with v[a:b]");
}

void checkArgument(const Operand& argument, std::string_view layer, const TensorDecl& parameter, int64_t width) {
  const bool isStatic = parameter.kind == TensorDecl::Kind::Static;
  const std::string slot =
      fmt::format("the {} '{}' of '{}'", isStatic ? "static" : "input", parameter.name.text, layer);
  const std::string name = quote(argument.span, "the argument");
  if (parameter.isToken() != argument.isToken() || argument.isMatrix()) {
    throw SourceError(argument.span,
                      fmt::format("{} is {}, but {} is {}", slot, parameter.isToken() ? "an int" : "a vector", name,
                                  kindOf(argument)),
                      argument.isToken() ? "turn an int into a vector with an Embedding layer"
                                         : "a layer takes its cell's inputs and statics in the order declared");
  }
  if (!parameter.isToken() && argument.width() != width) {
    throw SourceError(argument.span,
                      fmt::format("{} has {}, but {} has {}", slot, countOf(width, "element"), name, argument.width()),
                      fmt::format("check the sizes in the line 'layer {} = ...'", layer));
  }
  if (isStatic && argument.rate() == rnn::Rate::Step) {
    throw SourceError(
        argument.span, fmt::format("{} has one value for each sequence, but {} changes at every step", slot, name),
        fmt::format("pass first(...) or last(...) of it, or declare '{}' as an input", parameter.name.text));
  }
}

void checkNextValue(const Operand& value, const Identifier& state, int64_t width) {
  checkVector(value);
  if (value.width() == width || value.width() == 1) return;
  throw SourceError(value.span,
                    fmt::format("the state '{}' has {}, but its next value has {}", state.text,
                                countOf(width, "element"), value.width()),
                    "a state keeps the length that it is declared with");
}

}  // namespace rnnc::frontend
