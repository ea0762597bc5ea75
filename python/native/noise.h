// Expands a key into random floats, on several threads. They depend only on the key and their place.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace rnnc::python {

enum class Law { Uniform, Normal, Exponential, Bernoulli };

struct Noise {
  /// Philox4x32-10's key, and the upper half of its counter.
  std::array<int64_t, 2> key;
  Law law;
  /// The bounds; the mean and the deviation; the rate; or the probability.
  double first, second;
};

void fillNoise(const Noise& noise, std::span<float> values, int threads);

}  // namespace rnnc::python
