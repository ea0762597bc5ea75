#pragma once

#include <cstdint>
#include <string_view>

namespace gpusim {

/// Cuts PTX into words (names, opcodes with their modifiers, directives, numbers), strings and single punctuation.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : text_(text) { advance(); }

  /// Empty at the end of the text.
  std::string_view peek() const { return token_; }
  uint32_t line() const { return line_; }

  std::string_view next();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// Drops what is left of the line that the next token is on.
  void skipLine();
  /// Drops everything up to and including `token`.
  void skipPast(std::string_view token);
  [[noreturn]] void unexpected(std::string_view wanted) const;

 private:
  void advance();
  void skipSpaceAndComments();
  size_t endOfWord() const;
  char at(size_t position) const { return position < text_.size() ? text_[position] : '\0'; }

  std::string_view text_;
  std::string_view token_;
  size_t position_ = 0;
  uint32_t line_ = 1;
};

}  // namespace gpusim
