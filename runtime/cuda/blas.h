// A plan's matrix products, by cuBLAS.
#pragma once

#include <cstdint>
#include <mutex>

#include "runtime/cuda/gpu.h"
#include "support/abi/plan.h"

struct cublasContext;

namespace rnnc::cuda {

/// One handle serves all of a GPU's callers, as each call brings a workspace of its own. So the results are the same on
/// every run, a new stream needs no allocation, and a graph can be replayed on any stream. The GPU's context must be
/// current.
class Blas {
 public:
  /// Loads cuBLAS. See oneFor: each of a plan's streams has its own.
  explicit Blas(const Gpu& gpu);

  /// The sizes that the manual recommends.
  static int64_t workspaceBytes(const GpuFacts& gpu) { return gpu.arch >= 90 ? 32 << 20 : 4 << 20; }

  /// Queues `step` with these addresses.
  void gemm(Stream stream, void* workspace, const plan::Gemm& step, int64_t rows, int64_t input, int64_t weights,
            int64_t result);

 private:
  /// The stream and the workspace are part of the handle.
  std::mutex mutex_;
  cublasContext* handle_ = nullptr;
  int64_t workspaceBytes_;
};

}  // namespace rnnc::cuda
