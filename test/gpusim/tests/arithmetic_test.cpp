// Expressions on the device against the same on the host, over edge cases and seeded random bits.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <fmt/core.h>

#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>
#include <random>

#include "test/gpusim/tests/harness.h"

namespace gpusim::test {
namespace {

using Arithmetic = GpuTest;

constexpr int kCount = 4096;

template <class T>
struct Case {
  std::string device;  // an expression in a, b and c
  std::function<T(T, T, T)> host;
  double relativeError = 0;
  double absoluteError = 0;
};

// The device's text and the host's code are the same, or given one after the other.
#define AS(text, ...) \
  {text, []([[maybe_unused]] T a, [[maybe_unused]] T b, [[maybe_unused]] T c) -> T { return __VA_ARGS__; }}
#define SAME(...) AS(#__VA_ARGS__, __VA_ARGS__)

template <class T>
Case<T> within(double relative, double absolute, const Case<T>& exact) {
  return {exact.device, exact.host, relative, absolute};
}

template <class T>
std::vector<T> edgeCases() {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_integral_v<T>) {
    return {0, 1, 2, 31, 32, 33, 255, T(-1), T(-2), T(-128), Limits::min(), Limits::max()};
  } else {
    return {0, -T(0), 1, -1, 2.5, 65520, Limits::denorm_min(), Limits::min(), Limits::max(), INFINITY, -INFINITY, NAN};
  }
}

/// Every triple of edge cases, and then random values of all sizes.
template <class T>
std::vector<T> inputs(int position) {
  const std::vector<T> edges = edgeCases<T>();
  const int size = edges.size();
  std::mt19937_64 random(position);
  return tabulate(kCount, [&](int i) -> T {
    if (i < size * size * size) return edges[(position == 0 ? i : position == 1 ? i / size : i / size / size) % size];
    const auto bits = static_cast<int64_t>(random());
    if constexpr (std::is_integral_v<T>) {
      return bits >> (i % 2 ? 0 : random() % 64);
    } else {
      return std::ldexp(static_cast<T>(bits), static_cast<int>(i % 4 ? random() % 8 - 3 : random() % 100 - 50) - 63);
    }
  });
}

template <class T>
bool agrees(T actual, T expected, const Case<T>& test) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(expected)) return std::isnan(actual);
    if (test.relativeError + test.absoluteError == 0)
      return actual == expected && std::signbit(actual) == std::signbit(expected);
    if (std::isfinite(expected))
      return std::abs(actual - expected) <= test.absoluteError + test.relativeError * std::abs(expected);
  }
  return actual == expected;
}

constexpr const char* kPrelude = R"(
using uint8_t = unsigned char; using int8_t = signed char; using uint16_t = unsigned short; using int16_t = short;
using uint32_t = unsigned; using int32_t = int; using uint64_t = unsigned long long; using int64_t = long long;
#define PTX(text) [&] { unsigned d; asm(text : "=r"(d) : "r"(a), "r"(b), "r"(c)); return d; }()
#define PTXF(text) [&] { float d; asm(text : "=f"(d) : "f"(a), "f"(b), "f"(c)); return d; }()
)";

template <class T>
void expectAgreement(const std::string& type, const std::vector<Case<T>>& cases, const std::string& includes = "") {
  std::string source = includes + kPrelude + "using T = " + type + ";\n";
  for (size_t i = 0; i < cases.size(); ++i) {
    source += fmt::format(
        "KERNEL k{0}({1}* out, const {1}* x, const {1}* y, const {1}* z) {{\n"
        "  const int i = blockIdx.x * blockDim.x + threadIdx.x; const {1} a = x[i], b = y[i], c = z[i];\n"
        "  out[i] = {2}; }}\n",
        i, type, cases[i].device);
  }
  const Module module(compile(source, {"--fmad=false"}));
  const std::vector<T> a = inputs<T>(0), b = inputs<T>(1), c = inputs<T>(2);
  const Array<T> x(a), y(b), z(c), out(kCount);
  for (size_t index = 0; index < cases.size(); ++index) {
    module.launch(fmt::format("k{}", index), {kCount / 128, 128}, out, x, y, z);
    const std::vector<T> actual = out.read();
    for (int i = 0; i < kCount; ++i) {
      const T expected = cases[index].host(a[i], b[i], c[i]);
      if (agrees(actual[i], expected, cases[index])) continue;
      ADD_FAILURE() << fmt::format("{} of {}, {}, {} is {}, not {}", cases[index].device, a[i], b[i], c[i], actual[i],
                                   expected);
      break;
    }
  }
}

