#include "driver/gpu_limits.h"

#include "driver/choices.h"
#include "ir/kernel/kernel.h"
#include "runtime/programs.h"
#include "support/text.h"

namespace rnnc {
namespace {

constexpr int64_t kKiB = 1024;

// Shared memory is from the CUDA Programming Guide's table of capabilities. The SMs are those of a common GPU of each
// kind; on one with too few for a grid, a model.cu takes its next variant.
const std::array<GpuLimits, 12> kKnownGpus = {{{75, 64 * kKiB, 40},
                                               {80, 163 * kKiB, 108},
                                               {86, 99 * kKiB, 68},
                                               {87, 163 * kKiB, 16},
                                               {88, 99 * kKiB, 12},
                                               {89, 99 * kKiB, 128},
                                               {90, 227 * kKiB, 132},
                                               {100, 227 * kKiB, 148},
                                               {103, 227 * kKiB, 148},
                                               {110, 227 * kKiB, 20},
                                               {120, 99 * kKiB, 170},
                                               {121, 99 * kKiB, 48}}};

std::string nameOf(const GpuLimits& gpu) { return fmt::format("sm_{}", gpu.arch); }

}  // namespace

GpuLimits limitsOf(const CompileOptions& options) {
  if (options.arch.empty()) {
    const GpuStatus local = probeGpu();
    if (local.arch >= kKnownGpus.front().arch) {
      return {local.arch, local.sharedBytes, local.multiprocessors, countClusters(kernel::kLargestCluster)};
    }
  }
  const std::string name = options.arch.empty() ? fmt::format("sm_{}", kDefaultArch) : options.arch;
  const auto* known = llvm::find_if(kKnownGpus, [&](const GpuLimits& gpu) { return nameOf(gpu) == name; });
  if (known != kKnownGpus.end()) return *known;
  fail<UsageError>("{} is no GPU architecture that rnnc knows: it knows {}", quote(options.arch),
                   llvm::join(llvm::map_range(kKnownGpus, nameOf), ", "));
}

}  // namespace rnnc
