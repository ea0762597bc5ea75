#include "support/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "rnnc/session.h"

namespace rnnc {
namespace {

constexpr size_t kLongestName = 200;

bool isLetter(char c) { return c >= 'a' && c <= 'z'; }

std::string withoutSeparators(std::string name) {
  std::erase_if(name, [](char c) { return c == '_' || c == '-'; });
  return name;
}

/// Whether two names in lower case differ by one slip of the fingers. Short words, first letters and digits are what
/// tells siblings apart, as in sin and sign, sqrt and rsqrt, or bias_ih and bias_hh, so a difference there is no slip.
bool differBySlip(std::string longer, std::string shorter) {
  if (longer.size() < shorter.size()) std::swap(longer, shorter);
  const auto place = std::ranges::mismatch(longer, shorter).in1;
  const size_t at = place - longer.begin();
  if (at == 0 || !isLetter(longer[at - 1]) || !isLetter(longer[at])) return false;
  const auto wordLength = std::find_if_not(place, longer.end(), isLetter) -
                          std::find_if_not(std::reverse_iterator(place), longer.rend(), isLetter).base();
  if (wordLength < 4) return false;
  if (longer.size() > shorter.size()) {
    const bool isDoubled = at > 1 && longer[at] == longer[at - 1];
    return (wordLength >= 6 || isDoubled) && longer.erase(at, 1) == shorter;
  }
  constexpr std::string_view kSoundingAlike = "csz";
  if (std::ranges::count(kSoundingAlike, longer[at]) > 0 && std::ranges::count(kSoundingAlike, shorter[at]) > 0) {
    longer[at] = shorter[at];
  } else if (isLetter(longer[at + 1])) {
    std::swap(longer[at], longer[at + 1]);
  }
  return longer == shorter;
}

/// As h0 is the initial h, and module.weight may be weight.
bool isOtherForm(const std::string& name, const std::string& candidate) {
  return name == candidate + "0" || name == candidate + "_0" || name.ends_with("." + candidate) ||
         candidate.ends_with("." + name);
}

}  // namespace

std::string toString(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape.begin(), shape.end(), ", ")); }

std::string toString(const SliceReport& report) {
  std::string text = "ran without time slices";
  if (report.slices > 1) {
    text = fmt::format("ran {} {} time slices in {}", report.slices, report.exact ? "exact" : "guessed",
                       countOf(report.rounds, "round"));
    if (report.serialSteps > 0) text += fmt::format(", and {} of the steps serially", report.serialSteps);
  }
  return report.whySerial.empty() ? text : fmt::format("{}: {}", text, report.whySerial);
}

std::string countOf(int64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", number, noun, number == 1 ? "" : "s");
}

std::string quote(std::string_view name) {
  std::string text(name.substr(0, kLongestName));
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return fmt::format("'{}{}'", text, name.size() > kLongestName ? "..." : "");
}

std::string quoteAll(std::span<const std::string_view> names) {
  std::vector<std::string> quoted(names.size());
  std::ranges::transform(names, quoted.begin(), quote);
  return listOf(quoted, 10);
}

std::optional<std::string_view> nearestName(std::string_view name, std::span<const std::string_view> candidates) {
  const std::string given = lowered(name);
  std::vector<std::string_view> alike, near;
  for (const std::string_view candidate : candidates) {
    const std::string known = lowered(candidate);
    if (withoutSeparators(given) == withoutSeparators(known)) alike.push_back(candidate);
    if (differBySlip(given, known) || isOtherForm(given, known)) near.push_back(candidate);
  }
  // To choose among several would be a guess.
  const std::vector<std::string_view>& found = alike.empty() ? near : alike;
  return found.size() == 1 ? std::optional(found.front()) : std::nullopt;
}

std::string suggest(std::string_view name, std::span<const std::string_view> candidates, std::string otherwise) {
  const std::optional<std::string_view> near = nearestName(name, candidates);
  return near ? fmt::format("did you mean {}?", quote(*near)) : std::move(otherwise);
}

std::string didYouMean(std::string_view name, std::span<const std::string_view> candidates, std::string otherwise) {
  const std::string hint = suggest(name, candidates, std::move(otherwise));
  return hint.empty() ? "" : "; " + hint;
}

std::string lowered(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

}  // namespace rnnc