template <class T>
std::vector<Case<T>> commonIntegerCases() {
  return {
      SAME(a + b - c),
      SAME(a * b + c),
      SAME(b > 0 ? a / b : a),
      SAME(b > 0 ? a % b : a),
      SAME(b < 2 && b != 0 && b + 1 != 0 ? a / b + a % b : 0),
      SAME(a / 7 + b % 1000),
      SAME((a & b) | (~a ^ c)),
      SAME(a << (b & 15)),
      SAME(a >> (b & 15)),
      SAME(a < b ? a : b),
      SAME(a >= b && b != c ? 3 : a <= c || a > 9),
      SAME((int8_t)a + (uint8_t)b + (int16_t)c + (uint16_t)a),
      SAME((int64_t)(int32_t)a * (int32_t)b >> 20),
      SAME(((uint64_t)(uint32_t)a * (uint32_t)b + c) >> 9),
      SAME((T)((float)a / 4)),
      SAME((T)((double)a / 4)),
  };
}

TEST_F(Arithmetic, IntegersOfEveryWidth) {
  expectAgreement("int16_t", commonIntegerCases<int16_t>());
  expectAgreement("uint8_t", commonIntegerCases<uint8_t>());
  expectAgreement("int32_t", commonIntegerCases<int32_t>());
  expectAgreement("uint32_t", commonIntegerCases<uint32_t>());
  expectAgreement("int64_t", commonIntegerCases<int64_t>());
  expectAgreement("uint64_t", commonIntegerCases<uint64_t>());
}

/// Builds a word from `bit(i)`.
template <class F>
uint32_t bitByBit(F bit) {
  uint32_t word = 0;
  for (uint32_t i = 0; i < 32; ++i) word |= static_cast<uint32_t>(bit(i) & 1) << i;
  return word;
}

uint32_t extractSigned(uint32_t a, uint32_t position, uint32_t length) {
  const uint32_t sign = length == 0 ? 0 : a >> std::min(position + length - 1, 31U);
  return bitByBit([&](uint32_t i) { return i < length && position + i <= 31 ? a >> (position + i) : sign; });
}

uint32_t permute(uint64_t bytes, uint32_t selectors) {
  return bitByBit([&](uint32_t i) {
    const uint32_t selector = selectors >> i / 8 * 4;
    return bytes >> (8 * (selector & 7) + (selector & 8 ? 7 : i % 8));
  });
}

