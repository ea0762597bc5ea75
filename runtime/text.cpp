#include "runtime/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <limits>
#include <numeric>

namespace rnnc {
namespace {

constexpr size_t kLongestName = 200;

bool sameLetter(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

/// Insertions, deletions, replacements and swaps of neighbours, ignoring case.
size_t editDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1), old(b.size() + 1), row(b.size() + 1);
  std::iota(old.begin(), old.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + !sameLetter(a[i - 1], b[j - 1])});
      if (i > 1 && j > 1 && sameLetter(a[i - 1], b[j - 2]) && sameLetter(a[i - 2], b[j - 1])) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
    std::swap(older, old);
    std::swap(old, row);
  }
  return old.back();
}

/// Whether `whole` is `part` with a prefix such as "lstm.", a suffix such as "_l0" or "0", or both.
bool extends(std::string_view whole, std::string_view part) {
  const auto isLetter = [&](size_t at) {
    return at < whole.size() && std::isalpha(static_cast<unsigned char>(whole[at]));
  };
  for (size_t at = whole.find(part); at != std::string_view::npos; at = whole.find(part, at + 1)) {
    if ((at == 0 || !isLetter(at - 1)) && !isLetter(at + part.size())) return true;
  }
  return false;
}

}  // namespace

std::string toString(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape.begin(), shape.end(), ", ")); }

std::string countOf(int64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", number, noun, number == 1 ? "" : "s");
}

std::string quote(std::string_view name) {
  std::string text(name.substr(0, kLongestName));
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return fmt::format("'{}{}'", text, name.size() > kLongestName ? "..." : "");
}

std::string quoteAll(std::span<const std::string_view> names) {
  constexpr size_t kMostShown = 10;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMostShown); ++i) {
    text += (i == 0 ? "" : i + 1 == names.size() ? " and " : ", ") + quote(names[i]);
  }
  if (names.size() > kMostShown) text += fmt::format(" and {} more", names.size() - kMostShown);
  return text;
}

std::optional<std::string_view> nearestName(std::string_view name, std::span<const std::string_view> candidates) {
  std::optional<std::string_view> best;
  size_t bestDistance = std::numeric_limits<size_t>::max();
  for (std::string_view candidate : candidates) {
    if (name.empty() || candidate.empty() || std::max(name.size(), candidate.size()) > kLongestName) continue;
    size_t distance = editDistance(name, candidate);
    if (extends(name, candidate) || extends(candidate, name)) {
      distance = std::min<size_t>(distance, 1);
    } else if (distance > std::max(name.size(), candidate.size()) / 3) {
      continue;
    }
    if (distance < bestDistance) {
      best = candidate;
      bestDistance = distance;
    }
  }
  return best;
}

}  // namespace rnnc
