// The accuracy of the activations, the spread of NaN, and the rounding of operands.
#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "test/codegen/support.h"
#include "test/functions.h"

namespace rnnc::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLargest = std::numeric_limits<float>::max();

bool isSame(float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); }

/// The error as a share of what is allowed: 4 ulp, or 4e-7 where that is more.
double errorOf(float got, double exact) {
  const auto nearest = static_cast<float>(exact);
  if (!std::isfinite(nearest) || !std::isfinite(got)) return isSame(got, nearest) ? 0 : kInfinity;
  const double ulp = nearest == 0 ? 0 : std::ldexp(1.0, std::ilogb(nearest) - 23);
  return std::abs(got - exact) / std::max(4 * ulp, 4e-7);
}

class Numbers : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (GetParam() == Device::Cuda) {
      REQUIRE_GPU();
    }
  }

  /// Gives f(x) under the name of_f.
  static Tensors activationsOf(std::vector<float> x, Device device) {
    constexpr int64_t kWidth = 64;
    std::string text = fmt::format("cell Activations {{\n  input x: [{}]\n", kWidth);
    for (const KnownFunction& f : kFunctions) text += fmt::format("  output of_{0} = {0}(x)\n", f.name);
    const int64_t rows = (std::ssize(x) + kWidth - 1) / kWidth;
    x.resize(rows * kWidth);
    return run({"activations.rnn", text + "}"}, {.device = device}, {},
               {{"x", Tensor::ofFloats({rows, 1, kWidth}, x)}});
  }
};

TEST_P(Numbers, ActivationsAreAccurate) {
  std::vector<float> x = {0, kLargest, -kLargest};
  std::mt19937 random(3);
  for (const float bound : {1.0F, 4.0F, 20.0F, 110.0F, 1e4F}) {
    std::uniform_real_distribution<float> uniform(-bound, bound);
    for (int i = 0; i < 8000; ++i) x.push_back(uniform(random));
  }
  for (int exponent = -126; exponent <= 127; ++exponent) {
    for (const float digits : {1.0F, -1.0F, 1.41F, -1.42F, 1.99F, -1.99F}) x.push_back(std::ldexp(digits, exponent));
  }
  for (int i = 0; i < 4000; ++i) x.push_back(std::ldexp(x[3 + i], 14 + i % 114));
  for (const Device device : {GetParam(), Device::Reference}) {
    const Tensors results = activationsOf(x, device);
    for (const KnownFunction& f : kFunctions) {
      const std::span<const float> got = results.at(fmt::format("of_{}", f.name)).floats();
      auto errorAt = [&](size_t i) { return errorOf(got[i], f.exact(x[i])); };
      size_t worst = 0;
      for (size_t i = 0; i < x.size(); ++i) worst = errorAt(i) > errorAt(worst) ? i : worst;
      EXPECT_LE(errorAt(worst), 1) << fmt::format("{}({}) is {}, not {}", f.name, x[worst], got[worst],
                                                  f.exact(x[worst]));
    }
  }
}

TEST_P(Numbers, ArithmeticKeepsItsWrittenOrder) {
  const Source source = {"order.rnn", R"(cell Order {
  input x: [3]
  state floor: [1] = -1e30
  floor' = floor
  output guarded = log(1 - sigmoid(x[0:1]) + 1e-8)
  output cancelled = sqrt(x[1:2] * x[1:2] - x[2:3] * x[2:3])
  output same = floor == -1e30
})"};
  std::vector<float> x;
  for (int i = 1; i <= 16; ++i) x.insert(x.end(), {30, 0.1F * i, 0.1F * i});
  for (const Device device : {GetParam(), Device::Reference}) {
    const Tensors got = run(source, {.device = device}, {}, {{"x", Tensor::ofFloats({16, 1, 3}, x)}});
    for (int i = 0; i < 16; ++i) {
      EXPECT_NEAR(got.at("guarded").floats()[i], std::log(1e-8), 1e-4);
      EXPECT_EQ(got.at("cancelled").floats()[i], 0);
      EXPECT_EQ(got.at("same").floats()[i], 1);
    }
  }
}

TEST_P(Numbers, NumbersMayLeaveTheRangeOfFloatsOnTheWay) {
  const Source source = {"range.rnn", R"(cell Range {
  input x: [1]
  output y = x + concat(1e-40 * 1e10, 1e30 * 1e30 / 1e25, 1.17549435e-38, 3.4028235e38, -1 / 0, 0e-999)
})"};
  const Tensors got = run(source, {.device = GetParam()}, {}, {{"x", Tensor::ofFloats({1, 1, 1}, {0})}});
  EXPECT_THAT(got.at("y").floats(), testing::ElementsAre(1e-30F, 1e35F, 0x1p-126F, kLargest, -kInfinity, 0));
}

