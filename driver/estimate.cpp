#include "driver/estimate.h"

#include "driver/large_stack.h"
#include "driver/spills.h"
#include "passes/schedule/gpu/cost_model.h"

using namespace mlir;

namespace rnnc {
namespace {

using namespace kernel;

void addScans(ProgramOp program, TargetAttr target, int64_t batch, std::vector<ScanEstimate>& scans) {
  for (JobOp job : program.getOps<JobOp>()) {
    if (!job.isScan() || job.getBeside()) continue;
    SmallVector<JobOp, 2> launch = {job};
    if (const JobOp twin = job.twin()) launch.push_back(twin);
    const schedule::Duration step = schedule::StepCost::of(launch, target).duration(batch);
    scans.push_back(
        {job.getLabel().str(), stringifySchedule(job.getSchedule()).str(), program.getBackward(), step.microseconds()});
    for (const auto& [name, count] : llvm::zip(schedule::kCostNames, step.counts)) {
      if (count != 0) scans.back().terms.emplace(name, count);
    }
  }
}

}  // namespace

Estimate estimateOnGpu(const Source& source, int64_t batch, const CompileOptions& options) {
  const GpuLimits limits = limitsOf(options);
  return onLargeStack([&] {
    Pipeline pipeline(source, options, settleSpills(source, options, limits).target, Part::Both);
    pipeline.schedule();
    Estimate estimate{{}, schedule::fmaSlowdown(pipeline.target()), schedule::mmaSlowdown(pipeline.target()), {}};
    for (const auto& [name, value] : llvm::zip(schedule::kCostNames, schedule::kCostNanoseconds)) {
      estimate.nanoseconds.emplace(name, value);
    }
    const SmallVector<ProgramOp> variants = allIn<ProgramOp>(pipeline.module());
    for (const bool backward : {false, true}) {
      const auto* chosen = llvm::find_if(
          variants, [&](ProgramOp variant) { return variant.getBackward() == backward && suitsBatch(variant, batch); });
      if (chosen != variants.end()) addScans(*chosen, pipeline.target(), batch, estimate.scans);
    }
    return estimate;
  });
}

}  // namespace rnnc
