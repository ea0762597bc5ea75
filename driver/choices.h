// The compiler's choices, as far as the command line offers or tunes them.
#pragma once

#include <array>
#include <string_view>

#include "rnnc/compile.h"

namespace rnnc {

inline constexpr std::array<std::string_view, 4> kPassNames{"batch-time", "split-tasks", "tensor-layout",
                                                            "chunk-scans"};
inline constexpr std::array<std::string_view, 5> kScheduleNames{"lane", "block", "cluster", "grid", "stepwise"};
inline constexpr int kLongestChunk = 256;
inline constexpr int kDefaultArch = 80;

/// As compile() for the CPU without gradients, but a tile has this many vectors of units.
Program compileWithTileVectors(const Source& source, const CompileOptions& options, int64_t vectors);

}  // namespace rnnc
