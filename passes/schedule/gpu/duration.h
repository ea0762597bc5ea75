// An estimated time, as so many of each of the cost model's constants. Measurements can then be fitted to it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <numeric>
#include <string_view>

namespace rnnc::schedule {

inline constexpr std::array kCostNames = std::to_array<std::string_view>({
#define RNNC_COST(id, name, nanoseconds) name,
#include "passes/schedule/gpu/costs.def"
#undef RNNC_COST
});

inline constexpr std::array kCostNanoseconds = std::to_array<double>({
#define RNNC_COST(id, name, nanoseconds) nanoseconds,
#include "passes/schedule/gpu/costs.def"
#undef RNNC_COST
});

struct Duration {
  static constexpr Duration of(std::string_view constant) {
    Duration one;
    one.counts[std::ranges::find(kCostNames, constant) - kCostNames.begin()] = 1;
    return one;
  }

  constexpr double microseconds() const {
    return std::inner_product(counts.begin(), counts.end(), kCostNanoseconds.begin(), 0.0) / 1000;
  }

  bool includes(const Duration& part) const {
    return std::inner_product(counts.begin(), counts.end(), part.counts.begin(), 0.0) > 0;
  }

  Duration& operator+=(const Duration& other) {
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += other.counts[i];
    return *this;
  }

  std::array<double, kCostNames.size()> counts = {};
};

#define RNNC_COST(id, name, nanoseconds) inline constexpr Duration id = Duration::of(name);
#include "passes/schedule/gpu/costs.def"
#undef RNNC_COST

inline Duration operator*(double times, Duration duration) {
  for (double& count : duration.counts) count *= times;
  return duration;
}

inline Duration operator+(Duration a, const Duration& b) { return a += b; }
inline Duration longer(const Duration& a, const Duration& b) { return a.microseconds() < b.microseconds() ? b : a; }

}  // namespace rnnc::schedule