TEST_F(Arithmetic, BitInstructions) {
  using T = uint32_t;
  expectAgreement<T>(
      "uint32_t", {
                      AS("__popc(a) + 64 * __clz(b) + 4096 * __ffs(c)",
                         std::popcount(a) + 64 * std::countl_zero(b) + 4096 * (c ? std::countr_zero(c) + 1 : 0)),
                      AS("__brev(a)", bitByBit([&](T i) { return a >> (31 - i); })),
                      AS("__umulhi(a, b)", uint64_t{a} * b >> 32),
                      AS("__mulhi(a, b)", int64_t{int32_t(a)} * int32_t(b) >> 32),
                      AS("__umul24(a, b)", (a & 0xffffff) * (b & 0xffffff)),
                      AS("__usad(a, b, c)", std::max(a, b) - std::min(a, b) + c),
                      AS("abs(int(a | 1))", std::abs(int32_t(a | 1))),
                      AS("__funnelshift_l(a, b, c)", (uint64_t{b} << 32 | a) << (c & 31) >> 32),
                      AS("__funnelshift_rc(a, b, c)", (uint64_t{b} << 32 | a) >> std::min(c, 32U)),
                      AS("__dp4a(int(a), int(b), int(c))", c + int8_t(a) * int8_t(b) + int8_t(a >> 8) * int8_t(b >> 8) +
                                                               int8_t(a >> 16) * int8_t(b >> 16) +
                                                               int8_t(a >> 24) * int8_t(b >> 24)),
                      AS("__dp2a_lo(a, b, c)", c + uint16_t(a) * uint8_t(b) + (a >> 16) * uint8_t(b >> 8)),
                      AS("__dp2a_hi(int(a), int(b), int(c))",
                         c + int16_t(a) * int8_t(b >> 16) + int16_t(a >> 16) * int8_t(b >> 24)),
                      AS(R"(PTX("shl.b32 %0, %1, %2;"))", b > 31 ? 0 : a << b),
                      AS(R"(PTX("shr.s32 %0, %1, %2;"))", int32_t(a) >> std::min(b, 31U)),
                      AS(R"(PTX("lop3.b32 %0, %1, %2, %3, 0x6a;"))", (a & b) ^ c),
                      AS(R"(PTX("prmt.b32 %0, %1, %2, %3;"))", permute(uint64_t{b} << 32 | a, c)),
                      AS(R"(PTX("bfe.s32 %0, %1, %2, %3;"))", extractSigned(a, b & 255, c & 255)),
                      AS(R"(PTX("bfe.u32 %0, %1, %2, %3;"))",
                         bitByBit([&](T i) { return i < (c & 255) && (b & 255) + i < 32 ? a >> ((b & 255) + i) : 0; })),
                      AS(R"(PTX("bfi.b32 %0, %1, %2, %3, 9;"))",
                         bitByBit([&](T i) { return i - (c & 255) < 9 ? a >> (i - (c & 255)) : b >> i; })),
                      AS(R"(PTX("bfind.s32 %0, %1;"))", 31 - std::countl_zero(int32_t(a) < 0 ? ~a : a)),
                      AS(R"(PTX("add.sat.s32 %0, %1, %2;"))",
                         std::clamp<int64_t>(int64_t{int32_t(a)} + int32_t(b), INT32_MIN, INT32_MAX)),
                      AS(R"(PTX("cvt.sat.s8.s32 %0, %1;"))", std::clamp(int32_t(a), -128, 127)),
                      AS(R"(PTX("{ .reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {h, l}; }"))", std::rotl(a, 16)),
                      AS(R"(PTX("{ .reg .pred p, q; setp.lt.u32 p|q, %1, %2; mov.b32 %0, 7; @!q mov.b32 %0, %3; }"))",
                         a < b ? c : 7),
                      AS(R"(PTX("{ .reg .b32 t; sub.cc.u32 t, %1, %2; subc.u32 %0, %3, 0; }"))", c - (a < b)),
                      AS(R"(PTX("{ .reg .b32 t; mad.lo.cc.u32 t, %1, %2, %3; madc.hi.u32 %0, %1, %2, 0; }"))",
                         (uint64_t{a} * b + c) >> 32),
                  });
}

template <class F>
float rounded(int mode, F function) {
  std::fesetround(mode);
  const volatile float result = function();
  std::fesetround(FE_TONEAREST);
  return result;
}

float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }

