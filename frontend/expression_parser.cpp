#include "frontend/expression_parser.h"

#include <limits>

#include "frontend/arithmetic.h"
#include "frontend/limits.h"

namespace rnnc::frontend {
namespace {

using enum TokenKind;

/// From loosest to tightest.
enum class Level { Comparison, Sum, Term };

std::optional<Level> levelOf(TokenKind kind) {
  if (kind == Plus || kind == Minus) return Level::Sum;
  if (kind == Star || kind == Slash) return Level::Term;
  if (kind >= Less) return Level::Comparison;
  return std::nullopt;
}

Expr makeExpr(Expr::Kind kind, Span span) {
  Expr expr;
  expr.kind = kind;
  expr.span = span;
  return expr;
}

// Makes `expr` the first operand of a new node, in its place.
void wrap(Expr& expr, Expr::Kind kind) {
  Expr outer = makeExpr(kind, expr.span);
  outer.operands.push_back(std::move(expr));
  expr = std::move(outer);
}

double valueOf(Span literal) {
  std::string digits;
  for (size_t offset = 0; offset < literal.text().size();) {
    const char32_t character = nextCodePoint(literal.text(), offset);
    // Only an exponent's sign can be outside ASCII.
    digits += character < 0x80 ? static_cast<char>(character) : character == U'＋' ? '+' : '-';
  }
  llvm::APFloat parsed(0.0);
  const llvm::APFloat::opStatus status =
      llvm::cantFail(parsed.convertFromString(digits, llvm::APFloat::rmNearestTiesToEven));
  if (status & llvm::APFloat::opUnderflow) refuseTinyNumber(literal);
  const double value = parsed.convertToDouble();
  // A tiny one may yet be scaled into range.
  if (value > 1) checkFitsFloat(std::min(value, std::numeric_limits<double>::max()), literal);
  return value;
}

class ExpressionParser {
 public:
  explicit ExpressionParser(TokenCursor& tokens) : tokens_(tokens) {}

  Expr parse(Level level = Level::Comparison) {
    Expr expr = parseOperand(level);
    if (levelOf(tokens_.peek().kind) != level) return expr;
    wrap(expr, Expr::Kind::Chain);
    while (levelOf(tokens_.peek().kind) == level) {
      if (level == Level::Comparison && !expr.operators.empty()) refuseChainedComparison();
      expr.operators.push_back(tokens_.take());
      expr.operands.push_back(parseOperand(level));
    }
    finish(expr);
    return expr;
  }

 private:
  Expr parseOperand(Level level) {
    if (level == Level::Term) return parseUnary();
    return parse(level == Level::Comparison ? Level::Sum : Level::Term);
  }

  void finish(Expr& expr) const { expr.span = expr.span.through(tokens_.previous().span); }

  void descend() {
    if (++depth_ <= kMaxNesting) return;
    throw SourceError(tokens_.peek().span, fmt::format("this expression is nested more than {} deep", kMaxNesting),
                      "name some of its parts on lines of their own");
  }

  // Every cycle of the grammar passes through here.
  Expr parseUnary() {
    const int outerDepth = depth_;
    descend();
    Expr expr;
    if (tokens_.at(Minus)) {
      expr = makeExpr(Expr::Kind::Negate, tokens_.take().span);
      expr.operands.push_back(parseUnary());
    } else if (tokens_.accept(Plus)) {
      expr = parseUnary();
    } else {
      expr = parsePrimary();
      while (tokens_.at(OpenBracket)) parseSubscript(expr);
      refuseSuffix(expr);
      if (tokens_.at(At)) {
        wrap(expr, Expr::Kind::Product);
        expr.operators.push_back(tokens_.take());
        expr.operands.push_back(parseUnary());
      }
    }
    finish(expr);
    depth_ = outerDepth;
    return expr;
  }