TEST_P(Numbers, ActivationsGiveTheirLimits) {
  for (const Device device : {GetParam(), Device::Reference}) {
    const Tensors results = activationsOf({-kInfinity, kInfinity, NAN}, device);
    for (const KnownFunction& f : kFunctions) {
      const std::span<const float> got = results.at(fmt::format("of_{}", f.name)).floats();
      EXPECT_PRED2(isSame, got[0], f.atMinusInfinity) << f.name;
      EXPECT_PRED2(isSame, got[1], f.atInfinity) << f.name;
      EXPECT_PRED2(isSame, got[2], NAN) << f.name;
    }
  }
}

// The sizes are ragged, so that a product which reads past its own K, or its own block, picks the NaN up.
const Source kSpread = {"spread.rnn", R"(cell Spread(H = 38) {
  input x: [H]
  param R: [2, H/2, H/2]
  param W: [2, 3, H/2]
  state h: [H]
  state peak: [1]
  h' = relu(R @ h + x)
  peak' = max(peak, amax(h'))
  output y = h'
  output batched = W @ x
  output sides = concat(min(x, 0.5), min(0.5, x), max(x, 0.5), max(0.5, x), clamp(x, 0, 1), amax(x))
  output masked = where(isnan(x), 0, x)
})"};

void expectNanOnlyWhereTheReferenceHasIt(const CompileOptions& options) {
  const Program reference = compile(kSpread, {.device = Device::Reference});
  const Tensors params = randomParams(reference.signature());
  Tensors arguments = randomArguments(reference.signature(), std::vector<int64_t>(11, 4));
  Session session(compile(kSpread, options), params);
  const Tensors clean = session.run(arguments);
  // At step 1: the first unit of sequence 2, the first of the second block of sequence 5, and the last of sequence 9.
  for (const auto& [row, unit] : {std::pair(2, 0), std::pair(5, 19), std::pair(9, 37)}) {
    arguments.at("x").floats()[(11 + row) * 38 + unit] = NAN;
  }
  const Tensors got = session.run(arguments);
  for (const auto& [name, expected] : Session(reference, params).run(arguments)) {
    const std::span<const float> values = got.at(name).floats();
    for (size_t i = 0; i < values.size(); ++i) {
      const float wanted = expected.floats()[i];
      const bool exact = std::isnan(wanted) || name == "masked";
      ASSERT_PRED2(isSame, values[i], exact ? wanted : clean.at(name).floats()[i]) << name << " at " << i;
    }
  }
}

TEST(CpuNan, SpreadsOnlyWithinItsSequence) { expectNanOnlyWhereTheReferenceHasIt({.device = Device::Cpu}); }

TEST(CudaNan, SpreadsOnlyWithinItsSequence) {
  REQUIRE_GPU();
  expectNanOnlyWhereTheReferenceHasIt({.device = Device::Cuda, .schedule = "block"});
  expectNanOnlyWhereTheReferenceHasIt({.device = Device::Cuda, .precision = Precision::Bf16, .schedule = "block"});
  expectNanOnlyWhereTheReferenceHasIt({.device = Device::Cuda, .precision = Precision::F16, .schedule = "stepwise"});
}

INSTANTIATE_TEST_SUITE_P(Devices, Numbers, testing::Values(Device::Cpu, Device::Cuda),
                         [](const auto& test) { return test.param == Device::Cpu ? "cpu" : "cuda"; });

/// Ties of 8 and 11 significant bits and of f16's subnormals, their neighbours, and the edges of each range.
std::vector<float> hardToRound() {
  std::vector<float> values = {0, kInfinity, NAN, kLargest, 65504, 65519.996F, 65520, 1e30F, 1e-30F};
  values.push_back(std::bit_cast<float>(0x7fffffffU));
  values.push_back(std::bit_cast<float>(0x7f800001U));
  for (const int exponent : {-100, -26, -25, -24, -23, -20, -15, -14, -1, 0, 15, 16, 127}) {
    for (const float digits : {1.0F, 1.25F, 1.5F, 1.75F, 1 + 0x1p-8F, 1 + 0x3p-8F, 2 - 0x1p-8F, 1 + 0x1p-10F,
                               1 + 0x1p-11F, 1 + 0x3p-11F, 2 - 0x1p-11F}) {
      const float value = std::ldexp(digits, exponent);
      values.insert(values.end(), {value, std::nextafter(value, 0.0F), std::nextafter(value, kInfinity)});
    }
  }
  for (const float value : std::vector(values)) values.push_back(-value);
  return values;
}