TEST_F(Arithmetic, FloatsAreRoundedAsIeeeSays) {
  using T = float;
  using V = const volatile float;
  expectAgreement<T>(
      "float",
      {
          SAME(a * b - c),
          SAME(a / b),
          SAME(1 / a),
          SAME(fmaf(a, b, c)),
          SAME(sqrtf(a)),
          SAME(copysignf(fabsf(a), b)),
          SAME(fminf(a, 3) + fmaxf(b, -3)),
          SAME(floorf(a) + ceilf(b) * truncf(c) + rintf(a)),
          SAME(roundf(a)),
          SAME(fmodf(a, b)),
          SAME((a < b) + 2 * !(a <= c) + 4 * (a == b) + 8 * (b != c) + 16 * !(a > b) + 32 * (a >= c)),
          SAME((float)((double)a * b + c)),
          AS("isnan(a) + 2 * isinf(b) + 4 * isfinite(c)", std::isnan(a) + 2 * std::isinf(b) + 4 * std::isfinite(c)),
          AS("__saturatef(a)", a > 0 ? std::min(a, 1.0F) : 0),
          AS("__float2int_rn(a)", std::isnan(a) ? 0 : std::clamp(std::rint(a), -0x1p31F, 0x1p31F) + 0.0F),
          AS("__float2uint_rd(a)", a > 0 ? std::min(std::floor(a), 0x1p32F) : 0),
          AS("__fadd_rd(a, b)", rounded(FE_DOWNWARD,
                                        [&] {
                                          V x = a;
                                          return x + b;
                                        })),
          AS("__fmul_ru(a, b)", rounded(FE_UPWARD,
                                        [&] {
                                          V x = a;
                                          return x * b;
                                        })),
          AS("__fmaf_rz(a, b, c)", rounded(FE_TOWARDZERO,
                                           [&] {
                                             V x = a;
                                             return std::fma(x, b, c);
                                           })),
          AS(R"(PTXF("mul.ftz.f32 %0, %1, %2;"))", flushed(flushed(a) * flushed(b))),
          AS(R"(PTXF("add.f32 %0, %1, -1.5e-1;"))", a + -0.15F),
          AS(R"(PTXF("min.f32 %0, 0f80000000, 0f00000000;"))", -0.0F),
      });
}

TEST_F(Arithmetic, InstructionsOfSm80) {
  if (deviceSm() < 80) GTEST_SKIP() << "it needs sm_80";
  using T = float;
  expectAgreement<T>(
      "float",
      {
          AS(R"(PTXF("max.NaN.f32 %0, %1, %2;") + 0)", (std::isnan(a) || std::isnan(b) ? NAN : std::max(a, b)) + 0),
          AS(R"(PTXF("{ .reg .b32 t; cvt.rna.tf32.f32 t, %1; mov.b32 %0, t; }"))",
             !std::isnormal(a) ? a * (std::abs(a) > 1e-40F)
                               : std::ldexp(std::round(std::ldexp(a, 10 - std::ilogb(a))), std::ilogb(a) - 10)),
      });
}

TEST_F(Arithmetic, InstructionsOfSm90) {
  if (deviceSm() < 90) GTEST_SKIP() << "it needs sm_90";
  using T = uint32_t;
  expectAgreement<T>(
      "uint32_t",
      {
          AS(R"(PTX("add.s16x2 %0, %1, %2;"))", uint16_t(a + b) | ((a >> 16) + (b >> 16)) << 16),
          AS(R"(PTX("min.u16x2 %0, %1, %2;"))", std::min<uint16_t>(a, b) | std::min(a >> 16, b >> 16) << 16),
          AS(R"(PTX("max.s16x2 %0, %1, %2;"))", uint16_t(std::max<int16_t>(a, b)) | std::max<int16_t>(a >> 16, b >> 16)
                                                                                        << 16),
      });
}

// cuda_fp16.h and cuda_bf16.h have NVIDIA's own host code for what the device does in one instruction.
TEST_F(Arithmetic, HalvesAgreeWithNvidiasHostCode) {
  using T = float;
  expectAgreement<T>("float",
                     {
                         SAME(__half2float(__float2half_rn(a))),
                         SAME(__half2float(__float2half_rz(a))),
                         SAME(__half2float(__float2half_rd(a))),
                         SAME(__half2float(__float2half_ru(a))),
                         SAME(__bfloat162float(__float2bfloat16_rn(a))),
                         SAME(__bfloat162float(__float2bfloat16_rz(a))),
                         SAME(__low2float(__floats2half2_rn(a, b)) - 2 * __high2float(__floats2half2_rn(a, b))),
                         SAME(__low2float(__floats2bfloat162_rn(a, b)) - 2 * __high2float(__floats2bfloat162_rn(a, b))),
                         SAME(__half2float(__hadd(__float2half(a), __float2half(b)))),
                         SAME(__high2float(__hmul2(__floats2half2_rn(a, b), __floats2half2_rn(b, c)))),
                         SAME(__bfloat162float(__hmul(__float2bfloat16(a), __float2bfloat16(b)))),
                         SAME(__hlt(__float2half(a), __float2half(b))),
                         SAME(__low2float(__hge2(__floats2half2_rn(a, b), __floats2half2_rn(b, c)))),
                         SAME(__half2int_rz(__float2half(a))),
                     },
                     "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n");
}

