#include "frontend/source.h"

#include <algorithm>

#include "llvm/Support/ConvertUTF.h"

namespace rnnc::frontend {
namespace {

using namespace std::string_view_literals;

constexpr char32_t kByteOrderMark = 0xFEFF;

/// Bytes that have no mark of UTF-16 or UTF-32, or are not what it says, stay as they are.
std::string toUtf8(std::string_view bytes) {
  const bool isUtf32 = bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv);
  const llvm::ArrayRef<char> units(bytes.data(), bytes.size());
  std::string text;
  const bool isDecoded = isUtf32 ? llvm::convertUTF32ToUTF8String(units, text)
                                 : llvm::hasUTF16ByteOrderMark(units) && llvm::convertUTF16ToUTF8String(units, text);
  return isDecoded ? text : std::string(bytes);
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
  const std::string utf8 = toUtf8(bytes);
  Position position;
  char32_t previous = 0;
  for (size_t offset = 0; offset < utf8.size();) {
    const char32_t character = nextCodePoint(utf8, offset);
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
