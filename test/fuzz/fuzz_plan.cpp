// The input is a model.cu, of which the reader needs only the plan.
#include "runtime/core/load_plan.h"
#include "runtime/programs.h"
#include "test/fuzz/harness.h"

void fuzzOne(std::string_view input) {
  using namespace rnnc::plan;
  const Plan plan = extract(input);
  const std::string written = embed(plan);
  if (mustSucceed([&] { return embed(extract(written)); }) != written) finding("the plan changes when saved");
  for (const Variant& variant : plan.variants) rnnc::scratchBytes(variant, 70'000, 3);
}
