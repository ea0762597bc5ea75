// A plan's matrix products, by cuBLAS.
#pragma once

#include <cstdint>

#include "runtime/cuda/gpu.h"
#include "runtime/plan.h"

namespace rnnc::cuda {

/// Queues `step` with these addresses. The GPU's context must be current. The first call loads cuBLAS.
void gemm(const Gpu& gpu, Stream stream, const plan::Gemm& step, int64_t rows, int64_t input, int64_t weights,
          int64_t result);

}  // namespace rnnc::cuda
