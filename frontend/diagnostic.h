// Errors in a model's source, and the phrases they are made of.
#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/source.h"
#include "llvm/ADT/ArrayRef.h"
#include "support/text.h"

namespace rnnc::frontend {

/// The first mistake ends the translation, so no error is ever the echo of another.
class SourceError : public std::exception {
 public:
  SourceError(Span span, std::string message, std::string hint = {});
  /// Underlines `span`, with the caret at `caret`.
  SourceError(Span span, Span caret, std::string message, std::string hint = {});

  /// Records the call or layer through which the faulty line was reached. An error in a library cell moves there.
  void reachedThrough(Span site, std::string note);

  std::string render() const;
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  struct Note {
    Span site;
    std::string text;
  };

  Span span_;
  Span caret_;
  std::string message_;
  std::string hint_;
  std::vector<Note> notes_;
};

/// The text of `span` in quotes if it is short, else `fallback`.
std::string quote(Span span, std::string_view fallback = "this value");

/// "did you mean 'Lstm'?" if `name` is a misspelling of one of `known`, else `fallback`.
std::string suggest(std::string_view name, llvm::ArrayRef<std::string> known, std::string fallback = {});

}  // namespace rnnc::frontend
