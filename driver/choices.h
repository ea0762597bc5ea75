// The values of compile options that both the pipeline and the command line must know.
#pragma once

#include <array>
#include <string_view>

namespace rnnc {

inline constexpr std::array<std::string_view, 3> kPassNames{"batch-time", "split-tasks", "tensor-layout"};
inline constexpr std::array<std::string_view, 5> kScheduleNames{"lane", "block", "cluster", "grid", "stepwise"};
inline constexpr int kDefaultArch = 80;

}  // namespace rnnc
