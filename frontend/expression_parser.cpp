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

  /// After the opening bracket.
  std::vector<Expr> parseArguments(std::string_view hint) {
    std::vector<Expr> arguments;
    tokens_.parseList(CloseParen, hint, [&] {
      if (tokens_.at(Name) && tokens_.at(Assign, 1)) {
        Expr& keyword = arguments.emplace_back(makeExpr(Expr::Kind::Keyword, tokens_.peek().span));
        keyword.name = tokens_.expectName("a name");
        tokens_.take();
        keyword.operands.push_back(parseArgument());
        return finish(keyword);
      }
      if (!arguments.empty() && arguments.back().kind == Expr::Kind::Keyword) {
        throw tokens_.unexpected("a named argument", "those without a name come first");
      }
      arguments.push_back(parseArgument());
    });
    return arguments;
  }

 private:
  /// The items of a list may be lists, but not theirs.
  Expr parseArgument(int listDepth = 0) {
    if (tokens_.at(String) && listDepth == 0) return makeExpr(Expr::Kind::String, tokens_.take().span);
    if (!tokens_.at(OpenBracket) || listDepth == 2) return parse();
    Expr list = makeExpr(Expr::Kind::List, tokens_.take().span);
    tokens_.parseList(CloseBracket, "", [&] { list.operands.push_back(parseArgument(listDepth + 1)); });
    finish(list);
    return list;
  }

  // It binds tighter than '@' on both sides, and tighter than a minus before it.
  void parseExponent(Expr& base) {
    if (!tokens_.at(Power)) return;
    wrap(base, Expr::Kind::Chain);
    base.operators.push_back(tokens_.take());
    base.operands.push_back(parseUnary(/*takesProduct=*/false));
    finish(base);
  }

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
  Expr parseUnary(bool takesProduct = true) {
    const int outerDepth = depth_;
    descend();
    Expr expr;
    if (tokens_.at(Minus)) {
      expr = makeExpr(Expr::Kind::Negate, tokens_.take().span);
      expr.operands.push_back(parseUnary(takesProduct));
    } else if (tokens_.accept(Plus)) {
      expr = parseUnary(takesProduct);
    } else {
      expr = parsePrimary();
      while (tokens_.at(OpenBracket)) parseSubscript(expr);
      refuseSuffix(expr);
      parseExponent(expr);
      if (takesProduct && tokens_.at(At)) {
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
      expr.operands = parseArguments("");
    }
    finish(expr);
    return expr;
  }

  void parseSubscript(Expr& expr) {
    descend();
    tokens_.take();
    wrap(expr, Expr::Kind::Subscript);
    if (tokens_.at(CloseBracket)) throw tokens_.unexpected("an index", "write v[0], v[a:b] or v[:, None]");
    tokens_.parseList(CloseBracket, "a range is start:end or start:end:step",
                      [&] { expr.operands.push_back(parseIndex()); });
    finish(expr);
  }

  Expr parseIndex() {
    if (tokens_.at(Ellipsis)) return makeExpr(Expr::Kind::Ellipsis, tokens_.take().span);
    const auto parseBound = [&] {
      const bool absent = tokens_.at(Colon) || tokens_.at(Comma) || tokens_.at(CloseBracket);
      return absent ? makeExpr(Expr::Kind::Absent, tokens_.peek().span) : parse();
    };
    Expr index = tokens_.at(Colon) ? parseBound() : parse();
    if (!tokens_.accept(Colon)) return index;
    wrap(index, Expr::Kind::Range);
    index.operands.push_back(parseBound());
    index.operands.push_back(tokens_.accept(Colon) ? parseBound() : makeExpr(Expr::Kind::Absent, index.span));
    finish(index);
    return index;
  }

  [[noreturn]] void refuseChainedComparison() const {
    throw SourceError(tokens_.peek().span, "comparisons do not chain", "write '(a < b) * (b < c)'");
  }

  void refuseSuffix(const Expr& expr) const {
    if (tokens_.at(Prime)) {
      throw SourceError(tokens_.peek().span, "a prime can only follow the name of a state",
                        "h' is the next value of the state h; a transpose is transpose(M)");
    }
    if (!tokens_.at(Dot)) return;
    const std::string_view member = tokens_.at(Name, 1) ? tokens_.peek(1).span.text() : "";
    std::string hint = "a layer shows only its outputs; to share a weight, declare it as a param of this cell";
    if (member == "T" || member == "t") hint = "'x @ W.T' is 'W @ x', and 'W.T @ x' is 'transpose(W) @ x'";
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

std::vector<Expr> parseArguments(TokenCursor& tokens, std::string_view hint) {
  return ExpressionParser(tokens).parseArguments(hint);
}

Expr parseExpression(TokenCursor& tokens) { return ExpressionParser(tokens).parse(); }

}  // namespace rnnc::frontend
