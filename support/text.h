// The words of messages and files.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "rnnc/error.h"
#include "rnnc/program.h"
#include "rnnc/tensor.h"

namespace rnnc {

template <class Kind = Error, class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Kind(fmt::format(format, std::forward<Arguments>(arguments)...));
}

/// Runs `work`, and puts `context` and a colon before the message of an Error that it throws.
template <class Work>
decltype(auto) inContext(std::string_view context, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", context, error.what());
  }
}

/// The names of an enum's values, in their order.
template <class Enum, size_t Count>
struct Spellings {
  std::array<std::string_view, Count> names;

  std::string_view operator[](Enum value) const { return names[static_cast<size_t>(value)]; }

  std::optional<Enum> find(std::string_view name) const {
    for (size_t i = 0; i < Count; ++i) {
      if (names[i] == name) return static_cast<Enum>(i);
    }
    return std::nullopt;
  }
};

inline constexpr Spellings<Device, 4> kDeviceNames{{"auto", "cpu", "cuda", "reference"}};
inline constexpr Spellings<Precision, 5> kPrecisionNames{{"f32", "tf32", "bf16", "f16", "int8"}};
inline constexpr Spellings<Role, 6> kRoleNames{{"param", "input", "static", "state", "output", "gradient"}};
inline constexpr Spellings<Initializer, 5> kInitializerNames{{"fill", "xavier", "orthogonal", "uniform", "normal"}};

/// "[3, 4]".
std::string toString(const Shape& shape);

/// "1 step", "2 steps".
std::string countOf(int64_t number, std::string_view noun);

/// A name from a file, in quotes, cut to a readable length and free of control characters.
std::string quote(std::string_view name);

/// "none", "a", "a and b", "a, b and c". A long list is cut short.
template <class Items>
std::string listOf(const Items& items, size_t mostShown = 12) {
  if (items.size() <= 1) return std::string(items.empty() ? std::string_view("none") : items.front());
  const auto end = items.begin() + std::min(items.size() - 1, mostShown);
  const std::string last =
      items.size() > mostShown ? fmt::format("{} more", items.size() - mostShown) : std::string(items.back());
  return fmt::format("{} and {}", fmt::join(items.begin(), end, ", "), last);
}

/// "'a', 'b' and 'c'".
std::string quoteAll(std::span<const std::string_view> names);

/// The candidate that `name` most likely means: a misspelling of it, or the same with another prefix or suffix.
std::optional<std::string_view> nearestName(std::string_view name, std::span<const std::string_view> candidates);

/// "did you mean 'x'?" if there is a nearest name, else `otherwise`.
std::string suggest(std::string_view name, std::span<const std::string_view> candidates, std::string otherwise = {});

/// The same to end a message with: after "; ", unless it is empty.
std::string didYouMean(std::string_view name, std::span<const std::string_view> candidates, std::string otherwise = {});

/// Changes only ASCII's letters.
std::string lowered(std::string_view text);

}  // namespace rnnc
