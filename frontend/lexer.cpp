#include "frontend/lexer.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "frontend/diagnostic.h"
#include "frontend/limits.h"
#include "llvm/Support/Unicode.h"

namespace rnnc::frontend {
namespace {

using enum TokenKind;

struct Spelling {
  std::u32string_view text;
  TokenKind kind;
};

// A longer spelling stands before its prefix.
constexpr Spelling kSpellings[] = {
    {U"**", Power},        {U"...", Ellipsis},  {U"…", Ellipsis},       {U"<=", LessEqual},
    {U">=", GreaterEqual}, {U"==", Equal},      {U"!=", NotEqual},      {U"≤", LessEqual},
    {U"≥", GreaterEqual},  {U"≠", NotEqual},    {U"<", Less},           {U">", Greater},
    {U"=", Assign},        {U"+", Plus},        {U"-", Minus},          {U"*", Star},
    {U"/", Slash},         {U"@", At},          {U"'", Prime},          {U",", Comma},
    {U":", Colon},         {U".", Dot},         {U";", EndOfStatement}, {U"(", OpenParen},
    {U")", CloseParen},    {U"[", OpenBracket}, {U"]", CloseBracket},   {U"{", OpenBrace},
    {U"}", CloseBrace},
};

struct Habit {
  std::u32string_view text;
  std::string_view hint;
};

constexpr std::string_view kPowerHint = "write a power as in 'x ** 2'";
constexpr std::string_view kProductHint =
    "write '*' to multiply element by element, '@' for matrix times vector, and 'sum(a * b)' for a dot product";
constexpr std::string_view kUpdateHint = "a name is defined once; give a state its next value as in h' = h + x";
constexpr std::string_view kLogicHint =
    "comparisons give 0 or 1: write 'a * b' for and, 'max(a, b)' for or, '1 - a' for not";

// Operators of other languages.
constexpr Habit kHabits[] = {
    {U"^", kPowerHint},
    {U"²", kPowerHint},
    {U"//", "a comment starts with '#'; there is no floor division, and '/' must divide sizes exactly"},
    {U"/*", "a comment starts with '#' and runs to the end of its line"},
    {U"%", "there is no remainder operator, and a comment starts with '#'"},
    {U".*", kProductHint},
    {U"×", kProductHint},
    {U"·", kProductHint},
    {U"⋅", kProductHint},
    {U"⊙", kProductHint},
    {U"∘", kProductHint},
    {U"+=", kUpdateHint},
    {U"-=", kUpdateHint},
    {U"*=", kUpdateHint},
    {U"/=", kUpdateHint},
    {U":=", "write '='"},
    {U"&&", kLogicHint},
    {U"||", kLogicHint},
    {U"&", kLogicHint},
    {U"|", kLogicHint},
    {U"~", kLogicHint},
    {U"?", "choose between two values with 'where(c, a, b)'"},
    {U"\\", "a line goes on by itself inside brackets, and after an operator, a comma or '='"},
    {U"\"", "a string stands only in a call, such as that of 'einsum', and a comment starts with '#'"},
    {U"`", "a state's next value is written with an apostrophe: h'"},
};

bool within(char32_t c, char32_t first, char32_t last) { return c >= first && c <= last; }
bool isDigit(char32_t c) { return within(c, '0', '9'); }

// The ASCII character that a word processor or an East Asian keyboard replaced with `c`.
char32_t plainFormOf(char32_t c) {
  if (within(c, ' ', '~')) return c;
  if (std::u32string_view(U"’‘′ʹʼ´").find(c) != std::u32string_view::npos) return '\'';
  if (c == U'−' || within(c, 0x2010, 0x2013)) return '-';
  constexpr char32_t kEndOfFileMark = 0x1A;
  if (c == '\t' || c == '\f' || c == '\v' || c == kEndOfFileMark || c == 0xA0 || within(c, 0x2000, 0x200B) ||
      c == 0x202F || c == 0x205F || c == 0x3000 || c == 0xFEFF) {
    return ' ';
  }
  if (within(c, 0xFF01, 0xFF5E)) {
    const char32_t narrow = c - 0xFF01 + '!';
    if (std::u32string_view(U"#'()*+,-/:;<=>@[]{}!").find(narrow) != std::u32string_view::npos) return narrow;
  }
  return c;
}

// Any printable character outside the blocks of punctuation and symbols.
bool isLetter(char32_t c) {
  if (c < 0x80) return within(c, 'a', 'z') || within(c, 'A', 'Z') || c == '_';
  if (c == U'µ' || within(c, 0x2080, 0x209C) || within(c, 0x2100, 0x214F)) return true;  // subscripts, ℓ and its like
  const bool isSymbol = c < 0xC0 || c == U'×' || c == U'÷' || within(c, 0x2000, 0x2E7F) || within(c, 0x3000, 0x3004) ||
                        within(c, 0x3008, 0x3020) || within(c, 0xFE00, 0xFE6F) || within(c, 0xFF00, 0xFF20) ||
                        within(c, 0xFFE0, 0xFFFF) || within(c, 0x1F000, 0x1FFFF);
  return !isSymbol && llvm::sys::unicode::isPrintable(static_cast<int>(c));
}

std::optional<TokenKind> closerOf(TokenKind kind) {
  if (kind == OpenParen) return CloseParen;
  if (kind == OpenBracket) return CloseBracket;
  if (kind == OpenBrace) return CloseBrace;
  return std::nullopt;
}

class Lexer {
 public:
  explicit Lexer(const SourceFile& file) : file_(file) {}

  std::vector<Token> run() {
    while (offset_ < file_.text().size()) lexOne();
    if (!open_.empty()) throw neverClosed(open_.back());
    tokens_.push_back({EndOfFile, spanFrom(offset_)});
    return std::move(tokens_);
  }

