#include "frontend/subscripts.h"

#include "frontend/arithmetic.h"
#include "frontend/diagnostic.h"

namespace rnnc::frontend {
namespace {

using Kind = Expr::Kind;

std::string describeAxis(const Operand& whole, size_t axis) {
  const std::string name = quote(whole.span, "the value");
  return fmt::format("{}, which has {}", whole.rank() == 1 ? name : fmt::format("axis {} of {}", axis, name),
                     describe(whole.shape));
}

Range rangeOf(const Expr& range, const Operand& whole, size_t axis, Evaluator evaluate) {
  const int64_t length = whole.shape[axis];
  const auto given = [&](size_t part, int64_t absent) {
    return range.operands[part].kind == Kind::Absent ? absent : evaluate.integer(range.operands[part]);
  };
  const int64_t step = given(2, 1);
  if (step == 0) throw SourceError(range.operands[2].span, "a step cannot be 0");
  // A range that runs backwards can end before place 0.
  const int64_t least = step < 0 ? -1 : 0;
  const int64_t first = given(0, step < 0 ? -1 : 0), last = given(1, step < 0 ? -1 - length : length);
  const auto placeOf = [&](int64_t bound) {
    return std::clamp<int64_t>(bound < 0 ? bound + length : bound, least, least + length);
  };
  const int64_t begin = placeOf(first), count = llvm::divideCeilSigned(placeOf(last) - begin, step);
  if (count > 0 || range.span.file->isLibrary()) return {begin, count, std::clamp(step, -length, length)};
  throw SourceError(range.span,
                    fmt::format("the slice {}:{} takes nothing of {}", first, last, describeAxis(whole, axis)),
                    "v[a:b] is elements a to b-1, counted from 0, or from the end where a bound is negative");
}

int64_t placeOf(const Operand& index, const Operand& whole, size_t axis) {
  if (index.isToken()) {
    throw SourceError(index.span,
                      fmt::format("only one int can be an index, and only of the first axis, but {} is {} on axis {}",
                                  quote(index.span), kindOf(index), axis),
                      "write table[token]; 'transpose' brings another axis to the front");
  }
  const std::optional<int64_t> place = index.isNumber() ? asInteger(index.number) : std::nullopt;
  if (!place) {
    throw SourceError(
        index.span,
        fmt::format("an index is a whole number or an int, but {} is {}", quote(index.span),
                    index.isNumber() ? fmt::format("{}", index.number) : std::string(kindOf(index))),
        "declare it as in 'input token: int' or 'static speaker: int', or write take(v, index, axis = 0)");
  }
  const int64_t length = whole.shape[axis];
  if (*place >= -length && *place < length) return *place < 0 ? *place + length : *place;
  throw SourceError(index.span, fmt::format("the index {} does not fit in {}", *place, describeAxis(whole, axis)),
                    "an index counts from 0, or from the end if it is negative");
}

}  // namespace

Operand subscript(ValueWriter& writer, const Expr& expr, Evaluator evaluate) {
  Operand whole = evaluate.value(expr.operands.front());
  checkFloats(whole);
  const auto indices = llvm::ArrayRef(expr.operands).drop_front();
  const auto countOf = [&](Kind kind) -> size_t { return std::ranges::count(indices, kind, &Expr::kind); };
  const size_t taken = indices.size() - countOf(Kind::NewAxis) - countOf(Kind::Ellipsis);
  if (countOf(Kind::Ellipsis) > 1) throw SourceError(expr.span, "a subscript can have only one '...'");
  if (taken > whole.rank()) {
    throw SourceError(
        expr.span,
        fmt::format("this has {} indices, but {} has {}", taken, quote(whole.span, "the value"), describe(whole.shape)),
        "time and batch are no axes: a step sees only its own input and states");
  }
  llvm::SmallVector<Range> ranges;
  Shape shape;
  const auto keepAxes = [&](size_t count) {
    for (; count > 0; --count) ranges.push_back({0, shape.emplace_back(whole.shape[ranges.size()])});
  };
  for (const Expr& index : indices) {
    if (index.kind == Kind::NewAxis) {
      shape.push_back(1);
    } else if (index.kind == Kind::Ellipsis) {
      keepAxes(whole.rank() - taken);
    } else if (index.kind == Kind::Range) {
      shape.push_back(ranges.emplace_back(rangeOf(index, whole, ranges.size(), evaluate)).count);
    } else if (const Operand place = evaluate.value(index); place.isToken() && place.rank() == 0 && ranges.empty()) {
      Shape one = whole.shape;
      one.front() = 1;
      whole = writer.lookUp(whole, place, expr.span).at(whole.span);
      whole.shape = one;
      ranges.push_back({0, 1});
    } else {
      ranges.push_back({placeOf(place, whole, ranges.size()), 1});
    }
  }
  keepAxes(whole.rank() - ranges.size());
  if (shape.empty()) shape = {1};
  if (llvm::is_contained(shape, 0)) return {nullptr, 0, expr.span, shape};
  for (const int64_t length : llvm::reverse(whole.lead)) ranges.insert(ranges.begin(), {0, length});
  writer.at(expr.span);
  const Tensor tensor = writer.tensorOf(whole);
  return {writer.at(expr.span).cut(tensor, ranges).value, 0, expr.span, shape, whole.lead};
}

}  // namespace rnnc::frontend
