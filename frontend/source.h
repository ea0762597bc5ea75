// A source file as clean UTF-8, and places in it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace rnnc::frontend {

/// Stands for bytes that were not valid in the file's encoding.
constexpr char32_t kReplacementCharacter = 0xFFFD;

/// The code point at `offset` of UTF-8 text. Moves `offset` past it.
char32_t nextCodePoint(std::string_view text, size_t& offset);

/// Both count from 1, and the column counts code points.
struct Position {
  int line = 1;
  int column = 1;
};

class SourceFile {
 public:
  /// Decodes UTF-8, or UTF-16 or UTF-32 with a byte-order mark. Drops the mark, and makes every line end in "\n".
  SourceFile(std::string_view name, std::string_view bytes, bool isLibrary = false);
  SourceFile(const SourceFile&) = delete;
  SourceFile& operator=(const SourceFile&) = delete;

  const std::string& name() const { return name_; }
  std::string_view text() const { return text_; }
  bool isLibrary() const { return isLibrary_; }
  Position positionOf(size_t offset) const;
  /// The line that holds `offset`, without its newline, as a view into text().
  std::string_view lineAt(size_t offset) const;

 private:
  std::string name_;
  std::string text_;
  bool isLibrary_;
  /// One for each byte of text_ and one for its end, so that a very long line costs no more than short ones.
  std::vector<Position> positions_;
};

/// The bytes [begin, end) of a file.
struct Span {
  const SourceFile* file = nullptr;
  size_t begin = 0;
  size_t end = 0;

  std::string_view text() const { return file->text().substr(begin, end - begin); }
  Position position() const { return file->positionOf(begin); }
  Span through(const Span& last) const { return {file, begin, last.end}; }
};

}  // namespace rnnc::frontend