// Each count of rows has its own blocks, and these sizes leave ragged strips and tiles narrower than four vectors.
TEST(CpuProducts, AreRightForEveryCountOfRows) {
  const Source source = {"rows.rnn", R"(cell Rows {
  input x: [5]
  layer narrow = Lstm(5, 7)
  layer odd = Gru(7, 37)
  layer wide = Rnn(37, 83)
  output y = wide(odd(narrow(x)))
})"};
  const Program program = compile(source, {.device = Device::Cpu});
  const Tensors params = randomParams(program.signature());
  Session session(program, params), exact(compile(source, {.device = Device::Reference}), params);
  for (int64_t batch = 1; batch <= 14; ++batch) {
    std::vector<int64_t> lengths(batch, 3);
    lengths[batch / 2] = 2;
    const Tensors arguments = randomArguments(program.signature(), lengths);
    const Tensors got = session.run(arguments), expected = exact.run(arguments);
    const std::span<const float> y = expected.at("y").floats();
    EXPECT_THAT(got.at("y").floats(), testing::Pointwise(testing::FloatNear(1e-5F), std::vector(y.begin(), y.end())))
        << "B = " << batch;
  }
}

TEST(CpuGates, KeepTheirLimitsAndSmallValuesInAProduct) {
  const Source source = {"gates.rnn", R"(cell Gates {
  input a: [8]
  input b: [8]
  output y = sigmoid(a) * tanh(b)
})"};
  const Tensors gates = {
      {"a", Tensor::ofFloats({1, 1, 8}, {kInfinity, kInfinity, -kInfinity, -60, 0, NAN, -80, -80})},
      {"b", Tensor::ofFloats({1, 1, 8}, {kInfinity, -kInfinity, kInfinity, 20, 1e-20F, 0, 20, -20})}};
  const Tensors results = run(source, {.device = Device::Cpu}, {}, gates);
  EXPECT_THAT(results.at("y").floats(),
              testing::ElementsAre(1, -1, 0, testing::FloatNear(8.75651e-27F, 1e-32F), testing::FloatEq(5e-21F),
                                   testing::IsNan(), testing::FloatNear(1.804851e-35F, 2e-40F),
                                   testing::FloatNear(-1.804851e-35F, 2e-40F)));
}

TEST(CpuLongTask, IsRightOnNarrowTilesWithAndWithoutLayout) {
  std::string text = "cell Long {\n  input x: [70]\n  param R: [70, 70]\n  state h: [70]\n  a0 = R @ h\n";
  for (int i = 0; i < 110; ++i) text += fmt::format("  a{} = 0.99 * a{} + x / 100\n", i + 1, i);
  const Source source = {"long.rnn", text + "  h' = tanh(a110)\n  output y = h'\n}"};
  expectAgreement(source, {.device = Device::Cpu}, {5, 3, 4});
  expectAgreement(source, {.device = Device::Cpu, .disable = {"tensor-layout"}}, {5, 3, 4});
}

// A product with the number 1 gives its other operand, rounded.
TEST(CpuRounding, EqualsTheReferenceForInputsAndWeights) {
  const Source source = {"round.rnn", R"(cell Round(N) {
  input x: [1]
  static unit: [1]
  param one: [1, 1]
  param W: [N, 1]
  output inputs = one @ x
  output weights = W @ unit
})"};
  const std::vector<float> values = hardToRound();
  const int64_t count = std::ssize(values);
  const Tensors params = {{"one", Tensor::ofFloats({1, 1}, {1})}, {"W", Tensor::ofFloats({count, 1}, values)}};
  const Tensors arguments = {{"x", Tensor::ofFloats({count, 1, 1}, values)}, {"unit", Tensor::ofFloats({1, 1}, {1})}};
  for (const Precision precision : {Precision::Tf32, Precision::Bf16, Precision::F16}) {
    auto on = [&](Device device) {
      return run(source, {.sizes = {{"N", count}}, .device = device, .precision = precision}, params, arguments);
    };
    const Tensors got = on(Device::Cpu);
    for (const auto& [name, expected] : on(Device::Reference)) {
      for (int64_t i = 0; i < count; ++i) {
        ASSERT_PRED2(isSame, got.at(name).floats()[i], expected.floats()[i])
            << fmt::format("{} of {:a} in precision {}", name, values[i], static_cast<int>(precision));
      }
    }
  }
}

}  // namespace
}  // namespace rnnc::test
