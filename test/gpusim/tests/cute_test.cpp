// CuTe says which lane holds which element, so these tests share no reading of the manual with the simulator.

#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>

#include "test/gpusim/tests/harness.h"

namespace gpusim::test {
namespace {

constexpr const char* kSource = R"(
#include <cute/tensor.hpp>
using namespace cute;

// C += A B', for M = 16, N = 8 and K = 32, by one warp. Each matrix is the corner of 32 x 32 row-major floats.
template <class Op>
__device__ void multiply(float* c, const float* a, const float* b) {
  using Atom = MMA_Atom<Op>;
  using Rows = Stride<_32, _1>;
  const auto mma = make_tiled_mma(Atom{});
  const auto mine = mma.get_slice(threadIdx.x);
  auto partA = mine.partition_A(make_tensor(a, Layout<Shape<_16, _32>, Rows>{}));
  auto partB = mine.partition_B(make_tensor(b, Layout<Shape<_8, _32>, Rows>{}));
  auto partC = mine.partition_C(make_tensor(c, Layout<Shape<_16, _8>, Rows>{}));
  auto fragA = make_tensor<typename Atom::ValTypeA>(shape(partA));
  auto fragB = make_tensor<typename Atom::ValTypeB>(shape(partB));
  auto fragC = make_tensor<typename Atom::ValTypeC>(shape(partC));
  const auto fill = [](auto& to, const auto& from) {
    using T = typename remove_cvref_t<decltype(to)>::value_type;
    CUTE_UNROLL
    for (int i = 0; i < size(to); ++i) {
      if constexpr (is_same_v<T, tfloat32_t>) to(i) = T::bitcast(__float_as_uint(from(i))); else to(i) = T(from(i));
    }
  };
  fill(fragA, partA);
  fill(fragB, partB);
  fill(fragC, partC);
  gemm(mma, fragA, fragB, fragC);
  fill(partC, fragC);
}
#define MULTIPLY(Op) KERNEL k##Op(float* c, const float* a, const float* b) { multiply<Op>(c, a, b); }

// Each element is its own index. CuTe's layouts, which count bits, say which must end up where.
template <class Op, bool kLoads>
__device__ void move(int* actual, int* expected) {
  using Traits = Copy_Traits<Op>;
  using Rows = conditional_t<kLoads, typename Traits::SrcLayout, typename Traits::DstLayout>;
  using Registers = conditional_t<kLoads, typename Traits::DstLayout, typename Traits::SrcLayout>;
  constexpr int kCount = size<1>(Registers{}) / 16;
  __shared__ alignas(16) uint16_t shared[256];
  const int t = threadIdx.x;
  auto row = make_tensor(make_smem_ptr(shared + Rows{}(t, 0) / 16), _8{});
  auto fragment = make_tensor<uint16_t>(Int<kCount>{});
  if constexpr (kLoads) {
    for (int i = t; i < 256; i += 32) shared[i] = i;
    __syncwarp();
    copy_unpack(Traits{}, row, fragment);
  } else {
    for (int i = 0; i < kCount; ++i) fragment(i) = Registers{}(t, 16 * i) / 16;
    copy_unpack(Traits{}, fragment, row);
    __syncwarp();
  }
  for (int i = 0; i < kCount; ++i) {
    actual[t * kCount + i] = kLoads ? fragment(i) : shared[t * kCount + i];
    expected[t * kCount + i] = kLoads ? Registers{}(t, 16 * i) / 16 : t * kCount + i;
  }
}
#define LOAD(Op) KERNEL k##Op(int* actual, int* expected) { move<Op, true>(actual, expected); }
#define STORE(Op) KERNEL k##Op(int* actual, int* expected) { move<Op, false>(actual, expected); }
)";

struct Atom {
  const char* macro;
  std::string name;
  int sm;
  int depth = 0;
};

const std::vector<Atom> kAtoms{
    {"MULTIPLY", "SM75_16x8x8_F32F16F16F32_TN", 75, 8},
    {"MULTIPLY", "SM80_16x8x16_F32F16F16F32_TN", 80, 16},
    {"MULTIPLY", "SM80_16x8x16_F16F16F16F16_TN", 80, 16},
    {"MULTIPLY", "SM80_16x8x8_F32BF16BF16F32_TN", 80, 8},
    {"MULTIPLY", "SM80_16x8x16_F32BF16BF16F32_TN", 80, 16},
    {"MULTIPLY", "SM80_16x8x4_F32TF32TF32F32_TN", 80, 4},
    {"MULTIPLY", "SM80_16x8x8_F32TF32TF32F32_TN", 80, 8},
    {"MULTIPLY", "SM80_16x8x16_S32S8S8S32_TN", 80, 16},
    {"MULTIPLY", "SM80_16x8x32_S32S8S8S32_TN", 80, 32},
    {"LOAD", "SM75_U32x1_LDSM_N", 75},
    {"LOAD", "SM75_U32x2_LDSM_N", 75},
    {"LOAD", "SM75_U32x4_LDSM_N", 75},
    {"LOAD", "SM75_U16x2_LDSM_T", 75},
    {"LOAD", "SM75_U16x4_LDSM_T", 75},
    {"LOAD", "SM75_U16x8_LDSM_T", 75},
    {"STORE", "SM90_U32x2_STSM_N", 90},
    {"STORE", "SM90_U16x8_STSM_T", 90},
};

class Cute : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (!std::filesystem::exists(GPUSIM_CUTLASS_INCLUDE_DIR "/cute/tensor.hpp"))
      GTEST_SKIP() << "CuTe was not found: set RNNC_CUTLASS_INCLUDE_DIR";
    if (!std::filesystem::exists(GPUSIM_CCCL_INCLUDE_DIR "/cuda/std/utility")) GTEST_SKIP() << "CCCL was not found";
  }

  static Module atoms() {
    static const std::string kImage = [] {
      std::string source = kSource;
      for (const Atom& atom : kAtoms) {
        if (atom.sm <= deviceSm()) source += atom.macro + ("(" + atom.name + ")\n");
      }
      return compile(source, {"-I" GPUSIM_CUTLASS_INCLUDE_DIR, "-default-device"});
    }();
    return Module(kImage);
  }
};

