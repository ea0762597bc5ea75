#include "runtime/core/load_plan.h"

#include "runtime/core/plan_interpreter.h"
#include "support/files.h"

namespace rnnc::plan {

constexpr uint64_t kMaxFileBytes = 256 << 20;

Plan extract(std::string_view modelCu) {
  return parse(modelCu, [](const Plan& plan) { resolve(plan); });  // Finds each name that nothing defines.
}

ModelFile readModelFile(const std::filesystem::path& path) {
  std::string text = readText(path, kMaxFileBytes);
  try {
    Plan plan = extract(text);
    return {std::move(text), std::move(plan)};
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace rnnc::plan
