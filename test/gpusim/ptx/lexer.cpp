#include "test/gpusim/ptx/lexer.h"

#include <algorithm>

#include "test/gpusim/base/fault.h"

namespace gpusim {
namespace {

bool isDigit(char c) { return c >= '0' && c <= '9'; }

bool isWordCharacter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || isDigit(c) || c == '_' || c == '$' || c == '%' || c == '.';
}

}  // namespace

std::string_view Lexer::next() {
  if (token_.empty()) unexpected("more text");
  const std::string_view token = token_;
  advance();
  return token;
}

bool Lexer::accept(std::string_view token) {
  if (token_ != token) return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!accept(token)) unexpected(fmt::format("'{}'", token));
}

void Lexer::skipLine() {
  position_ = std::min(text_.find('\n', position_), text_.size());
  advance();
}

void Lexer::skipPast(std::string_view token) {
  while (next() != token) {
  }
}

void Lexer::unexpected(std::string_view wanted) const {
  fail(CUDA_ERROR_INVALID_PTX, "PTX line {}: expected {}, found '{}'", line_, wanted, token_);
}

void Lexer::skipSpaceAndComments() {
  for (;;) {
    const char c = at(position_);
    if (c == ' ' || c == '\t' || c == '\r' || c == '\n') {
      line_ += c == '\n';
      ++position_;
    } else if (c == '/' && at(position_ + 1) == '/') {
      position_ = std::min(text_.find('\n', position_), text_.size());
    } else if (c == '/' && at(position_ + 1) == '*') {
      const size_t end = std::min(text_.find("*/", position_ + 2), text_.size() - 2) + 2;
      line_ += std::count(text_.begin() + position_, text_.begin() + end, '\n');
      position_ = end;
    } else {
      return;
    }
  }
}

size_t Lexer::endOfWord() const {
  const char first = at(position_);
  const bool isDecimal = isDigit(first) && (at(position_ + 1) == '.' || first != '0');
  size_t end = position_ + 1;
  for (;;) {
    const char c = at(end);
    if (c == '.' && first == '.') return end;  // .reg.b32 is two directives
    if (isWordCharacter(c) || (isDecimal && (c == '-' || c == '+') && (at(end - 1) | 0x20) == 'e')) {
      ++end;
    } else if (c == ':' && at(end + 1) == ':') {
      end += 2;
    } else {
      return end;
    }
  }
}

void Lexer::advance() {
  skipSpaceAndComments();
  size_t end = position_ + 1;
  if (isWordCharacter(at(position_))) end = endOfWord();
  if (at(position_) == '"') end = std::min(text_.find('"', end), text_.size()) + 1;
  token_ = text_.substr(position_, end - position_);
  position_ += token_.size();
}

}  // namespace gpusim
