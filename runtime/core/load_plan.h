// Gives a plan that the interpreter can follow.
#pragma once

#include <filesystem>

#include "support/abi/plan_file.h"

namespace rnnc::plan {

/// Throws if the plan is missing, of another version, or malformed.
Plan extract(std::string_view modelCu);

struct ModelFile {
  std::string text;
  Plan plan;
};

ModelFile readModelFile(const std::filesystem::path& path);

}  // namespace rnnc::plan
