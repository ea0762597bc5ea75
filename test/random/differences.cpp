#include "test/random/differences.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <optional>

#include "test/random/compare.h"
#include "test/random/random.h"

namespace rnnc::random {
namespace {

/// Every number is a multiple of this, so that adding a step to it is exact in f32.
constexpr float kGrid = 0x1p-20F;
/// A smaller step is less likely to cross a kink, but magnifies the rounding of the results more.
constexpr std::array kSteps{0x1p-8F, 0x1p-9F, 0x1p-10F, 0x1p-11F, 0x1p-12F, 0x1p-13F, 0x1p-14F};
constexpr double kTolerance = 1e-3;
/// The reference computes in f64, so a result's one rounding is that to f32.
constexpr double kRounding = 0x1p-24;

struct Loss {
  double value = 0;
  /// Several standard deviations of the rounding in `value`.
  double noise = 0;
};

struct Slope {
  double value, uncertainty;
};

void snapToGrid(Tensors& tensors) {
  for (auto& [name, tensor] : tensors) {
    if (tensor.dtype() != DType::F32) continue;
    for (float& number : tensor.floats()) number = std::round(number / kGrid) * kGrid;
  }
}

class Prober {
 public:
  explicit Prober(Case& test)
      : test_(test), session_(compile(test.source, {.device = Device::Reference}), test.weights) {}

  /// Empty if the loss is not smooth within two steps. It does not know the derived gradient, so it cannot excuse one.
  std::optional<Slope> slope(Tensor& tensor, std::span<const float> direction, float step) {
    const Tensor centre = tensor;
    std::array<Loss, 5> at;
    for (int offset = -2; offset <= 2; ++offset) {
      for (size_t i = 0; i < direction.size(); ++i) {
        tensor.floats()[i] = centre.floats()[i] + static_cast<float>(offset) * step * direction[i];
      }
      at[offset + 2] = loss();
    }
    tensor = centre;

    const double value = (at[3].value - at[1].value) / (2 * step);
    const double uncertainty = kTolerance * std::abs(value) + 2 * at[2].noise / step;
    // Third differences bound the error of the central one: a kink or a jump that shifts it shows in them as much.
    for (const int first : {0, 1}) {
      const double third = at[first + 3].value - 3 * at[first + 2].value + 3 * at[first + 1].value - at[first].value;
      if (std::abs(third) / step > uncertainty) return std::nullopt;
    }
    return Slope{value, uncertainty};
  }

 private:
  Loss loss() {
    session_.update(test_.weights);
    double sum = 0, squares = 0;
    for (const auto& [name, result] : session_.run(test_.arguments)) {
      if (result.dtype() != DType::F32) continue;
      const std::span<const float> weights = test_.outputGrads.at(name).floats();
      for (size_t i = 0; i < weights.size(); ++i) {
        if (std::isnan(weights[i])) continue;  // Padding.
        const double term = static_cast<double>(weights[i]) * result.floats()[i];
        sum += term;
        squares += term * term;
      }
    }
    return {sum, 2 * kRounding * std::sqrt(squares)};
  }

  Case& test_;
  Session session_;
};

}  // namespace

DifferenceReport compareWithDifferences(Case test) {
  snapToGrid(test.weights);
  snapToGrid(test.arguments);
  Session session(compile(test.source, test.options), test.weights);
  const Tensors results = evaluate(session, test.arguments, test.outputGrads);
  Prober prober(test);
  Random random(test.seed, 4);

  DifferenceReport report;
  const auto compare = [&](const std::string& name, Tensor& tensor) {
    const std::span<const float> gradient = results.at(std::string(kGradientPrefix) + name).floats();
    for (const float step : kSteps) {
      std::vector<float> direction(gradient.size());
      double derived = 0;
      for (size_t i = 0; i < gradient.size(); ++i) {
        direction[i] = random.chance(0.5) ? 1 : -1;
        derived += static_cast<double>(direction[i]) * gradient[i];
      }
      const std::optional<Slope> slope = prober.slope(tensor, direction, step);
      if (!slope) continue;
      if (!(std::abs(derived - slope->value) <= slope->uncertainty)) {
        report.faults.push_back(fmt::format("the slope along {} is {:.6g} by its gradient, but {:.6g} +- {:.1e}", name,
                                            derived, slope->value, slope->uncertainty));
      }
      return true;
    }
    return false;
  };
  for (Tensors* tensors : {&test.weights, &test.arguments}) {
    for (auto& [name, tensor] : *tensors) {
      if (tensor.dtype() == DType::F32) ++(compare(name, tensor) ? report.compared : report.kinked);
    }
  }
  return report;
}

}  // namespace rnnc::random
