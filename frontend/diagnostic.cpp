#include "frontend/diagnostic.h"

#include <fmt/format.h>

#include <algorithm>

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Unicode.h"

namespace rnnc::frontend {
namespace {

constexpr size_t kMaxNotes = 3;
constexpr size_t kMaxQuotedBytes = 40;
/// How many characters of a long line are shown on each side of the caret.
constexpr int kExcerptReach = 100;

std::string heading(Span span, std::string_view severity, std::string_view message) {
  const Position position = span.position();
  return fmt::format("{}:{}:{}: {}: {}", span.file->name(), position.line, position.column, severity, message);
}

// The line and its underline. Control characters are replaced, so that a file cannot drive the terminal.
std::string excerpt(Span span, Span caret) {
  const SourceFile& file = *caret.file;
  const std::string_view line = file.lineAt(caret.begin);
  if (line.empty()) return "";
  const size_t lineBegin = line.data() - file.text().data();
  const int caretColumn = caret.position().column;
  std::string shown, marks;
  for (size_t offset = lineBegin; offset < lineBegin + line.size();) {
    const size_t begin = offset;
    const char32_t character = nextCodePoint(file.text(), offset);
    const int distance = std::abs(file.positionOf(begin).column - caretColumn);
    if (distance > kExcerptReach + 1) continue;
    std::string_view glyph = file.text().substr(begin, offset - begin);
    if (!llvm::sys::unicode::isPrintable(static_cast<int>(character))) glyph = character == '\t' ? "    " : "?";
    if (distance > kExcerptReach) glyph = "...";
    shown += glyph;
    const int width = std::max(llvm::sys::unicode::columnWidthUTF8(glyph), 0);
    const char fill = begin >= span.begin && begin < span.end ? '~' : ' ';
    if (begin == caret.begin) marks += '^';
    marks.append(std::max(width - (begin == caret.begin ? 1 : 0), 0), fill);
  }
  if (caret.begin == lineBegin + line.size()) marks += '^';
  return fmt::format("\n{}\n{}", shown, llvm::StringRef(marks).rtrim().str());
}

}  // namespace

SourceError::SourceError(Span span, std::string message, std::string hint)
    : SourceError(span, span, std::move(message), std::move(hint)) {}

SourceError::SourceError(Span span, Span caret, std::string message, std::string hint)
    : span_(span), caret_(caret), message_(std::move(message)), hint_(std::move(hint)) {}

void SourceError::reachedThrough(Span site, std::string note) {
  if (span_.file->isLibrary()) {
    span_ = caret_ = site;
  } else if (notes_.size() < kMaxNotes) {
    notes_.push_back({site, std::move(note)});
  }
}

std::string SourceError::render() const {
  std::string text = heading(caret_, "error", message_) + excerpt(span_, caret_);
  if (!hint_.empty()) text += "\nhint: " + hint_;
  for (const Note& note : notes_) text += "\n" + heading(note.site, "note", note.text) + excerpt(note.site, note.site);
  return text;
}

std::string quote(Span span, std::string_view fallback) {
  const std::string_view text = span.text();
  if (text.size() > kMaxQuotedBytes || text.find('\n') != std::string_view::npos) return std::string(fallback);
  // A prime beside a single quote is hard to read.
  return text.find('\'') == std::string_view::npos ? fmt::format("'{}'", text) : fmt::format("\"{}\"", text);
}

std::string suggest(std::string_view name, llvm::ArrayRef<std::string> known, std::string fallback) {
  // In source, a number at the end names one of a series.
  if (name.ends_with('0')) return fallback;
  return rnnc::suggest(name, std::vector<std::string_view>(known.begin(), known.end()), std::move(fallback));
}

}  // namespace rnnc::frontend
