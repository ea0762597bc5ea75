#include "frontend/arithmetic.h"

#include <cmath>
#include <limits>

#include "frontend/builtins.h"
#include "frontend/diagnostic.h"
#include "frontend/limits.h"

namespace rnnc::frontend {
namespace {

int64_t requireInteger(double value, Span span) {
  if (const std::optional<int64_t> integer = asInteger(value)) return *integer;
  throw SourceError(span, fmt::format("{} is too large", quote(span, "this size")),
                    fmt::format("sizes and dimensions go up to {}", kMaxDimension));
}

double evaluateReal(const Expr& expr, SizeLookup lookup) {
  if (expr.kind == Expr::Kind::Number) return expr.number;
  if (expr.kind == Expr::Kind::Name) return static_cast<double>(lookup(expr.name));
  double value = evaluateReal(expr.operands.front(), lookup);
  if (expr.kind == Expr::Kind::Negate) return -value;
  if (expr.kind == Expr::Kind::Call) {
    switch (expr.builtin->function) {
      case rnn::Function::Sqrt: return std::sqrt(value);
      case rnn::Function::Rsqrt: return 1 / std::sqrt(value);
      case rnn::Function::Exp: return std::exp(value);
      case rnn::Function::Log: return std::log(value);
      default: llvm_unreachable("resolve() allows no other function here");
    }
  }
  for (auto [op, operand] : llvm::zip(expr.operators, llvm::drop_begin(expr.operands))) {
    value = combine(op.kind, value, evaluateReal(operand, lookup));
  }
  return value;
}

}  // namespace

// Doubles cannot overflow as integers do, and are exact in the range that asInteger accepts.
int64_t evaluateInteger(const Expr& expr, SizeLookup lookup) {
  if (expr.kind == Expr::Kind::Number) return requireInteger(expr.number, expr.span);
  if (expr.kind == Expr::Kind::Name) return lookup(expr.name);
  int64_t left = evaluateInteger(expr.operands.front(), lookup);
  if (expr.kind == Expr::Kind::Negate) return -left;
  for (auto [op, operand] : llvm::zip(expr.operators, llvm::drop_begin(expr.operands))) {
    const int64_t right = evaluateInteger(operand, lookup);
    const Span span = expr.operands.front().span.through(operand.span);
    if (op.kind == TokenKind::Slash && (right == 0 || left % right != 0)) {
      throw SourceError(span, op.span, fmt::format("{} cannot be divided by {} exactly", left, right),
                        "sizes, dimensions and slice bounds are whole numbers");
    }
    left = requireInteger(combine(op.kind, static_cast<double>(left), static_cast<double>(right)), span);
  }
  return left;
}

int64_t evaluateDimension(const Expr& expr, SizeLookup lookup, std::string_view what) {
  const int64_t value = evaluateInteger(expr, lookup);
  if (value >= 1 && value <= kMaxDimension) return value;
  throw SourceError(expr.span, fmt::format("{} must be from 1 to {}, but this is {}", what, kMaxDimension, value));
}

double evaluateNumber(const Expr& expr, SizeLookup lookup) {
  const double value = evaluateReal(expr, lookup);
  if (isFiniteFloat(value)) return value;
  throw SourceError(expr.span, fmt::format("{} is not a finite 32-bit float", quote(expr.span)),
                    "numbers go from -3.4e38 to 3.4e38");
}

double combine(TokenKind op, double left, double right) {
  switch (op) {
    case TokenKind::Plus: return left + right;
    case TokenKind::Minus: return left - right;
    case TokenKind::Star: return left * right;
    case TokenKind::Slash: return left / right;
    default: llvm_unreachable("not an arithmetic operator");
  }
}

bool isFiniteFloat(double value) { return std::abs(value) <= std::numeric_limits<float>::max(); }

std::optional<int64_t> asInteger(double value) {
  if (std::abs(value) < 0x1p53 && value == std::floor(value)) return static_cast<int64_t>(value);
  return std::nullopt;
}

void forEachName(const Expr& expr, llvm::function_ref<void(const Identifier&)> visit) {
  if (expr.kind == Expr::Kind::Name) visit(expr.name);
  for (const Expr& operand : expr.operands) forEachName(operand, visit);
}

}  // namespace rnnc::frontend
