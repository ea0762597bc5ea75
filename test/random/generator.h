// Writes valid models at random.
#pragma once

#include <cstdint>
#include <string>

#include "test/random/coverage.h"
#include "test/random/random.h"

namespace rnnc::random {

struct Profile {
  /// The width of most states.
  int64_t hidden = 1;
  /// T times B.
  int64_t rows = 1;
  /// Past this many multiply-adds in a step, the model stops growing.
  int64_t work = 0;
  /// Whether products are in f32.
  bool isExact = true;
  /// Whether to leave out stop_grad and surrogate, whose gradients are not the slopes of their values.
  bool hasTrueSlopes = false;
  /// Whether values may have several axes, ints may be computed, and layers may have `each`, `along` and `stack`.
  bool hasAxes = false;
  /// If not 0, one state has at least this many elements, whatever the work.
  int64_t wideState = 0;
};

/// An input whose name starts so has NaN inside its sequences, which the model masks.
constexpr std::string_view kGappyPrefix = "gappy";

/// Values stay near 1 if matrices keep the length of a vector, and tables, which are `normal`, hold numbers near 1.
std::string generateModel(Random& random, const Profile& profile, Coverage& coverage);

}  // namespace rnnc::random
