// Gradients are sums over all steps and sequences, and must not drift as those grow.
#include "test/unit/model_support.h"

namespace rnnc::test {
namespace {

// Every slope is 0 or 1, so each gradient is a plain sum of the output's gradients, over some of the rows.
const Source kSums = {"sums.rnn", R"(cell Sums {
  input x: [2]
  input token: int
  static s: [2]
  static kind: int
  param table: [3, 2]
  param kinds: [2, 2]
  param tied: [2, 2]
  param bias: [2]
  param gain: [2]
  param W: [2, 3]
  param V: [2, 2]
  param blocks: [2, 1, 1]
  ones = stop_grad(x)
  output y = s + table[token] + kinds[kind] + tied[kind] + tied @ ones + bias + exp(gain) + last(x) +
      W @ concat(ones, ones[0:1]) + V @ stop_grad(s) + blocks @ ones
})"};

Tensor filled(const Shape& shape, float value) { return Tensor::ofFloats(shape, std::vector(shape.elements(), value)); }

Tensor cycling(const Shape& shape, int64_t period) {
  std::vector<int64_t> tokens(shape.elements());
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<int64_t>(i) % period;
  return Tensor::ofIntegers(shape, tokens);
}

Tensors argumentsOf(int64_t steps, int64_t batch) {
  return {{"x", filled({steps, batch, 2}, 1)},
          {"s", filled({batch, 2}, 1)},
          {"token", cycling({steps, batch}, 2)},
          {"kind", cycling({batch}, 2)}};
}

class LongSums : public DeviceTest {
 protected:
  static Session sessionOf(int threads) {
    const Program program = compile(kSums, {.device = GetParam(), .grad = true});
    return {program, randomParams(program, 0), {.threads = threads}};
  }

  static void expectAccurate(Session& session, int64_t steps, int64_t batch) {
    // Equal terms all round the same way. Terms that follow a far larger one are dropped altogether.
    Tensor seeds = filled({steps, batch, 2}, 0.1F);
    for (int64_t row = 0; row < steps * batch; ++row) seeds.floats()[2 * row + 1] = row == 0 ? 1 : 3e-8F;

    std::map<std::string, std::vector<double>> sums;
    const Tensors got = gradientsOf(session, argumentsOf(steps, batch), {{"y", seeds}});
    for (const auto& [name, gradient] : got) sums[name].resize(gradient.floats().size());
    std::vector<double> all(2), &bySequence = sums.at("s"), &byToken = sums.at("table"), &byKind = sums.at("kinds");
    for (int64_t i = 0; i < steps * batch * 2; ++i) {
      const int64_t row = i / 2, sequence = row % batch, unit = i % 2;
      for (double* sum : {&all[unit], &bySequence[sequence * 2 + unit], &byToken[row % 2 * 2 + unit],
                          &byKind[sequence % 2 * 2 + unit]}) {
        *sum += seeds.floats()[i];
      }
    }
    std::ranges::copy(bySequence, sums.at("x").end() - batch * 2);
    sums.at("bias") = sums.at("gain") = sums.at("blocks") = all;
    sums.at("W") = {all[0], all[0], all[0], all[1], all[1], all[1]};
    sums.at("V") = {all[0], all[0], all[1], all[1]};
    std::ranges::transform(sums.at("V"), byKind, sums.at("tied").begin(), std::plus());

    for (const auto& [name, expected] : sums) {
      const std::span<const float> values = got.at(name).floats();
      const auto wrong =
          std::ranges::mismatch(values, expected, [](double a, double b) { return std::abs(a - b) <= 1e-5 * b; });
      EXPECT_TRUE(wrong.in1 == values.end())
          << name << " has " << *wrong.in1 << " for " << *wrong.in2 << " at T = " << steps;
    }
  }
};

TEST_P(LongSums, StayWithinOnePartIn100000) {
  // The simulator is too slow for a million rows.
  if (GetParam() == Device::Cuda) {
    Session session = sessionOf(1);
    return expectAccurate(session, 1021, 31);
  }
  Session alone = sessionOf(1), shared = sessionOf(3);
  expectAccurate(alone, 1'000'000, 1);
  expectAccurate(shared, 1, 1'000'000);
  expectAccurate(shared, 1021, 97);
}

TEST_P(LongSums, KeepAnInfinity) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const int64_t steps = GetParam() == Device::Cuda ? 200 : 30'000;
  Tensor seeds = filled({steps, 1, 2}, 1);
  seeds.floats()[steps] = kInfinity;
  Session session = sessionOf(1);
  const Tensors got = gradientsOf(session, argumentsOf(steps, 1), {{"y", seeds}});
  for (const char* name : {"s", "bias", "blocks", "kinds"}) {
    EXPECT_THAT(got.at(name).floats().first(2), testing::ElementsAre(kInfinity, steps)) << name;
  }
  EXPECT_THAT(got.at("table").floats().first(2), testing::ElementsAre(kInfinity, steps / 2));
}

INSTANTIATE_TEST_SUITE_P(On, LongSums, testing::Values(Device::Cpu, Device::Cuda),
                         [](const auto& test) { return std::string(kDeviceNames[test.param]); });

TEST(LongSumsOnCpu, HaveTheSameBitsWhateverThePaddingHolds) {
  constexpr int64_t kSteps = 3000, kBatch = 12;
  const Program program = compile(kSums, {.device = Device::Cpu, .grad = true});
  Session session(program, randomParams(program, 1), {.threads = 3});
  std::vector<int64_t> lengths(kBatch, kSteps);
  lengths.back() = kSteps / 2;
  const auto gradientsWith = [&](int64_t padding) {
    Tensors arguments = argumentsOf(kSteps, kBatch);
    arguments.emplace("lengths", Tensor::ofIntegers({kBatch}, lengths));
    for (int64_t step = lengths.back(); step < kSteps; ++step)
      arguments.at("token").integers()[(step + 1) * kBatch - 1] = padding;
    return gradientsOf(session, arguments, {{"y", randomTensor({kSteps, kBatch, 2}, 1, 5)}});
  };
  const Tensors first = gradientsWith(-1);
  for (const auto& [name, again] : gradientsWith(1)) {
    EXPECT_TRUE(std::ranges::equal(again.floats(), first.at(name).floats())) << name;
  }
}

TEST(LongSumsOnCpu, AddUpManyTimeSlices) {
  const Source source = {
      "sliced.rnn", "cell Sliced { input x: [1]; static s: [1]; state h: [1]; h' = h * 0.5 + x; output y = h' + s }"};
  const Program program = compile(source, {.device = Device::Cpu, .grad = true, .timeSlices = 10'000});
  Session session(program, Tensors{});
  const Tensor tenths = filled({30'000, 1, 1}, 0.1F);
  const Tensors got = gradientsOf(session, {{"x", tenths}, {"s", filled({1, 1}, 0)}}, {{"y", tenths}});
  EXPECT_EQ(session.sliceReport().slices, 8);
  EXPECT_NEAR(got.at("s").floats()[0], 3000, 3000 * 1e-6);
}

}  // namespace
}  // namespace rnnc::test
