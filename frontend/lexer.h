// Cuts a source file into tokens.
#pragma once

#include <vector>

#include "frontend/source.h"

namespace rnnc::frontend {

/// There are no keywords: the parser knows `input` or `state` by its place, so each can also be a name.
enum class TokenKind {
  Name,
  Number,
  String,
  Prime,
  Colon,
  Dot,
  Ellipsis,
  OpenParen,
  CloseParen,
  OpenBracket,
  CloseBracket,
  OpenBrace,
  CloseBrace,
  EndOfStatement,
  EndOfFile,
  // A line that ends in one of the rest goes on.
  Comma,
  Assign,
  Plus,
  Minus,
  Star,
  Slash,
  At,
  Power,
  Less,
  LessEqual,
  Greater,
  GreaterEqual,
  Equal,
  NotEqual,
};

struct Token {
  TokenKind kind = TokenKind::EndOfFile;
  Span span;
};

/// Brackets in the result are balanced, and it ends in EndOfFile. Throws SourceError.
std::vector<Token> tokenize(const SourceFile& file);

}  // namespace rnnc::frontend
