// What the compiler hands to the code that runs time slices.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "rnnc/program.h"

namespace rnnc::slices {

enum class Method { Serial, Guess, Exact };

/// Of a sequence, in forward time.
enum class End { First, Last };

/// The outputs in which a stage says what each slice does to a state: its end is slope * start + offset.
inline constexpr std::string_view kSlopePrefix = "slope:", kOffsetPrefix = "offset:";

/// What the compiler has proved of one model.
struct Plan {
  Method method = Method::Serial;
  /// A literal.
  std::string_view whySerial = {};
  /// The per-sequence tensors that belong to the slice with that end of their sequence: states, by where they finish,
  /// outputs, and seeds. Any other per-sequence output is a sum over the slices, and any other state is left alone.
  std::map<std::string, End> ends = {};
  /// For Exact, the model in parts that run in turn, and share tensors by name. A state's slope and offset come from a
  /// stage before the one that has the state.
  std::vector<Program> stages = {};
};

}  // namespace rnnc::slices
