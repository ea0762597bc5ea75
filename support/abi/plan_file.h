// Reads the plan that embed() put in a model.cu. docs/reference/model-cu.md describes the format.
#pragma once

#include <string_view>

#include "support/abi/plan.h"

namespace rnnc::plan {

using Check = void (*)(const Plan&);

/// Throws if the plan is missing, of another version, or malformed. `check` sees each program, and may throw too.
Plan parse(std::string_view modelCu, Check check);

}  // namespace rnnc::plan
