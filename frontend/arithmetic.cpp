#include "frontend/arithmetic.h"

#include <cmath>

#include "frontend/builtins.h"
#include "frontend/diagnostic.h"
#include "frontend/limits.h"
#include "ir/rnn/functions.h"

namespace rnnc::frontend {
namespace {

int64_t requireInteger(double value, Span span) {
  if (const std::optional<int64_t> integer = asInteger(value)) return *integer;
  throw SourceError(span, fmt::format("{} is too large", quote(span, "this size")),
                    fmt::format("sizes and dimensions go up to {}", kMaxDimension));
}

[[noreturn]] void refuseHugeNumber(Span span) {
  throw SourceError(span, fmt::format("{} is too large for a 32-bit float", quote(span, "this number")),
                    "numbers go up to 3.4e38");
}

double evaluateReal(const Expr& expr, NumberLookup lookup) {
  if (expr.kind == Expr::Kind::Number) return expr.number;
  if (expr.kind == Expr::Kind::Name) return lookup(expr.name);
  double value = evaluateReal(expr.operands.front(), lookup);
  if (expr.kind == Expr::Kind::Negate) return -value;
  if (expr.kind == Expr::Kind::Call) return evaluateFunction(expr.builtin->function, value, expr.span);
  for (auto [op, operand] : llvm::zip(expr.operators, llvm::drop_begin(expr.operands))) {
    value = combine(op.kind, value, evaluateReal(operand, lookup), expr.span);
  }
  return value;
}

}  // namespace

// Doubles cannot overflow as integers do, and are exact in the range that asInteger accepts.
int64_t evaluateInteger(const Expr& expr, SizeLookup lookup) {
  if (expr.kind == Expr::Kind::Number) return requireInteger(expr.number, expr.span);
  if (expr.kind == Expr::Kind::Name) return lookup(expr.name);
  if (expr.kind == Expr::Kind::List) throw SourceError(expr.span, "a list cannot stand here", "give one number");
  int64_t left = evaluateInteger(expr.operands.front(), lookup);
  if (expr.kind == Expr::Kind::Negate) return -left;
  for (auto [op, operand] : llvm::zip(expr.operators, llvm::drop_begin(expr.operands))) {
    const int64_t right = evaluateInteger(operand, lookup);
    const Span span = expr.operands.front().span.through(operand.span);
    if (op.kind == TokenKind::Slash && (right == 0 || left % right != 0)) {
      throw SourceError(span, op.span, fmt::format("{} cannot be divided by {} exactly", left, right),
                        "sizes, dimensions and slice bounds are whole numbers");
    }
    if (op.kind == TokenKind::Power && right < 0) {
      throw SourceError(span, op.span, "a negative power is no whole number",
                        "sizes, dimensions and bounds are whole numbers");
    }
    left = requireInteger(combine(op.kind, static_cast<double>(left), static_cast<double>(right), span), span);
  }
  return left;
}

int64_t evaluateDimension(const Expr& expr, SizeLookup lookup, std::string_view what) {
  const int64_t value = evaluateInteger(expr, lookup);
  if (value >= 1 && value <= kMaxDimension) return value;
  throw SourceError(expr.span, fmt::format("{} must be from 1 to {}, but this is {}", what, kMaxDimension, value));
}

double evaluateNumber(const Expr& expr, NumberLookup lookup) {
  const double value = evaluateReal(expr, lookup);
  checkFitsFloat(value, expr.span);
  if (std::isfinite(value)) return value;
  throw SourceError(expr.span, fmt::format("{} is not a finite 32-bit float", quote(expr.span)),
                    "numbers go from -3.4e38 to 3.4e38");
}

rnn::Function functionOf(TokenKind op) {
  switch (op) {
    case TokenKind::Plus: return rnn::Function::Add;
    case TokenKind::Minus: return rnn::Function::Sub;
    case TokenKind::Star: return rnn::Function::Mul;
    case TokenKind::Slash: return rnn::Function::Div;
    case TokenKind::Power: return rnn::Function::Pow;
    case TokenKind::Less: return rnn::Function::Less;
    case TokenKind::LessEqual: return rnn::Function::LessEqual;
    case TokenKind::Greater: return rnn::Function::Greater;
    case TokenKind::GreaterEqual: return rnn::Function::GreaterEqual;
    case TokenKind::Equal: return rnn::Function::Equal;
    case TokenKind::NotEqual: return rnn::Function::NotEqual;
    default: llvm_unreachable("not a binary operator");
  }
}

double combine(TokenKind op, double left, double right, Span whole) {
  return evaluateFunction(functionOf(op), {left, right}, whole);
}

double evaluateFunction(rnn::Function function, llvm::ArrayRef<double> operands, Span whole) {
  using enum rnn::Function;
  const double value = rnn::definitionOf(function).value(operands);
  // Of such operands, these functions give neither 0 nor an infinity.
  const bool areOrdinary =
      llvm::all_of(operands, [](double operand) { return operand != 0 && std::isfinite(operand); });
  if (areOrdinary && llvm::is_contained({Mul, Div, Exp, Expm1, Pow}, function)) {
    if (value == 0) refuseTinyNumber(whole);
    if (std::isinf(value)) refuseHugeNumber(whole);
  }
  return value;
}

void checkFitsFloat(double value, Span span) {
  // Numbers from halfway to the next on round to the least normal f32, and to infinity.
  constexpr double kLeast = 0x1.fffffep-127, kTooLarge = 0x1.ffffffp127;
  if (value != 0 && std::abs(value) < kLeast) refuseTinyNumber(span);
  if (std::isfinite(value) && std::abs(value) >= kTooLarge) refuseHugeNumber(span);
}

void refuseTinyNumber(Span span) {
  throw SourceError(
      span, fmt::format("{} is too small for a 32-bit float, and would count as zero", quote(span, "this number")),
      "a number is 0, or at least 1.2e-38 in size");
}

std::optional<int64_t> asInteger(double value) {
  if (std::abs(value) < 0x1p53 && value == std::floor(value)) return static_cast<int64_t>(value);
  return std::nullopt;
}

void forEachName(const Expr& expr, llvm::function_ref<void(const Identifier&)> visit) {
  if (expr.kind == Expr::Kind::Name) visit(expr.name);
  for (const Expr& operand : expr.operands) forEachName(operand, visit);
}

}  // namespace rnnc::frontend
