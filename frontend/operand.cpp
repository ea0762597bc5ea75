#include "frontend/operand.h"

#include <fmt/ranges.h>

#include "frontend/diagnostic.h"

namespace rnnc::frontend {
namespace {

using Axes = llvm::ArrayRef<int64_t>;

/// The nearest axis to the end, as a negative number, on which two shapes do not agree; or 0.
int64_t clashOf(Axes a, Axes b, llvm::function_ref<bool(int64_t, int64_t)> agree) {
  for (const auto [back, pair] : llvm::enumerate(llvm::zip(llvm::reverse(a), llvm::reverse(b)))) {
    if (!std::apply(agree, pair)) return -static_cast<int64_t>(back) - 1;
  }
  return 0;
}

/// Under broadcasting.
int64_t clashOf(Axes a, Axes b) {
  return clashOf(a, b, [](int64_t first, int64_t second) { return first == second || first == 1 || second == 1; });
}

/// How to index the shorter operand so that its axes meet the first of the other's, if they then fit.
std::optional<std::string> hintAtNewAxes(const Operand& a, const Operand& b, size_t ignored) {
  const auto& [shorter, longer] = a.rank() < b.rank() ? std::tie(a, b) : std::tie(b, a);
  const Axes own = Axes(shorter.shape).drop_back(ignored);
  if (own.empty() || shorter.rank() == longer.rank() || clashOf(own, Axes(longer.shape).take_front(own.size())) != 0)
    return {};
  std::vector<std::string_view> indices(own.size(), ":");
  indices.resize(longer.rank() - ignored, "None");
  const std::string_view text = shorter.span.text();
  const bool isName = text.find_first_of(" (+-*/@<>=") == std::string_view::npos;
  return fmt::format("axes are matched from the last; to match {} with the first, write {}[{}]",
                     quote(shorter.span, "the shorter one"), isName ? text : "(...)", fmt::join(indices, ", "));
}

bool fits(const Operand& matrix, const Operand& vector) {
  if (matrix.rank() == 3 && vector.rank() == 1) return matrix.shape[0] * matrix.shape[2] == vector.shape[0];
  return matrix.rank() > 1 && matrix.shape.back() == vector.shape.back();
}

int64_t rowsOf(const Operand& matrix) { return matrix.shape[matrix.rank() - 2]; }

[[noreturn]] void refuseColumns(const Operand& matrix, const Operand& vector, Span caret,
                                const std::vector<Operand>& others) {
  const int64_t blocks = matrix.rank() == 3 && vector.rank() == 1 ? matrix.shape[0] : 1;
  std::string hint = blocks == 1 ? "a matrix of shape [O, K] takes K elements and gives O"
                                 : "a matrix of shape [G, O, K] takes G*K elements and gives G*O";
  if (blocks * rowsOf(matrix) == vector.shape.back()) {
    hint += matrix.isMatrix() ? ", so it may be declared transposed" : ", so it may need transpose(...)";
  }
  if (blocks > 1 && matrix.shape.back() == vector.shape.back()) {
    hint = fmt::format("to give every block the same vector, write {}[None]", vector.span.text());
  }
  const auto fitting = llvm::filter_to_vector(others, [&](const Operand& other) {
    return other.isMatrix() && fits(other, vector) && rowsOf(other) == rowsOf(matrix);
  });
  if (fitting.size() == 1)
    hint = fmt::format("{} has {} and would fit here", quote(fitting[0].span), describe(fitting[0].shape));
  std::string has = (blocks == 1 ? "" : fmt::format("{} blocks of ", blocks)) + countOf(matrix.shape.back(), "column");
  // A param's shape stands in its declaration.
  if (!matrix.isMatrix() || matrix.rank() > 3 || vector.rank() > 1) has = describe(matrix.shape) + " and so " + has;
  throw SourceError(
      matrix.span.through(vector.span), caret,
      fmt::format("{} has {}, but {} has {}{}", quote(matrix.span, "the matrix"), has, quote(vector.span, "the vector"),
                  describe(vector.shape), vector.rank() > 1 ? ": they disagree on axis -1" : ""),
      hint);
}

std::string slotOf(const TensorDecl& parameter, std::string_view layer) {
  const bool isStatic = parameter.kind == TensorDecl::Kind::Static;
  return fmt::format("the {} '{}' of '{}'", isStatic ? "static" : "input", parameter.name.text, layer);
}

/// The second half of "... has 4 elements, but ... has 3". They disagree on `axis`, or else in their numbers of axes.
std::string describeAfter(Axes first, Axes second, int64_t axis) {
  if (first.size() == 1 && second.size() == 1) return std::to_string(second[0]);
  return describe(second) +
         (axis == 0 ? ": they differ in their numbers of axes" : fmt::format(": they disagree on axis {}", axis));
}

}  // namespace

std::string describe(Axes shape) {
  return shape.size() == 1 ? countOf(shape[0], "element") : fmt::format("shape [{}]", fmt::join(shape, ", "));
}

std::string_view kindOf(const Operand& operand) {
  if (operand.isNumber()) return "a number";
  if (operand.isToken()) return operand.rank() == 0 ? "an int" : "several ints";
  return operand.rank() == 1 ? "a vector" : "a matrix";
}

void checkFloats(const Operand& operand) {
  if (!operand.isToken()) return;
  throw SourceError(
      operand.span, fmt::format("{} is {}, but a vector is needed here", quote(operand.span), kindOf(operand)),
      operand.rank() > 0 ? "the ints that 'each' or 'along' gives can be an output, or go into one_hot(tokens, N)"
                         : "an int can index a table, as in table[token], go into one_hot(token, N), or be passed on");
}

void checkBroadcast(llvm::ArrayRef<Operand> operands, Span whole, Span caret, size_t ignored) {
  for (const auto& [index, b] : llvm::enumerate(operands)) {
    checkFloats(b);
    for (const Operand& a : operands.take_front(index)) {
      const int64_t axis = clashOf(Axes(a.shape).drop_back(ignored), Axes(b.shape).drop_back(ignored));
      if (axis == 0) continue;
      const bool isPair = operands.size() == 2;
      std::string hint = fmt::format("'{}' needs equal lengths, or a length of 1", caret.text());
      if (caret.text() == "*" && a.rank() == 2 && b.rank() == 1 && a.isMatrix()) hint += "; matrix times vector is '@'";
      throw SourceError(
          whole, caret,
          fmt::format("{} has {}, but {} has {}", quote(a.span, isPair ? "the left side" : "one argument"),
                      describe(a.shape), quote(b.span, isPair ? "the right side" : "another"),
                      describeAfter(a.shape, b.shape, axis - static_cast<int64_t>(ignored))),
          hintAtNewAxes(a, b, ignored).value_or(hint));
    }
  }
}

void checkProduct(const Operand& matrix, const Operand& vector, Span caret,
                  llvm::function_ref<std::vector<Operand>()> others) {
  const Span whole = matrix.span.through(vector.span);
  const std::string_view left = matrix.span.text(), right = vector.span.text();
  if (matrix.rank() < 2 || matrix.isToken()) {
    throw SourceError(
        whole, caret,
        fmt::format("the left side of '@' must be a matrix, but {} is {}", quote(matrix.span, "it"), kindOf(matrix)),
        vector.isMatrix()
            ? fmt::format("write {} @ {}, and transpose the matrix's weights to [outputs, inputs]", right, left)
        : vector.rank() > 1 ? fmt::format("write transpose({}) @ {}", right, left)
                            : "write 'a * b' to multiply element by element, or 'sum(a * b)' for a dot product");
  }
  checkFloats(vector);
  if (!fits(matrix, vector)) refuseColumns(matrix, vector, caret, others());
  const std::string shapes =
      fmt::format("{} has {}, and {} has {}", quote(matrix.span, "the matrix"), describe(matrix.shape),
                  quote(vector.span, "the right side"), describe(vector.shape));
  if (matrix.rank() == 2) {
    if (vector.rank() == 1 || rowsOf(vector) != vector.shape.back()) return;
    throw SourceError(whole, caret, shapes + ", so '@' could mean two things",
                      fmt::format("write matmul({0}, {1}) for the product of matrices, or matmul({1}, transpose({0})) "
                                  "to apply it to each row",
                                  left, right));
  }
  if (vector.rank() == 1 && matrix.rank() == 3) return;
  if (vector.rank() + 1 != matrix.rank()) {
    throw SourceError(whole, caret, shapes + ", but the vector needs as many leading axes as the matrix",
                      vector.rank() < matrix.rank() ? "add one of length 1, as in S @ c[None]"
                                                    : "the product of two matrices is matmul(a, b)");
  }
  if (const int64_t axis = clashOf(Axes(matrix.shape).drop_back(2), Axes(vector.shape).drop_back())) {
    throw SourceError(whole, caret,
                      fmt::format("{}: they disagree on axis {}", shapes, std::ssize(vector.shape) - 1 + axis),
                      "the leading axes of '@' need equal lengths, or a length of 1");
  }
}

void checkArgument(const Operand& argument, std::string_view layer, const TensorDecl& parameter, const Shape& shape) {
  const std::string slot = slotOf(parameter, layer), name = quote(argument.span, "the argument");
  if (parameter.isToken() != argument.isToken() || (argument.isToken() && argument.rank() > 0)) {
    throw SourceError(argument.span,
                      fmt::format("{} is {}, but {} is {}", slot,
                                  parameter.isToken() ? "an int"
                                  : shape.size() > 1  ? "a matrix"
                                                      : "a vector",
                                  name, kindOf(argument)),
                      argument.isToken() ? "turn an int into a vector with an Embedding layer"
                                         : "a layer takes its cell's inputs and statics in the order declared");
  }
  if (parameter.isToken() || argument.shape == shape) return;
  const int64_t axis = argument.rank() == shape.size() ? clashOf(shape, argument.shape, std::equal_to()) : 0;
  throw SourceError(
      argument.span,
      fmt::format("{} has {}, but {} has {}", slot, describe(shape), name, describeAfter(shape, argument.shape, axis)),
      argument.rank() == shape.size() + 1 && Axes(argument.shape).drop_front() == Axes(shape)
          ? fmt::format("to take its first axis part by part, put each({0}) or along({0}) before the cell",
                        argument.shape[0])
          : fmt::format("check the sizes in the line 'layer {} = ...'", layer));
}

void checkStatic(const Operand& argument, std::string_view layer, const TensorDecl& parameter) {
  if (parameter.kind != TensorDecl::Kind::Static || argument.rate() != rnn::Rate::Step) return;
  throw SourceError(
      argument.span,
      fmt::format("{} has one value for each sequence, but {} changes at every step", slotOf(parameter, layer),
                  quote(argument.span, "the argument")),
      fmt::format("pass first(...) or last(...) of it, or declare '{}' as an input", parameter.name.text));
}

void checkNextValue(const Operand& value, const Identifier& name, const Operand& state) {
  if (state.isToken()) {
    if (value.isToken() && value.rank() == 0) return;
    throw SourceError(value.span,
                      fmt::format("the state '{}' is an int, but its next value is {}", name.text, kindOf(value)),
                      "an int comes from argmax(v), or from an input or state that is one");
  }
  checkFloats(value);
  const int64_t axis =
      clashOf(value.shape, state.shape, [](int64_t given, int64_t wanted) { return given == wanted || given == 1; });
  if (value.rank() <= state.rank() && axis == 0) return;
  std::string hint = fmt::format("a state keeps the {} that it is declared with",
                                 state.rank() == 1 && value.rank() == 1 ? "length" : "shape");
  if (value.rank() == state.rank() + 1) hint += "; '*' broadcasts, and matrix times vector is '@'";
  if (value.rank() < state.rank()) hint = hintAtNewAxes(value, state, 0).value_or(hint);
  throw SourceError(value.span,
                    fmt::format("the state '{}' has {}, but its next value has {}", name.text, describe(state.shape),
                                describeAfter(state.shape, value.shape, value.rank() > state.rank() ? 0 : axis)),
                    hint);
}

}  // namespace rnnc::frontend