TEST_F(Cute, MmaAtomsMultiply) {
  std::mt19937 random(1);
  const auto draw = [&](int) { return static_cast<float>(random() % 15) - 7; };  // exact in every type
  const std::vector<float> a = tabulate(1024, draw), b = tabulate(1024, draw), c = tabulate(1024, draw);
  const std::vector<float> expected = tabulate(1024, [&](int i) {
    float sum = c[i];
    if (i / 32 >= 16 || i % 32 >= 8) return sum;
    for (int k = 0; k < 32; ++k) sum += a[i / 32 * 32 + k] * b[i % 32 * 32 + k];
    return sum;
  });
  const Module module = atoms();
  for (const Atom& atom : kAtoms) {
    if (atom.depth == 0 || atom.sm > deviceSm()) continue;
    const Array<float> result(c);
    const nlohmann::json counts = countsOf([&] { module.launch("k" + atom.name, {}, result, Array(a), Array(b)); });
    EXPECT_EQ(result.read(), expected) << atom.name;
    EXPECT_EQ(counts["mma"], 32 / atom.depth) << atom.name;
  }
}

TEST_F(Cute, Tf32IgnoresTheLow13Bits) {
  if (deviceSm() < 80) GTEST_SKIP() << "it needs sm_80";
  const Array<float> operand(std::vector<float>(1024, 0x1.007ffep0F)), result(std::vector<float>(1024));
  atoms().launch("kSM80_16x8x8_F32TF32TF32F32_TN", {}, result, operand, operand);
  EXPECT_EQ(result.read()[0], 32 * 0x1.004p0F * 0x1.004p0F);
}

TEST_F(Cute, CopyAtomsPlaceEachElement) {
  const Module module = atoms();
  for (const Atom& atom : kAtoms) {
    if (atom.depth != 0 || atom.sm > deviceSm()) continue;
    const Array<int> actual(std::vector<int>(256)), expected(std::vector<int>(256));
    module.launch("k" + atom.name, {}, actual, expected);
    EXPECT_EQ(actual.read(), expected.read()) << atom.name;
    EXPECT_THAT(actual.read(), testing::Contains(63)) << atom.name;
  }
}

}  // namespace
}  // namespace gpusim::test
