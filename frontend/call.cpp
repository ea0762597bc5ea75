#include "frontend/call.h"

#include "frontend/arithmetic.h"
#include "frontend/limits.h"

namespace rnnc::frontend {

Call::Call(ValueWriter& writer, const Expr& expr, Evaluator evaluate, const Instance& caller)
    : writer(writer), expr(expr), evaluate(evaluate), caller(caller) {
  sizes = llvm::ArrayRef(expr.operands).take_until([](const Expr& each) { return each.kind == Expr::Kind::Keyword; });
  if (sizes.front().kind == Expr::Kind::String) sizes = sizes.drop_front();
  for (; !sizes.empty() && expr.builtin->takesValueAt(values.size()) && sizes.front().kind != Expr::Kind::List;
       sizes = sizes.drop_front()) {
    values.push_back(evaluate.value(sizes.front()));
  }
  writer.at(expr.span);
}

Tensor Call::tensor() const {
  checkFloats(values.front());
  return writer.tensorOf(values.front());
}

size_t Call::axisAt(int64_t number, Span span) const {
  const auto rank = static_cast<int64_t>(values.front().rank());
  if (number >= -rank && number < rank) return depthOf(values) + (number < 0 ? number + rank : number);
  throw SourceError(span, fmt::format("{}, and so no axis {}", describeValue(0), number),
                    "axes count from 0, or from the end if they are negative; time and batch are no axes");
}

size_t Call::axis() const {
  const Expr* given = keyword("axis");
  return given ? axisAt(evaluate.integer(*given), given->span) : axisAt(-1, expr.span);
}

llvm::SmallVector<size_t> Call::axes() const {
  const Expr* given = keyword("axis");
  if (!given || given->kind != Expr::Kind::List) return {axis()};
  std::set<size_t> axes;
  for (const Expr& item : given->operands) {
    if (!axes.insert(axisAt(evaluate.integer(item), item.span)).second)
      throw SourceError(item.span, "this axis is already in the list");
  }
  if (axes.empty()) throw SourceError(given->span, "this list names no axis");
  return {axes.begin(), axes.end()};
}

bool Call::flag(std::string_view name, bool absent) const {
  const Expr* given = keyword(name);
  const int64_t value = given ? evaluate.integer(*given) : absent;
  if (value == 0 || value == 1) return value == 1;
  throw SourceError(given->span, fmt::format("'{}' must be 0 or 1, but this is {}", name, value));
}

double Call::epsilon() const {
  const Expr* given = keyword("eps");
  if (!given) return 1e-5;
  const Operand number = evaluate.value(*given);
  writer.at(expr.span);
  if (!number.isNumber() || number.number < 0)
    throw SourceError(given->span, "'eps' must be a number, and not negative");
  checkFitsFloat(number.number, given->span);
  return number.number;
}

const Expr* Call::keyword(std::string_view name) const {
  for (const Expr& argument : expr.operands) {
    if (argument.kind == Expr::Kind::Keyword && argument.name.text == name) return &argument.operands.front();
  }
  return nullptr;
}

int64_t Call::size(const Expr& given, int64_t least, std::string_view what) const {
  const int64_t value = evaluate.integer(given);
  if (value >= least && value <= kMaxDimension) return value;
  throw SourceError(given.span,
                    fmt::format("{} must be from {} to {}, but this is {}", what, least, kMaxDimension, value));
}

std::string Call::describeValue(size_t index) const {
  const char* fallback = values.size() == 1 ? "the value" : index == 0 ? "the first argument" : "another";
  return fmt::format("{} has {}", quote(values[index].span, fallback), describe(values[index].shape));
}

}  // namespace rnnc::frontend
