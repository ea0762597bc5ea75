#include "driver/estimate.h"

#include "driver/memory_guard.h"
#include "driver/spills.h"
#include "passes/schedule/gpu/cost_model.h"

using namespace mlir;

namespace rnnc {
namespace {

using namespace kernel;
using Json = nlohmann::ordered_json;

// A call picks its form by T alone, so chunks must gain on a GPU that is nearly idle, and on one that is full.
constexpr std::array<int64_t, 2> kBatchesForChunks = {1, 64};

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

/// Of the variants that such a call runs, forward and backward.
Json scansOf(Pipeline& pipeline, int64_t batch) {
  const SmallVector<ProgramOp> variants = allIn<ProgramOp>(pipeline.module());
  Json scans = Json::array();
  for (const bool backward : {false, true}) {
    const auto* chosen = llvm::find_if(
        variants, [&](ProgramOp variant) { return variant.getBackward() == backward && suitsBatch(variant, batch); });
    if (chosen != variants.end()) addScans(*chosen, pipeline.target(), batch, scans);
  }
  return scans;
}

double microsecondsOf(const Json& scans) {
  double total = 0;
  for (const Json& scan : scans) total += scan["microseconds"].get<double>();
  return total;
}

}  // namespace

bool chunksGainOnGpu(const Source& source, const CompileOptions& options, const GpuTarget& target, int64_t length) {
  CompileOptions chunked = options;
  chunked.chunk = length;
  Pipeline bySteps(source, options, target, Part::Both),
      byChunks(source, chunked, GpuTarget{target.limits}, Part::Both);
  bySteps.schedule();
  byChunks.schedule();
  return llvm::all_of(kBatchesForChunks, [&](int64_t batch) {
    const Json scans = scansOf(byChunks, batch);
    // Chunks whose work lies outside their scan would be costed without it.
    const auto isOnChip = [](const Json& scan) { return scan["schedule"] == "chunk"; };
    return llvm::any_of(scans, isOnChip) && microsecondsOf(scans) < microsecondsOf(scansOf(bySteps, batch));
  });
}

Json estimateOnGpu(const Source& source, int64_t batch, const CompileOptions& options) {
  const GpuLimits limits = limitsOf(options);
  return withMemoryGuard([&] {
    Pipeline pipeline(source, options, settleSpills(source, options, limits).target, Part::Both);
    pipeline.schedule();
    std::map<std::string, double> nanoseconds;
    for (const auto& [name, value] : llvm::zip(schedule::kCostNames, schedule::kCostNanoseconds)) {
      nanoseconds.emplace(name, value);
    }
    return Json{{"scans", scansOf(pipeline, batch)},
                {"nanoseconds", nanoseconds},
                {"fma_slowdown", schedule::fmaSlowdown(pipeline.target())},
                {"mma_slowdown", schedule::mmaSlowdown(pipeline.target())}};
  });
}

}  // namespace rnnc
