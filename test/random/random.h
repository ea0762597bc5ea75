// Seeded draws. The standard's distributions differ between libraries, so a seed would not name one case.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>

namespace rnnc::random {

class Random {
 public:
  Random(uint64_t seed, uint32_t stream) {
    std::seed_seq sequence{static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32), stream};
    engine_.seed(sequence);
  }

  /// From `low` to `high`, both included.
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine_() % (high - low + 1)); }
  /// From -1 to 1.
  double signedUnit() { return static_cast<double>(engine_() >> 11) * 0x1p-52 - 1; }
  bool chance(double probability) { return signedUnit() < 2 * probability - 1; }

  template <typename Range>
  auto oneOf(const Range& items) {
    return std::begin(items)[between(0, std::ssize(items) - 1)];
  }
  template <typename T>
  T oneOf(std::initializer_list<T> items) {
    return items.begin()[between(0, std::ssize(items) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace rnnc::random
