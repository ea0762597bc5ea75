// Each function's derivative, and what the language says of kinks, ties and infinities.
#include <fmt/format.h>

#include <cmath>

#include "test/functions.h"
#include "test/unit/model_support.h"

namespace rnnc::test {
namespace {

using Floats = std::vector<float>;

constexpr float kInf = INFINITY;

/// An expression of `x`, its value, and the gradient by it of the sum of the expression's elements.
struct Slope {
  std::string expression;
  Floats x, gradient;
};

class DerivativeTest : public DeviceTest {
 protected:
  /// One model holds them all, both inside a recurrence and outside, since each compile is slow.
  void expectSlopes(const std::vector<Slope>& slopes) {
    std::string functions, body;
    Tensors arguments, outputGrads;
    std::vector<const Slope*> byInput;
    for (const Slope& slope : slopes) {
      for (const bool inRecurrence : {false, true}) {
        const size_t i = byInput.size();
        const auto width = std::ssize(slope.x);
        byInput.push_back(&slope);
        functions += fmt::format("fn f{}(x) = {}\n", i, slope.expression);
        body += fmt::format("input x{}: [{}]\n", i, width);
        body += fmt::format(fmt::runtime(inRecurrence ? "state y{0}: [1]\ny{0}' = sum(f{0}(x{0} + y{0}))\n"
                                                      : "output y{0} = sum(f{0}(x{0}))\n"),
                            i);
        arguments[fmt::format("x{}", i)] = Tensor::ofFloats({1, 1, width}, slope.x);
        outputGrads[fmt::format("y{}", i)] = Tensor::ofFloats(inRecurrence ? Shape{1, 1} : Shape{1, 1, 1}, {1});
      }
    }
    const Source source{"slopes.rnn", fmt::format("{}cell Slopes() {{\n{}}}", functions, body)};
    Session session(compile(source, {.device = GetParam(), .grad = true}), {});
    const Tensors gradients = gradientsOf(session, arguments, outputGrads);
    for (size_t i = 0; i < byInput.size(); ++i) {
      const Slope& slope = *byInput[i];
      for (size_t unit = 0; unit < slope.x.size(); ++unit) {
        const float expected = slope.gradient[unit];
        const float allowed = std::isfinite(expected) ? 2e-6F * std::max(std::abs(expected), 1.0F) : 0;
        EXPECT_THAT(gradients.at(fmt::format("x{}", i)).floats()[unit],
                    testing::NanSensitiveFloatNear(expected, allowed))
            << slope.expression << " at " << slope.x[unit] << (i % 2 ? ", in a recurrence" : "");
      }
    }
  }
};

RNNC_ON_EVERY_DEVICE(DerivativeTest);

/// By a central difference in f64, so that no formula for a derivative is shared with the compiler.
Slope slopeOf(const KnownFunction& function) {
  constexpr double kStep = 1e-6;
  Slope slope{fmt::format("{}(x)", function.name), {}, {}};
  const auto expect = [&](float x, double gradient) {
    slope.x.push_back(x);
    slope.gradient.push_back(static_cast<float>(gradient));
  };
  for (const float x : {-5.0F, -1.25F, -0.01F, 0.0F, 0.01F, 0.5F, 1.0F, 3.0F, 30.0F}) {
    const double left = (function.exact(x) - function.exact(x - kStep)) / kStep;
    const double right = (function.exact(x + kStep) - function.exact(x)) / kStep;
    // False outside the domain, and at a kink.
    if (std::abs(left - right) < 1e-3 * std::max(std::abs(left), 1.0)) expect(x, (left + right) / 2);
  }
  EXPECT_GE(slope.x.size(), 3) << function.name;
  for (const float far : {3e38F, kInf}) {
    if (std::isfinite(function.atMinusInfinity)) expect(-far, 0);
    if (std::isfinite(function.atInfinity)) expect(far, 0);
  }
  return slope;
}

TEST_P(DerivativeTest, SmoothFunctions) {
  std::vector<Slope> slopes;
  for (const KnownFunction& function : kFunctions) slopes.push_back(slopeOf(function));
  expectSlopes(slopes);
}

TEST_P(DerivativeTest, KinksAndTies) {
  expectSlopes({
      {"relu(x)", {-1, 0, -0.0F, 2}, {0, 0, 0, 1}},
      {"abs(x)", {-1, 0, -0.0F, 2}, {-1, 0, 0, 1}},
      {"max(x, 1)", {0, 1, 2}, {0, 0.5, 1}},
      {"min(1, x)", {0, 1, 2}, {1, 0.5, 0}},
      {"max(x, x) + min(x[0:1], x[1:2])", {3, 3}, {2, 2}},
      {"amax(x)", {4, 1, 4, 4, -2, 4}, {0.25, 0, 0.25, 0.25, 0, 0.25}},
      {"amax(tanh(0.3 * x + 0.1))", {-90, -90, -90, -90}, {0, 0, 0, 0}},
      {"amax(x)", {-kInf, -kInf}, {0.5, 0.5}},
      // It is min(max(v, lo), hi), so each end is a tie.
      {"clamp(x, -1, 2)", {-3, -1, 0, 2, 5}, {0, 0.5, 1, 0.5, 0}},
      {"clamp(concat(-9, 0, 9, 9), x[0:1], x[1:2])", {-1, 1}, {1, 2}},
  });
}

TEST_P(DerivativeTest, ChoicesAndStandIns) {
  expectSlopes({
      {"(x > 0) + (x <= 1) + (x == 2) + (x != 1) + isnan(x)", {0, 1, 2}, {0, 0, 0}},
      {"where(x, 2 * x, 5 * x)", {-1, 0, 3}, {2, 5, 2}},
      {"where(isnan(x), 0, x)", {NAN, 1}, {0, 1}},
      // NaN on the other side reaches the gradient, unless the input is masked.
      {"where(x > 0, sqrt(x), 0)", {-1, 4}, {NAN, 0.25}},
      {"where(x > 0, sqrt(where(x > 0, x, 1)), 0)", {-1, 4}, {0, 0.25}},
      {"x * stop_grad(x)", {2, -3}, {2, -3}},
      {"x + stop_grad(sqrt(x))", {0, 4}, {1, 1}},
      {"surrogate(x > 0, x * x)", {-1, 2}, {-2, 4}},
      {"x * surrogate(5 * x, 2 * x)", {1, 2}, {7, 14}},
  });
}

TEST_P(DerivativeTest, SaturationAndInfinities) {
  const Floats far{-kInf, -3e38, -200, 200, 3e38, kInf}, large{-3e38, -1e20, -200, 200, 1e20, 3e38};
  expectSlopes({
      {"sigmoid(x)", far, {0, 0, 0, 0, 0, 0}},
      {"tanh(x)", far, {0, 0, 0, 0, 0, 0}},
      {"relu(x)", far, {0, 0, 0, 1, 1, 1}},
      {"softplus(x)", far, {0, 0, 0, 1, 1, 1}},
      {"log_sigmoid(x)", far, {1, 1, 1, 0, 0, 0}},
      {"silu(x)", large, {0, 0, 0, 1, 1, 1}},
      {"gelu(x)", large, {0, 0, 0, 1, 1, 1}},
      {"exp(x)", {-kInf, -200, 200}, {0, 0, kInf}},
      {"log(x) + sqrt(x)", {0, kInf}, {kInf, 0}},
      {"softmax(x)[0:1]", {500, 500, -kInf, -500}, {0.25, -0.25, 0, 0}},
      {"log_softmax(x)[0:1]", {-500, 500, -kInf}, {1, -1, 0}},
      {"layer_norm(x)[0:1]", {7, 7}, {158.11388, -158.11388}},
      {"rms_norm(x)[0:1]", {0, 0}, {316.22777, 0}},
      {"sigmoid(x) + tanh(x)", {NAN}, {NAN}},
  });
}

}  // namespace
}  // namespace rnnc::test
