// Reads the plan that embed() put in a model.cu. docs/reference/model-cu.md describes the format.
#pragma once

#include <string_view>

#include "support/abi/plan.h"
#include "support/text.h"

namespace rnnc::plan {

/// A plan is written as the earliest version that has all it uses, so that as many releases as possible read it.
inline constexpr int kFirstVersion = 1, kLatestVersion = 4;
inline constexpr std::string_view kOpening = "/* rnnc plan, version ";
inline constexpr std::string_view kClosing = "*/";

inline constexpr Spellings<Operator, 7> kOperatorNames{{"add", "sub", "mul", "div", "rem", "min", "max"}};
inline constexpr Spellings<Initializer, 5> kInitializerNames{{"fill", "xavier", "orthogonal", "uniform", "normal"}};

using Check = void (*)(const Plan&);

/// Throws if the plan is missing, of another version, or malformed. `check` sees each program, and may throw too.
Plan parse(std::string_view modelCu, Check check);

}  // namespace rnnc::plan
