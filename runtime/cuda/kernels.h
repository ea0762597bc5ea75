// The kernels of a model.cu on one GPU: whether a launch fits, and the launch itself.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "runtime/cuda/gpu.h"
#include "support/abi/plan.h"

namespace rnnc::cuda {

class Module {
 public:
  /// `image` is a cubin or PTX.
  Module(const Gpu& gpu, const std::string& image);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  /// The GPU's context must be current, as for the functions below.
  CUfunction function(const std::string& name) const;

 private:
  const Gpu& gpu_;
  CUmodule module_ = nullptr;
};

/// A kernel of the runtime itself, loaded at the first request. `name` is a literal.
CUfunction ownKernel(const Gpu& gpu, const char* name, std::string_view source);

/// Returns why a block cannot have this much shared memory, if it cannot.
std::optional<std::string> checkSharedMemory(const GpuFacts& gpu, int64_t bytes);

/// Opts `function` into what `step` needs. Returns why the GPU cannot run the step, if it cannot. Lowers
/// `multiprocessors` if a cooperative launch can have fewer blocks than that.
std::optional<std::string> prepareLaunch(const GpuFacts& gpu, CUfunction function, const plan::Launch& step,
                                         int& multiprocessors);

void launch(CUfunction function, const plan::Launch& step, int64_t blocks, std::span<void*> argumentAddresses,
            Stream stream);

}  // namespace rnnc::cuda