  Expr parsePrimary() {
    refuseDanglingOperator();
    const Span span = tokens_.peek().span;
    if (tokens_.accept(OpenParen)) {
      Expr inner = parse();
      tokens_.expect(CloseParen, "')'", tokens_.at(Comma) ? "join vectors with 'concat(a, b)'" : "");
      inner.span = span.through(tokens_.previous().span);
      return inner;
    }
    Expr expr = makeExpr(Expr::Kind::Number, span);
    if (tokens_.accept(Number)) {
      expr.number = valueOf(span);
      return expr;
    }
    expr.kind = Expr::Kind::Name;
    expr.name = tokens_.expectName("a value", tokens_.at(OpenBracket) ? "join vectors with 'concat(a, b)'" : "");
    if (tokens_.accept(Prime)) {
      expr.kind = Expr::Kind::Next;
    } else if (tokens_.accept(OpenParen)) {
      expr.kind = Expr::Kind::Call;
      tokens_.parseList(CloseParen, "", [&] {
        refuseNamedArgument();
        expr.operands.push_back(parse());
      });
    }
    finish(expr);
    return expr;
  }

  void parseSubscript(Expr& expr) {
    constexpr std::string_view kHint = "a slice has both of its bounds and no step, as in v[0:H]";
    descend();
    tokens_.take();
    wrap(expr, Expr::Kind::Index);
    if (tokens_.at(Colon)) throw tokens_.unexpected("the start of the slice", kHint);
    expr.operands.push_back(parse());
    if (tokens_.accept(Colon)) {
      if (tokens_.at(CloseBracket)) throw tokens_.unexpected("the end of the slice", kHint);
      expr.kind = Expr::Kind::Slice;
      expr.operands.push_back(parse());
    }
    tokens_.expect(CloseBracket, "']'", kHint);
    finish(expr);
  }

  [[noreturn]] void refuseChainedComparison() const {
    throw SourceError(tokens_.peek().span, "comparisons do not chain", "write '(a < b) * (b < c)'");
  }

  void refuseNamedArgument() const {
    if (!tokens_.at(Name) || !tokens_.at(Assign, 1)) return;
    throw SourceError(
        tokens_.peek().span, "arguments cannot be named",
        "leave out an axis, since every value is one vector, and pass the others in the function's order");
  }

  void refuseSuffix(const Expr& expr) const {
    if (tokens_.at(Prime)) {
      throw SourceError(tokens_.peek().span, "a prime can only follow the name of a state",
                        "h' is the next value of the state h; there is no transpose");
    }
    if (!tokens_.at(Dot)) return;
    const std::string_view member = tokens_.at(Name, 1) ? tokens_.peek(1).span.text() : "";
    std::string hint = "a layer shows only its outputs; to share a weight, declare it as a param of this cell";
    if (member == "T" || member == "t")
      hint = "there is no transpose; 'x @ W.T' is 'W @ x', and for 'W.T @ x' the host transposes the weights";
    if (tokens_.at(OpenParen, 2)) hint = "functions are called by their plain names, as in tanh(x)";
    throw SourceError(expr.span.through(tokens_.peek(member.empty() ? 0 : 1).span), tokens_.peek().span,
                      "'.' cannot be used in an expression", hint);
  }

  // A line that ends in an operator goes on, and would otherwise be blamed on the statement below it.
  void refuseDanglingOperator() const {
    const Token& before = tokens_.previous();
    if (before.kind < Assign || before.span.position().line == tokens_.peek().span.position().line) return;
    size_t ahead = 0;
    if (depth_ == 1) {
      while (tokens_.at(Name, ahead) || tokens_.at(Prime, ahead) || tokens_.at(Comma, ahead)) ++ahead;
    }
    const bool startsStatement = (tokens_.at(Name) && tokens_.at(Name, 1)) || tokens_.at(Assign, ahead);
    if (!startsStatement && !tokens_.at(CloseBrace) && !tokens_.at(EndOfFile)) return;
    throw SourceError(before.span, fmt::format("expected a value after '{}'", before.span.text()),
                      "a line that ends in an operator or '=' goes on in the next");
  }

  TokenCursor& tokens_;
  int depth_ = 0;
};

}  // namespace

Expr parseExpression(TokenCursor& tokens) { return ExpressionParser(tokens).parse(); }

}  // namespace rnnc::frontend
