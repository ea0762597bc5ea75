#include <cublas_v2.h>

#include <random>
#include <tuple>

#include "test/gpusim/tests/harness.h"

namespace gpusim::test {
namespace {

using testing::HasSubstr;

constexpr float kOne = 1;
constexpr float kZero = 0;

class Cublas : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    ASSERT_EQ(cublasCreate(&handle_), CUBLAS_STATUS_SUCCESS);
  }

  void TearDown() override {
    EXPECT_EQ(cublasDestroy(handle_), CUBLAS_STATUS_SUCCESS);
    GpuTest::TearDown();
  }

  /// Small whole numbers make every sum exact, in every type.
  template <class T>
  void expectPlainLoops(cudaDataType type, cublasOperation_t opA, cublasOperation_t opB) {
    constexpr int kM = 70, kN = 9, kK = 33, kLd = 75, kStride = kLd * kLd, kBatches = 2;
    std::mt19937 random(1);
    const auto draw = [&](int) { return static_cast<float>(random() % 15) - 7; };
    const std::vector<float> a = tabulate(kStride * kBatches, draw), b = tabulate(kStride, draw);
    std::vector<float> c = tabulate(kStride * kBatches, draw);
    const Array<T> left(std::vector<T>(a.begin(), a.end())), right(std::vector<T>(b.begin(), b.end()));
    const Array<float> result(c);
    const float alpha = 2, beta = -3;
    ASSERT_EQ(cublasGemmStridedBatchedEx(handle_, opA, opB, kM, kN, kK, &alpha, left.pointer(), type, kLd, kStride,
                                         right.pointer(), type, kLd, 0, &beta, result.pointer(), CUDA_R_32F, kLd,
                                         kStride, kBatches, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
              CUBLAS_STATUS_SUCCESS);

    const auto at = [](cublasOperation_t op, int row, int column) {
      return op == CUBLAS_OP_N ? row + column * kLd : column + row * kLd;
    };
    for (int first = 0; first < kStride * kBatches; first += kStride) {
      for (int m = 0; m < kM; ++m) {
        for (int n = 0; n < kN; ++n) {
          float sum = 0;
          for (int k = 0; k < kK; ++k) sum += a[first + at(opA, m, k)] * b[at(opB, k, n)];
          c[first + m + n * kLd] = alpha * sum + beta * c[first + m + n * kLd];
        }
      }
    }
    EXPECT_EQ(result.read(), c);
  }

  /// 2 x 2 x 2, without transposes.
  cublasStatus_t multiply(const void* a, const void* b, void* c, std::array<int, 3> ld = {2, 2, 2},
                          const float* beta = &kZero, cudaDataType typeB = CUDA_R_32F,
                          cublasComputeType_t compute = CUBLAS_COMPUTE_32F) {
    return cublasGemmEx(handle_, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &kOne, a, CUDA_R_32F, ld[0], b, typeB, ld[1], beta,
                        c, CUDA_R_32F, ld[2], compute, CUBLAS_GEMM_DEFAULT);
  }

  static float* ones() { return Array<float>(std::vector<float>(4, 1)).pointer(); }
  static float* fresh() { return Array<float>(4).pointer(); }

  cublasHandle_t handle_ = nullptr;
};

TEST_F(Cublas, AgreesWithPlainLoops) {
  for (const cublasOperation_t opA : {CUBLAS_OP_N, CUBLAS_OP_T}) {
    for (const cublasOperation_t opB : {CUBLAS_OP_N, CUBLAS_OP_T}) {
      expectPlainLoops<float>(CUDA_R_32F, opA, opB);
      expectPlainLoops<__half>(CUDA_R_16F, opA, opB);
      expectPlainLoops<__nv_bfloat16>(CUDA_R_16BF, opA, opB);
    }
  }
}

TEST_F(Cublas, FastComputeTypesRoundTheOperands) {
  if (deviceSm() < 80) GTEST_SKIP() << "it needs sm_80";
  const float value = 1 + 0x1p-9F + 0x1p-20F;
  const Array<float> a(std::vector<float>{value, 0x1p20F, 0, 0}), identity(std::vector<float>{1, 0, 0, 1}), c(4);
  for (const auto& [compute, first, second] : {std::tuple{CUBLAS_COMPUTE_32F_PEDANTIC, value, 0x1p20F},
                                               {CUBLAS_COMPUTE_32F_FAST_TF32, 1 + 0x1p-9F, 0x1p20F},
                                               {CUBLAS_COMPUTE_32F_FAST_16F, 1 + 0x1p-9F, INFINITY},
                                               {CUBLAS_COMPUTE_32F_FAST_16BF, 1, 0x1p20F}}) {
    multiply(a.pointer(), identity.pointer(), c.pointer(), {2, 2, 2}, &kZero, CUDA_R_32F, compute);
    EXPECT_EQ(c.read()[0], first);
    EXPECT_EQ(c.read()[1], second);
  }
  cublasSetMathMode(handle_, CUBLAS_TF32_TENSOR_OP_MATH);
  cublasSgemm(handle_, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &kOne, a.pointer(), 2, identity.pointer(), 2, &kZero,
              c.pointer(), 2);
  EXPECT_EQ(c.read()[0], 1 + 0x1p-9F);
}

TEST_F(Cublas, BetaOfZeroDoesNotReadC) {
  const Array<float> c(std::vector<float>(4, NAN));
  multiply(ones(), ones(), c.pointer());
  EXPECT_EQ(c.read(), std::vector<float>(4, 2));
  EXPECT_EQ(faultsOf([&] { multiply(ones(), ones(), fresh()); }), "");
  EXPECT_THAT(faultsOf([&] { multiply(ones(), ones(), fresh(), {2, 2, 2}, &kOne); }),
              HasSubstr("matrix C reads memory that was never"));
}

TEST_F(Cublas, RunsOnItsStreamWithScalarsOnTheDevice) {
  const Array<float> scalars(std::vector<float>{3, 1}), c(std::vector<float>(4, 10));
  const float* operand = ones();
  CUstream stream = nullptr;
  check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  check(cuCtxSynchronize());
  cublasSetStream(handle_, stream);
  cublasSetPointerMode(handle_, CUBLAS_POINTER_MODE_DEVICE);
  cublasSgemm(handle_, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, scalars.pointer(), operand, 2, operand, 2,
              scalars.pointer() + 1, c.pointer(), 2);
  EXPECT_EQ(c.read()[0], 10);
  check(cuStreamSynchronize(stream));
  EXPECT_EQ(c.read()[0], 16);
}

TEST_F(Cublas, PlantedFaults) {
  EXPECT_THAT(faultsOf([&] { EXPECT_EQ(multiply(ones(), ones(), fresh(), {1, 2, 2}), CUBLAS_STATUS_INVALID_VALUE); }),
              HasSubstr("cublasGemmEx: lda is 1, but matrix A is stored with 2 rows"));
  EXPECT_THAT(faultsOf([&] { multiply(ones(), ones(), fresh(), {2, 1, 2}); }), HasSubstr("ldb is 1"));
  EXPECT_THAT(faultsOf([&] { multiply(ones(), ones(), fresh(), {2, 2, 1}); }), HasSubstr("ldc is 1"));
  EXPECT_THAT(faultsOf([&] { multiply(ones(), ones(), fresh(), {2, 2, 3}); }), HasSubstr("matrix C is out of bounds"));
  EXPECT_THAT(faultsOf([&] { multiply(ones(), fresh(), fresh()); }),
              HasSubstr("matrix B reads memory that was never written"));
  EXPECT_THAT(faultsOf([&] { multiply(&kOne, ones(), fresh()); }), HasSubstr("which is not device memory"));
  EXPECT_THAT(faultsOf([&] { multiply(reinterpret_cast<char*>(ones()) + 2, ones(), fresh()); }),
              HasSubstr("is misaligned for its type"));
  EXPECT_THAT(faultsOf([&] { multiply(ones(), ones(), fresh(), {2, 2, 2}, &kZero, CUDA_R_16F); }),
              HasSubstr("not a supported combination"));
  EXPECT_THAT(faultsOf([&] { multiply(ones(), ones(), fresh(), {2, 2, 2}, ones()); }),
              HasSubstr("beta is not a host pointer"));
  EXPECT_THAT(faultsOf([&] { cublasSetWorkspace(handle_, fresh() + 1, 4); }), HasSubstr("the workspace is misaligned"));
  EXPECT_THAT(faultsOf([&] { cublasSscal(handle_, 1, &kOne, ones(), 1); }), HasSubstr("unknown call: cublasSscal_v2"));
  EXPECT_THAT(faultsOf([&] {
                float* both = ones();
                multiply(both, ones(), both);
              }),
              HasSubstr("matrix C overlaps an operand"));
}

}  // namespace
}  // namespace gpusim::test
