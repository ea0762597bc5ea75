// What the compiler asks of the runtime.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "rnnc/program.h"
#include "support/abi/plan.h"

namespace rnnc {

/// `modelCu` is source with an embedded plan. A `schedule` forces the variants of that name, or is an error.
Program makeCudaProgram(const std::string& modelCu, const std::string& schedule = {});

struct GpuFacts {
  int device = 0;
  std::string name;
  /// 90 for sm_90; 0 if no device was found.
  int arch = 0;
  /// The most shared memory that a block can opt into.
  int sharedBytes = 0;
  /// Under MIG or a limit set for MPS, the driver counts only this process's share.
  int multiprocessors = 0;
  bool hasClusters = false, hasCooperativeLaunches = false;
};

struct GpuStatus : GpuFacts {
  /// Whether there is a driver, a device that is new enough, and an NVRTC that suits both.
  bool usable = false;
  std::string whyNot = {};
};

GpuStatus probeGpu();

/// Freeing GPU memory waits for the GPU, which CUDA forbids while any stream is being captured. That is no use where a
/// garbage collector picks the moment. After this call, what is destroyed is held until an allocation finds much of it.
void holdGpuMemory();
void freeHeldGpuMemory();

/// For each size from 1 to `mostBlocks`: how many such clusters the calling thread's GPU holds at once, with a block on
/// each SM. Empty if it has no clusters or cannot be used. Unlike probeGpu, this opens the GPU's context.
std::vector<int64_t> countClusters(int mostBlocks);

enum class CudaOutput { Ptx, Cubin };

/// Whether there is an NVRTC that can compile for `arch`.
bool hasNvrtc(int arch) noexcept;

/// Compiles with NVRTC; needs no driver. `ptxasLog` receives the registers and spills of a cubin's kernels. The result
/// and its log are cached, so makeCudaProgram does not compile the same source again.
std::string compileCuda(std::string_view source, int arch, CudaOutput output, std::string* ptxasLog = nullptr);

int64_t scratchBytes(const plan::Variant& variant, int64_t steps, int64_t batch);

/// The number of CPUs that this process's affinity and CPU quota allow.
int defaultThreads();

}  // namespace rnnc
