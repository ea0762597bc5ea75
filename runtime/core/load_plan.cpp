#include "runtime/core/load_plan.h"

#include "runtime/core/plan_interpreter.h"
#include "support/files.h"
#include "support/text.h"

namespace rnnc::plan {

constexpr uint64_t kMaxFileBytes = 256 << 20;

Plan extract(std::string_view modelCu) {
  return parse(modelCu, [](const Plan& plan) { resolve(plan); });  // Finds each name that nothing defines.
}

ModelFile readModelFile(const std::filesystem::path& path) {
  std::string text = readText(path, kMaxFileBytes);
  Plan plan = inContext(path.native(), [&] { return extract(text); });
  return {std::move(text), std::move(plan)};
}

}  // namespace rnnc::plan
