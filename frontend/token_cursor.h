// The parsers' place in a list of tokens.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "frontend/ast.h"
#include "frontend/diagnostic.h"

namespace rnnc::frontend {

class TokenCursor {
 public:
  explicit TokenCursor(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  const Token& previous() const { return tokens_[next_ == 0 ? 0 : next_ - 1]; }
  bool at(TokenKind kind, size_t ahead = 0) const { return peek(ahead).kind == kind; }
  bool atWord(std::string_view word) const { return at(TokenKind::Name) && peek().span.text() == word; }
  /// A word is a keyword where a name follows it.
  bool atKeyword(std::string_view word) const { return atWord(word) && at(TokenKind::Name, 1); }

  const Token& take() {
    const Token& token = peek();
    if (!at(TokenKind::EndOfFile)) ++next_;
    return token;
  }

  bool accept(TokenKind kind) {
    if (!at(kind)) return false;
    take();
    return true;
  }

  const Token& expect(TokenKind kind, std::string_view wanted, std::string_view hint = {}) {
    if (!at(kind)) throw unexpected(wanted, hint);
    return take();
  }

  Identifier expectName(std::string_view wanted, std::string_view hint = {}) {
    const Span span = expect(TokenKind::Name, wanted, hint).span;
    return {span.text(), span};
  }

  /// Calls `parseItem` for each item of a list whose opening bracket has been taken. A comma may end the list.
  void parseList(TokenKind closer, std::string_view hint, const auto& parseItem) {
    while (!at(closer)) {
      parseItem();
      if (!accept(TokenKind::Comma)) break;
    }
    expect(closer, closer == TokenKind::CloseParen ? "',' or ')'" : "',' or ']'", hint);
  }

  SourceError unexpected(std::string_view wanted, std::string_view hint = {}) const {
    std::string found = quote(peek().span, "this");
    if (peek().span.text().empty()) found = at(TokenKind::EndOfFile) ? "the end of the file" : "the end of the line";
    if (at(TokenKind::Prime)) found = "a prime";
    return {peek().span, fmt::format("expected {}, but found {}", wanted, found), std::string(hint)};
  }

 private:
  std::vector<Token> tokens_;
  size_t next_ = 0;
};

}  // namespace rnnc::frontend
