// What the compiler hands to the code that runs time slices.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace rnnc::slices {

enum class Method { Serial, Guess, Exact };

/// Of a sequence, in forward time.
enum class End { First, Last };

/// The last tensor of a model in exact slices. For each sequence, the most by which a run of slopes has magnified a
/// rounding error, or infinity where a state was not finite. It stops changing once it is past kMostGrowth.
inline constexpr std::string_view kGrowthOutput = "growth:";
inline constexpr float kMostGrowth = 32;

/// What the compiler has proved of one model.
struct Plan {
  Method method = Method::Serial;
  /// A literal.
  std::string_view whySerial = {};
  /// The per-sequence results belong to the slice with that end of their sequence: states by where they finish, and
  /// outputs.
  std::map<std::string, End> ends = {};
  /// For Exact, the passes over the steps: one more than the states are deep.
  int64_t rounds = 0;
};

}  // namespace rnnc::slices