 private:
  char32_t peek(size_t ahead = 0) const {
    char32_t character = 0;
    for (size_t offset = offset_, i = 0; i <= ahead; ++i) {
      if (offset >= file_.text().size()) return 0;
      character = nextCodePoint(file_.text(), offset);
    }
    return plainFormOf(character);
  }

  void advance() { nextCodePoint(file_.text(), offset_); }

  void skipWhile(bool (*predicate)(char32_t)) {
    while (predicate(peek())) advance();
  }

  bool consume(std::u32string_view text) {
    for (size_t i = 0; i < text.size(); ++i) {
      if (peek(i) != text[i]) return false;
    }
    for (size_t i = 0; i < text.size(); ++i) advance();
    return true;
  }

  Span spanFrom(size_t begin) const { return {&file_, begin, offset_}; }

  void lexOne() {
    const size_t begin = offset_;
    const char32_t first = peek();
    if (first == ' ') {
      advance();
    } else if (first == '#') {
      offset_ = std::min(file_.text().find('\n', offset_), file_.text().size());
    } else if (first == '\n') {
      if (!lineGoesOn()) tokens_.push_back({EndOfStatement, spanFrom(begin)});
      advance();
    } else if (isLetter(first)) {
      skipWhile([](char32_t c) { return isLetter(c) || isDigit(c); });
      addWord(Name, begin);
    } else if (isDigit(first) || (first == '.' && isDigit(peek(1)))) {
      lexNumber();
    } else if (first == '"' && !open_.empty() && open_.back().kind == OpenParen) {
      lexString();
    } else {
      lexPunctuation();
    }
  }

  bool lineGoesOn() const {
    if (!open_.empty() && open_.back().kind != OpenBrace) return true;
    return !tokens_.empty() && tokens_.back().kind >= Comma;
  }

  void addWord(TokenKind kind, size_t begin) {
    if (static_cast<int64_t>(offset_ - begin) > kMaxNameLength) {
      throw SourceError(spanFrom(begin), fmt::format("this {} is longer than the limit of {} bytes",
                                                     kind == Name ? "name" : "number", kMaxNameLength));
    }
    tokens_.push_back({kind, spanFrom(begin)});
  }

  void lexNumber() {
    const size_t begin = offset_;
    skipWhile(isDigit);
    if (consume(U".")) skipWhile(isDigit);
    const size_t signs = peek(1) == '+' || peek(1) == '-' ? 1 : 0;
    if ((peek() == 'e' || peek() == 'E') && isDigit(peek(1 + signs))) {
      for (size_t i = 0; i <= signs; ++i) advance();
      skipWhile(isDigit);
    }
    addWord(Number, begin);
    if (isLetter(peek()) || (peek() == '.' && isDigit(peek(1)))) {
      skipWhile([](char32_t c) { return isLetter(c) || isDigit(c) || c == '.'; });
      throw SourceError(spanFrom(begin), fmt::format("{} is not a number", quote(spanFrom(begin), "this")),
                        "numbers look like 3, 0.5 or 1e-5, and a product needs its '*', as in 4*H");
    }
  }

  void lexString() {
    const size_t begin = offset_;
    advance();
    skipWhile([](char32_t c) { return c != '"' && c != '\n' && c != 0; });
    if (!consume(U"\""))
      throw SourceError(spanFrom(begin), "this string is never closed", "end it with '\"' on its line");
    tokens_.push_back({String, spanFrom(begin)});
  }

  void lexPunctuation() {
    const size_t begin = offset_;
    const char32_t character = peek();
    for (const Habit& habit : kHabits) {
      if (habit.text[0] != character || !consume(habit.text)) continue;
      throw SourceError(spanFrom(begin), fmt::format("'{}' is not part of the language", spanFrom(begin).text()),
                        std::string(habit.hint));
    }
    for (const Spelling& spelling : kSpellings) {
      if (spelling.text[0] != character || !consume(spelling.text)) continue;
      tokens_.push_back({spelling.kind, spanFrom(begin)});
      matchBrackets(tokens_.back());
      return;
    }
    advance();
    throw strayCharacter(character, spanFrom(begin));
  }

  static SourceError strayCharacter(char32_t character, Span span) {
    if (character == kReplacementCharacter) {
      return {span, "the file is not valid UTF-8 here", "save it as UTF-8"};
    }
    if (character == '!') return {span, "'!' is not part of the language", std::string(kLogicHint)};
    return {span, fmt::format("unexpected character U+{:04X}", static_cast<uint32_t>(character)),
            "remove it, or put it in a comment after '#'"};
  }

  void matchBrackets(const Token& token) {
    if (closerOf(token.kind)) {
      open_.push_back(token);
    } else if (token.kind == CloseParen || token.kind == CloseBracket || token.kind == CloseBrace) {
      if (!open_.empty() && closerOf(open_.back().kind) == token.kind) return open_.pop_back();
      if (!open_.empty() && open_.back().kind != OpenBrace) throw neverClosed(open_.back());
      throw SourceError(token.span, fmt::format("this '{}' closes nothing", token.span.text()),
                        "remove it, or add the bracket that opens it");
    }
  }

  static SourceError neverClosed(const Token& opener) {
    const char closer = opener.kind == OpenParen ? ')' : opener.kind == OpenBracket ? ']' : '}';
    return {opener.span, fmt::format("this '{}' is never closed", opener.span.text()),
            fmt::format("add its '{}'", closer)};
  }

  const SourceFile& file_;
  size_t offset_ = 0;
  std::vector<Token> tokens_;
  std::vector<Token> open_;
};

}  // namespace

std::vector<Token> tokenize(const SourceFile& file) { return Lexer(file).run(); }

}  // namespace rnnc::frontend