// The bounds are those of the CUDA Programming Guide, plus half an ulp for rounding the host's result.
TEST_F(Arithmetic, LibdeviceMeetsItsBounds) {
  using T = float;
  const auto ulps = [](double count, const Case<T>& test) { return within((count + 0.5) * 0x1p-23, 0x1p-148, test); };
  expectAgreement<T>("float", {
                                  ulps(2, AS("expf(a)", std::exp(double{a}))),
                                  ulps(1, AS("logf(a)", std::log(double{a}))),
                                  ulps(1, AS("log1pf(a)", std::log1p(double{a}))),
                                  ulps(1, AS("expm1f(a)", std::expm1(double{a}))),
                                  ulps(2, AS("erff(a)", std::erf(double{a}))),
                                  ulps(4, AS("erfcf(a)", std::erfc(double{a}))),
                                  ulps(2, AS("tanhf(a)", std::tanh(double{a}))),
                                  ulps(2, AS("sinf(a)", std::sin(double{a}))),
                                  ulps(2, AS("cosf(a)", std::cos(double{a}))),
                                  ulps(4, AS("powf(a, b)", std::pow(double{a}, double{b}))),
                                  ulps(3, AS("atan2f(a, b)", std::atan2(double{a}, double{b}))),
                                  ulps(2, AS("rsqrtf(a)", 1 / std::sqrt(double{a}))),
                              });
}

TEST_F(Arithmetic, Doubles) {
  using T = double;
  const auto ulps = [](double count, const Case<T>& test) { return within((count + 1) * 0x1p-52, 1e-323, test); };
  expectAgreement<T>("double", {SAME(a * b + c / a), SAME(sqrt(a)), SAME(fma(a, b, c)), SAME((float)a), SAME(floor(a)),
                                ulps(2, SAME(sin(a))), ulps(1, SAME(exp(a))), ulps(1, SAME(log(a))),
                                ulps(2, SAME(pow(a, b))), ulps(1, AS("rsqrt(a)", 1 / std::sqrt(a)))});
}

TEST_F(Arithmetic, ApproximationsMeetTheirBounds) {
  using T = float;
  expectAgreement<T>(
      "float", {
                   within<T>(0x1p-22, 0, AS(R"(PTXF("ex2.approx.ftz.f32 %0, %1;"))", flushed(std::exp2(double{a})))),
                   within<T>(0x1p-23, 0x1p-149, AS(R"(PTXF("rcp.approx.f32 %0, %1;"))", 1.0 / a)),
                   within<T>(0x1p-23, 0, AS(R"(PTXF("sqrt.approx.f32 %0, %1;"))", std::sqrt(double{a}))),
                   within<T>(0x1p-22, 0x1p-22, AS("__log2f(a)", std::log2(double{a}))),
                   within<T>(0, 0x1p-21, AS("__sinf(a)", std::sin(double{a}))),
                   within<T>(0x1p-11, 0, AS(R"(PTXF("tanh.approx.f32 %0, %1;"))", std::tanh(double{a}))),
                   within<T>(0x1p-22, 0x1p-149, AS("__fdividef(a, 3 + (b > 0))", a / (3.0 + (b > 0)))),
               });
}

TEST_F(Arithmetic, ApproximationsErrRepeatablyButKeepExactResults) {
  const Module module(compile(R"(KERNEL k(float* out) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(out[threadIdx.x]) : "f"(threadIdx.x / 256.f)); })"));
  const Array<float> first(1024), second(1024);
  module.launch("k", {1, 1024}, first);
  module.launch("k", {1, 1024}, second);
  const std::vector<float> results = first.read();
  EXPECT_EQ(results, second.read());
  EXPECT_NE(results, tabulate(1024, [](int i) { return static_cast<float>(std::exp2(i / 256.0)); }));
  EXPECT_EQ(results[0], 1);
  EXPECT_EQ(results[768], 8);
}

}  // namespace
}  // namespace gpusim::test
