#include "frontend/source.h"

#include <algorithm>

#include "llvm/Support/ConvertUTF.h"

namespace rnnc::frontend {
namespace {

using namespace std::string_view_literals;

constexpr char32_t kByteOrderMark = 0xFEFF;
constexpr char32_t kLastCodePoint = 0x10FFFF;

struct Encoding {
  size_t unitBytes = 1;
  bool bigEndian = false;
};

// Without a byte-order mark, the zero bytes of the first character give the encoding away: that character is ASCII.
Encoding detectEncoding(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv)) return {4, false};
  if (bytes.starts_with("\0\0\xFE\xFF"sv)) return {4, true};
  if (bytes.starts_with("\xFF\xFE")) return {2, false};
  if (bytes.starts_with("\xFE\xFF")) return {2, true};
  if (bytes.size() < 4) return {};
  if (bytes[0] != 0 && bytes[1] == 0 && bytes[2] != 0) return {2, false};
  if (bytes[0] == 0 && bytes[1] != 0) return {2, true};
  return {};
}

char32_t nextUnit(std::string_view bytes, size_t& offset, Encoding encoding) {
  const std::string_view unit = bytes.substr(offset, encoding.unitBytes);
  offset += unit.size();
  if (unit.size() < encoding.unitBytes) return kReplacementCharacter;
  char32_t value = 0;
  for (size_t i = 0; i < unit.size(); ++i) {
    value = value << 8 | static_cast<unsigned char>(unit[encoding.bigEndian ? i : unit.size() - 1 - i]);
  }
  return value;
}

char32_t nextCharacter(std::string_view bytes, size_t& offset, Encoding encoding) {
  if (encoding.unitBytes == 1) return nextCodePoint(bytes, offset);
  const char32_t first = nextUnit(bytes, offset, encoding);
  if (first < 0xD800 || first > 0xDFFF) return first <= kLastCodePoint ? first : kReplacementCharacter;
  size_t after = offset;
  const char32_t second = nextUnit(bytes, after, encoding);
  if (first >= 0xDC00 || second < 0xDC00 || second > 0xDFFF) return kReplacementCharacter;
  offset = after;
  return 0x10000 + ((first - 0xD800) << 10) + (second - 0xDC00);
}

void append(std::string& text, char32_t character) {
  char bytes[UNI_MAX_UTF8_BYTES_PER_CODE_POINT];
  char* end = bytes;
  llvm::ConvertCodePointToUTF8(character, end);
  text.append(bytes, end);
}

// An editor shows each of these as a line break, so each must end a comment.
bool endsLine(char32_t c) { return c == '\n' || c == '\r' || c == 0x85 || c == 0x2028 || c == 0x2029; }

}  // namespace

char32_t nextCodePoint(std::string_view text, size_t& offset) {
  if (static_cast<unsigned char>(text[offset]) < 0x80) return text[offset++];
  const auto* begin = reinterpret_cast<const llvm::UTF8*>(text.data());
  const llvm::UTF8* cursor = begin + offset;
  llvm::UTF32 character = 0;
  if (llvm::convertUTF8Sequence(&cursor, begin + text.size(), &character, llvm::strictConversion) !=
      llvm::conversionOK) {
    ++offset;
    return kReplacementCharacter;
  }
  offset = cursor - begin;
  return character;
}

SourceFile::SourceFile(std::string_view name, std::string_view bytes, bool isLibrary)
    : name_(name), isLibrary_(isLibrary) {
  const Encoding encoding = detectEncoding(bytes);
  Position position;
  char32_t previous = 0;
  for (size_t offset = 0; offset < bytes.size();) {
    const char32_t character = nextCharacter(bytes, offset, encoding);
    const bool skip = (character == kByteOrderMark && text_.empty()) || (character == '\n' && previous == '\r');
    previous = character;
    if (skip) continue;
    append(text_, endsLine(character) ? '\n' : character);
    positions_.resize(text_.size(), position);
    position = endsLine(character) ? Position{position.line + 1, 1} : Position{position.line, position.column + 1};
  }
  positions_.push_back(position);
}

Position SourceFile::positionOf(size_t offset) const { return positions_[offset]; }

std::string_view SourceFile::lineAt(size_t offset) const {
  const size_t begin = offset == 0 ? 0 : text_.rfind('\n', offset - 1) + 1;
  const size_t end = std::min(text_.find('\n', offset), text_.size());
  return text().substr(begin, end - begin);
}

}  // namespace rnnc::frontend
