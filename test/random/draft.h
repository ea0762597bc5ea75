// A random model while it is being written: its text so far, and the values that later lines can read.
#pragma once

#include <fmt/format.h>

#include <bitset>
#include <map>
#include <string>
#include <vector>

#include "test/random/coverage.h"
#include "test/random/generator.h"
#include "test/random/random.h"

namespace rnnc::random {

enum class Rate { Constant, Sequence, Step };

/// A recurrence is a group of states that are declared together, and open until all have their next values.
using Recurrences = std::bitset<64>;

struct Term {
  /// Safe to use as an operand: a name, a call, or in brackets.
  std::string text;
  /// 0 for a token.
  int64_t width = 0;
  Rate rate = Rate::Constant;
  /// Those that it may depend on.
  Recurrences recurrences = {};
  /// It comes straight from a tensor, so every back end holds the same bits.
  bool isRaw = false;

  void dependOn(const Term& other) {
    rate = std::max(rate, other.rate);
    recurrences |= other.recurrences;
  }
};

struct FileDraft {
  Random& random;
  Coverage& coverage;
  Profile profile;
  /// Finished functions and cells.
  std::string text = {};
  /// Multiply-adds in one step of one sequence.
  int64_t work = 0;
  Recurrences open = {};
  size_t recurrenceCount = 0;
  int nameCount = 0;

  std::string freshName(std::string_view stem) { return fmt::format("{}{}", stem, ++nameCount); }
  bool hasRoom() const { return work < profile.work; }
  /// Whether `first`, `last` and reversed layers may read it.
  bool isSettled(const Term& term) const { return (term.recurrences & open).none(); }
};

struct CellDraft {
  struct Named {
    Term term;
    bool isRead = false;
  };

  FileDraft& file;
  /// How many layers, and how many reversed ones, lie around it.
  int depth = 0;
  int reversals = 0;
  std::string body = {};
  std::vector<Named> values = {};
  std::vector<Term> tokens = {};
  /// Names by shape, to be used again.
  std::map<std::string, std::string> matrices = {};

  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    body += "  " + fmt::format(format, std::forward<Args>(args)...) + "\n";
  }

  /// Lets later lines read `term` by `name`.
  Term offer(const std::string& name, Term term) {
    term.text = name;
    values.push_back({term});
    return term;
  }

  /// Writes `tN = text`, which later lines are not offered, and returns the name.
  std::string name(const std::string& text) {
    std::string fresh = file.freshName("t");
    line("{} = {}", fresh, text);
    return fresh;
  }

  /// Writes `vN = term`.
  Term define(const Term& term) {
    const std::string name = file.freshName("v");
    line("{} = {}", name, term.text);
    return offer(name, term);
  }

  /// A length in terms of the size H, which every cell has, where that is natural.
  std::string dimension(int64_t width) const {
    const int64_t hidden = file.profile.hidden;
    if (hidden == 1 || width % hidden != 0) return std::to_string(width);
    return width == hidden ? "H" : fmt::format("{}*H", width / hidden);
  }
};

}  // namespace rnnc::random
