// On a GPU, int8 is bf16 with quantised weights, bit for bit.
#include <algorithm>
#include <cmath>

#include "test/codegen/support.h"

namespace rnnc::test {
namespace {

// Ragged sizes, several gates, blocks, and a product of each rate.
const Source kProducts = {"products.rnn", R"(cell Products(H = 38) {
  input x: [5]
  param W: [H, 5]
  param R: [2*H, H]
  param D: [2, H/2, H/2]
  param C: [H, 3]
  param c: [3]
  state h: [H]
  z, n = split(R @ h, 2)
  h' = mix(sigmoid(z + D @ h), h, tanh(n + W @ x + C @ c))
  output y = h'
})"};

template <class Change>
Tensors withRows(Tensors params, const Change& change) {
  for (auto& [name, tensor] : params) {
    if (tensor.shape().rank() < 2) continue;
    const int64_t width = tensor.shape()[tensor.shape().rank() - 1];
    for (int64_t row = 0; row * width < tensor.shape().elements(); ++row)
      change(row, tensor.floats().subspan(row * width, width));
  }
  return params;
}

void quantise(int64_t /*number*/, std::span<float> row) {
  const float scale = std::abs(std::ranges::max(row, {}, [](float w) { return std::abs(w); })) / 127;
  for (float& weight : row) weight = scale == 0 ? 0 : std::nearbyint(weight / scale) * scale;
}

/// The places of NaN in the first step of `y`.
std::vector<int> nansOf(const Tensors& results) {
  const Tensor& y = results.at("y");
  std::vector<int> places;
  for (int i = 0; i < y.shape()[1] * y.shape()[2]; ++i) {
    if (std::isnan(y.floats()[i])) places.push_back(i);
  }
  return places;
}

void expectBf16OfQuantisedWeights(CompileOptions options) {
  REQUIRE_GPU();
  options.device = Device::Cuda;
  options.precision = Precision::Int8;
  const Program program = compile(kProducts, options);
  // No two neighbours have the same scale, and some rows are zero.
  Tensors params = withRows(randomParams(program.signature()), [](int64_t number, std::span<float> row) {
    for (float& weight : row) weight *= static_cast<float>(number % 7) / 4;
  });
  Tensors arguments = randomArguments(program.signature(), {3, 1, 2});
  const Tensors got = Session(program, params).run(arguments);
  options.precision = Precision::Bf16;
  const Program bf16 = compile(kProducts, options);
  EXPECT_TRUE(haveSameBits(got, Session(bf16, withRows(params, quantise)).run(arguments)));
  EXPECT_FALSE(haveSameBits(got, Session(bf16, params).run(arguments)));

  // A gate would turn an infinite sum into a number.
  arguments.at("x").floats()[5] = INFINITY;
  EXPECT_THAT(nansOf(Session(program, params).run(arguments)),
              testing::AllOf(testing::SizeIs(38), testing::Each(testing::AllOf(testing::Ge(38), testing::Lt(76)))));
  arguments.at("x").floats()[5] = 0;
  params.at("R").floats()[9 * 38 + 37] = -INFINITY;
  params.at("W").floats()[20 * 5] = NAN;
  EXPECT_THAT(nansOf(Session(program, params).run(arguments)), testing::ElementsAre(9, 20, 47, 58, 85, 96));
}

TEST(CudaInt8, IsWidenedToFragments) { expectBf16OfQuantisedWeights({.schedule = "block"}); }
TEST(CudaInt8, IsWidenedFromAPlainMatrix) {
  expectBf16OfQuantisedWeights({.schedule = "block", .disable = {"tensor-layout"}});
}
TEST(CudaInt8, IsWidenedForCublas) { expectBf16OfQuantisedWeights({.schedule = "stepwise"}); }

}  // namespace
}  // namespace rnnc::test
