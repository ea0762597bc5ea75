#include "runtime/cuda/blas.h"

#include <cublas_v2.h>

#include <algorithm>

#include "support/text.h"

namespace rnnc::cuda {
namespace {

// The header overloads these two, so their types must be spelt out. The casts check them against it.
using GemmEx = decltype(static_cast<cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                                       int, const void*, const void*, cudaDataType, int, const void*,
                                                       cudaDataType, int, const void*, void*, cudaDataType, int,
                                                       cublasComputeType_t, cublasGemmAlgo_t)>(&cublasGemmEx));
using GemmBatchedEx =
    decltype(static_cast<cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                            const void*, const void*, cudaDataType, int, long long, const void*,
                                            cudaDataType, int, long long, const void*, void*, cudaDataType, int,
                                            long long, int, cublasComputeType_t, cublasGemmAlgo_t)>(
        &cublasGemmStridedBatchedEx));

class Cublas : Library {
 public:
  Cublas() : Library(openToolkitLibrary("libcublas", "cuBLAS"), "cuBLAS") {}

  void check(cublasStatus_t status, std::string_view action) const {
    if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLAS cannot {}: {}", action, cublasGetStatusString(status));
  }

  RNNC_FUNCTION(cublasGetStatusString);
  RNNC_FUNCTION(cublasCreate);
  RNNC_FUNCTION(cublasSetStream);
  RNNC_FUNCTION(cublasSetWorkspace);
  const GemmEx gemm = find<GemmEx>("cublasGemmEx");
  const GemmBatchedEx gemmBatched = find<GemmBatchedEx>("cublasGemmStridedBatchedEx");
};

const Cublas& cublas() {
  static const Cublas loaded;
  return loaded;
}

struct Types {
  cudaDataType operands;
  int64_t operandBytes;
  cublasComputeType_t compute;
};

Types typesFor(Precision precision) {
  switch (precision) {
    case Precision::Tf32: return {CUDA_R_32F, 4, CUBLAS_COMPUTE_32F_FAST_TF32};
    case Precision::Bf16: return {CUDA_R_16BF, 2, CUBLAS_COMPUTE_32F};
    case Precision::F16: return {CUDA_R_16F, 2, CUBLAS_COMPUTE_32F};
    case Precision::Int8:  // The plan's reader refuses it.
    case Precision::F32: break;
  }
  // Pedantic, so that no setting in the environment can swap in TF32 or an emulation.
  return {CUDA_R_32F, 4, CUBLAS_COMPUTE_32F_PEDANTIC};
}

}  // namespace

Blas::Blas(const Gpu& gpu) : workspaceBytes_(workspaceBytes(gpu.facts())) {
  cublas().check(cublas().cublasCreate(&handle_), "start");
}

void Blas::gemm(Stream stream, void* workspace, const plan::Gemm& step, int64_t rows, int64_t input, int64_t weights,
                int64_t result) {
  constexpr int64_t kMostRows = 1 << 20;  // Well inside what 32-bit counts and a grid can hold.
  constexpr float kOne = 1, kZero = 0;
  const Types types = typesFor(step.precision);
  const std::lock_guard lock(mutex_);
  // Setting the stream resets the workspace, so it comes first.
  cublas().check(cublas().cublasSetStream(handle_, toCuda(stream)), "use the stream");
  cublas().check(cublas().cublasSetWorkspace(handle_, workspace, workspaceBytes_), "use its workspace");

  // cuBLAS is column-major, so it sees each matrix transposed: result' = (weights')' * input', or for an outer product
  // result' += weights' * (input')'.
  const cublasOperation_t onA = step.outer ? CUBLAS_OP_N : CUBLAS_OP_T, onB = step.outer ? CUBLAS_OP_T : CUBLAS_OP_N;
  const float* beta = step.outer ? &kOne : &kZero;
  for (int64_t row = 0; row < rows; row += kMostRows) {
    const int64_t some = std::min(kMostRows, rows - row);
    const int m = step.outer ? step.depth : step.units, n = step.outer ? step.units : some;
    const int k = step.outer ? some : step.depth;
    const int64_t weightsRow = step.outer ? row : 0, resultRow = step.outer ? 0 : row;
    const auto* a = reinterpret_cast<const void*>(weights + weightsRow * step.weights.pitch * types.operandBytes);
    const auto* b = reinterpret_cast<const void*>(input + row * step.input.pitch * types.operandBytes);
    auto* c = reinterpret_cast<float*>(result) + resultRow * step.result.pitch;
    const cublasStatus_t status =
        step.count == 1 ? cublas().gemm(handle_, onA, onB, m, n, k, &kOne, a, types.operands, step.weights.pitch, b,
                                        types.operands, step.input.pitch, beta, c, CUDA_R_32F, step.result.pitch,
                                        types.compute, CUBLAS_GEMM_DEFAULT)
                        : cublas().gemmBatched(handle_, onA, onB, m, n, k, &kOne, a, types.operands, step.weights.pitch,
                                               step.weights.stride, b, types.operands, step.input.pitch,
                                               step.input.stride, beta, c, CUDA_R_32F, step.result.pitch,
                                               step.result.stride, step.count, types.compute, CUBLAS_GEMM_DEFAULT);
    cublas().check(status, "multiply");
  }
}

}  // namespace rnnc::cuda
