#include "driver/estimate.h"

#include "driver/memory_guard.h"
#include "driver/spills.h"
#include "passes/schedule/gpu/cost_model.h"

using namespace mlir;

namespace rnnc {
namespace {

using namespace kernel;
using Json = nlohmann::ordered_json;

void addScans(ProgramOp program, TargetAttr target, int64_t batch, Json& scans) {
  for (JobOp job : program.getOps<JobOp>()) {
    if (!job.isScan() || job.getBeside()) continue;
    const schedule::Duration step = schedule::StepCost::of(job.launch(), target).duration(batch);
    std::map<std::string, double> terms;
    for (const auto& [name, count] : llvm::zip(schedule::kCostNames, step.counts)) {
      if (count != 0) terms.emplace(name, count);
    }
    scans.push_back({{"label", job.getLabel().str()},
                     {"backward", program.getBackward()},
                     {"schedule", stringifySchedule(job.getSchedule()).str()},
                     {"microseconds", step.microseconds()},
                     {"terms", terms}});
  }
}

}  // namespace

Json estimateOnGpu(const Source& source, int64_t batch, const CompileOptions& options) {
  const GpuLimits limits = limitsOf(options);
  return withMemoryGuard([&] {
    Pipeline pipeline(source, options, settleSpills(source, options, limits).target, Part::Both);
    pipeline.schedule();
    std::map<std::string, double> nanoseconds;
    for (const auto& [name, value] : llvm::zip(schedule::kCostNames, schedule::kCostNanoseconds)) {
      nanoseconds.emplace(name, value);
    }
    const SmallVector<ProgramOp> variants = allIn<ProgramOp>(pipeline.module());
    Json scans = Json::array();
    for (const bool backward : {false, true}) {
      const auto* chosen = llvm::find_if(
          variants, [&](ProgramOp variant) { return variant.getBackward() == backward && suitsBatch(variant, batch); });
      if (chosen != variants.end()) addScans(*chosen, pipeline.target(), batch, scans);
    }
    return Json{{"scans", scans},
                {"nanoseconds", nanoseconds},
                {"fma_slowdown", schedule::fmaSlowdown(pipeline.target())},
                {"mma_slowdown", schedule::mmaSlowdown(pipeline.target())}};
  });
}

}  // namespace rnnc
