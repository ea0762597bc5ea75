// Reads the plan that embed() put in a model.cu. docs/model-cu.md describes the format.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "runtime/plan.h"
#include "runtime/text.h"

namespace rnnc::plan {

/// A plan is written as the earliest version that has all it uses, so that as many releases as possible read it.
inline constexpr int kFirstVersion = 1, kLatestVersion = 4;
inline constexpr std::string_view kOpening = "/* rnnc plan, version ";
inline constexpr std::string_view kClosing = "*/";

inline constexpr Spellings<Operator, 7> kOperatorNames{{"add", "sub", "mul", "div", "rem", "min", "max"}};
inline constexpr Spellings<Initializer, 5> kInitializerNames{{"fill", "xavier", "orthogonal", "uniform", "normal"}};

/// Throws if the plan is missing, of another version, or malformed.
Plan extract(std::string_view modelCu);

struct ModelFile {
  std::string text;
  Plan plan;
};

ModelFile readModelFile(const std::filesystem::path& path);

}  // namespace rnnc::plan
