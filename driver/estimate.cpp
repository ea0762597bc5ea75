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

struct ScanEstimate {
  JobOp job;
  schedule::Duration step;
};

/// Of the variants that such a call runs, forward and backward.
SmallVector<ScanEstimate> scansOf(Pipeline& pipeline, int64_t batch) {
  const SmallVector<ProgramOp> variants = allIn<ProgramOp>(pipeline.module());
  SmallVector<ScanEstimate> scans;
  for (const bool backward : {false, true}) {
    const auto* chosen = llvm::find_if(
        variants, [&](ProgramOp variant) { return variant.getBackward() == backward && suitsBatch(variant, batch); });
    if (chosen == variants.end()) continue;
    for (JobOp job : ProgramOp(*chosen).getOps<JobOp>()) {
      if (!job.isScan() || job.getBeside()) continue;
      scans.push_back({job, schedule::StepCost::of(job.launch(), pipeline.target()).duration(batch)});
    }
  }
  return scans;
}

double microsecondsOf(ArrayRef<ScanEstimate> scans) {
  double total = 0;
  for (const ScanEstimate& scan : scans) total += scan.step.microseconds();
  return total;
}

Json jsonOf(JobOp job, const schedule::Duration& step) {
  std::map<std::string, double> terms;
  for (const auto& [name, count] : llvm::zip(schedule::kCostNames, step.counts)) {
    if (count != 0) terms.emplace(name, count);
  }
  return {{"label", job.getLabel().str()},
          {"backward", job->getParentOfType<ProgramOp>().getBackward()},
          {"schedule", stringifySchedule(job.getSchedule()).str()},
          {"microseconds", step.microseconds()},
          {"terms", terms}};
}

}  // namespace

std::vector<double> timesToBeat(Pipeline& bySteps) {
  std::vector<double> times;
  if (!bySteps.chunkChoice()) return times;
  times.reserve(kBatchesForChunks.size());
  for (const int64_t batch : kBatchesForChunks) times.push_back(microsecondsOf(scansOf(bySteps, batch)));
  return times;
}

bool chunksGainOnGpu(const Source& source, const CompileOptions& options, const SettledModel& bySteps) {
  if (!bySteps.chunks) return false;
  CompileOptions chunked = options;
  chunked.chunk = bySteps.chunks->length;
  Pipeline byChunks(source, chunked, GpuTarget{bySteps.target.limits}, Part::Both);
  byChunks.schedule();
  // Chunks whose work lies outside their scan would be costed without it.
  const auto isOnChip = [](const ScanEstimate& scan) { return JobOp(scan.job).getSchedule() == Schedule::Chunk; };
  return llvm::all_of_zip(kBatchesForChunks, bySteps.timesToBeat, [&](int64_t batch, double toBeat) {
    const SmallVector<ScanEstimate> scans = scansOf(byChunks, batch);
    return llvm::any_of(scans, isOnChip) && microsecondsOf(scans) < toBeat;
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
    Json scans = Json::array();
    for (const auto& [job, step] : scansOf(pipeline, batch)) scans.push_back(jsonOf(job, step));
    return Json{{"scans", scans},
                {"nanoseconds", nanoseconds},
                {"fma_slowdown", schedule::fmaSlowdown(pipeline.target())},
                {"mma_slowdown", schedule::mmaSlowdown(pipeline.target())}};
  });
}

}  // namespace rnnc
