#include "driver/spills.h"

#include "driver/estimate.h"
#include "runtime/programs.h"

using namespace mlir;

namespace rnnc {
namespace {

// The last leaves a thread nothing, so a scan that still spills becomes stepwise unless its schedule is forced.
constexpr std::array<int64_t, 4> kReserves = {16, 40, 96, 256};

/// ptxas logs "Function properties for NAME", and on the next line "..., 0 bytes spill stores, ...".
bool spills(StringRef log, StringRef kernel) {
  const StringRef properties = log.split(("Function properties for " + kernel + "\n").str()).second.split('\n').first;
  return properties.contains("spill stores") && !properties.contains(" 0 bytes spill stores");
}

std::set<int64_t> scansThatSpill(ModuleOp module, const std::string& cuda, int arch) {
  const auto persistent = llvm::filter_to_vector(
      module.getOps<func::FuncOp>(), [](func::FuncOp function) { return function->hasAttr(kernel::kScanAttribute); });
  if (persistent.empty() || !hasNvrtc(arch)) return {};
  std::string log;
  compileCuda(cuda, arch, CudaOutput::Cubin, &log);
  std::set<int64_t> scans;
  for (func::FuncOp function : persistent) {
    if (!spills(log, function.getSymName())) continue;
    for (auto number : function->getAttrOfType<ArrayAttr>(kernel::kScanAttribute).getAsRange<IntegerAttr>()) {
      scans.insert(number.getInt());
    }
  }
  return scans;
}

}  // namespace

SettledModel settleSpills(const Source& source, const CompileOptions& options, const GpuLimits& limits, Part part) {
  GpuTarget target{limits};
  while (true) {
    Pipeline pipeline(source, options, target, part);
    pipeline.schedule();
    std::vector<double> times = timesToBeat(pipeline);
    pipeline.lower();
    std::string cuda = pipeline.cuda();
    bool raised = false;
    for (const int64_t scan : scansThatSpill(pipeline.module(), cuda, limits.arch)) {
      if (scan >= std::ssize(target.reserves)) target.reserves.resize(scan + 1);
      int64_t& reserve = target.reserves[scan];
      if (reserve == kReserves.back()) continue;
      // Any reserve brings packed weights back, and that alone may do.
      reserve = options.gpuUnpacked && reserve == 0 ? 1 : *llvm::upper_bound(kReserves, reserve);
      raised = true;
    }
    if (!raised) return {target, std::move(cuda), pipeline.chunkChoice(), std::move(times)};
  }
}

}  // namespace rnnc
