#include "test/random/compare.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace rnnc::random {
namespace {

/// A tensor of zeros has no relative error, so its norm counts as this.
constexpr double kSmallestNorm = 1e-3;

double errorOf(std::span<const float> got, std::span<const float> expected) {
  double distance = 0, norm = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double wanted = expected[i], difference = got[i] - wanted;
    distance += difference * difference;
    norm += wanted * wanted;
  }
  const double error = std::sqrt(distance) / std::max(std::sqrt(norm), kSmallestNorm);
  return std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
}

std::string describeElement(const Tensor& got, const Tensor& expected, int64_t index) {
  std::vector<int64_t> place(got.shape().rank());
  for (int64_t rest = index, axis = std::ssize(place) - 1; axis >= 0; rest /= got.shape()[axis--]) {
    place[axis] = rest % got.shape()[axis];
  }
  return fmt::format("{} is {}, expected {}", place, got.floats()[index], expected.floats()[index]);
}

int64_t worstElement(std::span<const float> got, std::span<const float> expected) {
  int64_t worst = 0;
  for (int64_t i = 0; i < std::ssize(got); ++i) {
    if (std::isnan(got[i])) return i;
    if (std::abs(got[i] - expected[i]) > std::abs(got[worst] - expected[worst])) worst = i;
  }
  return worst;
}

/// -1 if there is none.
int64_t firstNonZeroInPadding(const Tensor& tensor, std::span<const int64_t> lengths) {
  const Shape& shape = tensor.shape();
  if (shape.rank() != 3) return -1;
  const std::span<const float> numbers = tensor.floats();
  for (int64_t i = 0; i < shape.elements(); ++i) {
    const int64_t row = i / shape[2];
    if (row / shape[1] >= lengths[row % shape[1]] && numbers[i] != 0) return i;
  }
  return -1;
}

}  // namespace

double toleranceOf(Precision precision) {
  if (precision == Precision::Int8) return 5e-2;
  return precision == Precision::F32 ? 2e-5 : precision == Precision::Bf16 ? 2e-2 : 3e-3;
}

double largestError(const Tensors& got, const Tensors& expected) {
  double largest = 0;
  for (const auto& [name, tensor] : expected)
    largest = std::max(largest, errorOf(got.at(name).floats(), tensor.floats()));
  return largest;
}

std::vector<std::string> faultsOf(const Tensors& got, const Tensors& expected, const Tensors& arguments,
                                  double tolerance) {
  std::vector<std::string> faults;
  const auto lengths = arguments.find("lengths");
  for (const auto& [name, wanted] : expected) {
    const Tensor& tensor = got.at(name);
    const bool isOfParam =
        name.starts_with(kGradientPrefix) && !arguments.contains(name.substr(kGradientPrefix.size()));
    const bool hasPadding = lengths != arguments.end() && !isOfParam;
    const int64_t stray = hasPadding ? firstNonZeroInPadding(tensor, lengths->second.integers()) : -1;
    if (const double error = errorOf(tensor.floats(), wanted.floats()); error > tolerance) {
      faults.push_back(fmt::format("{} is off by {:.1e}: {}", name, error,
                                   describeElement(tensor, wanted, worstElement(tensor.floats(), wanted.floats()))));
    } else if (stray >= 0) {
      faults.push_back(fmt::format("{} is not zero in its padding: {}", name, describeElement(tensor, wanted, stray)));
    }
  }
  return faults;
}

}  // namespace rnnc::random
