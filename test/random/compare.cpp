#include "test/random/compare.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace rnnc::random {
namespace {

/// A tensor of zeros has no relative error, so its norm counts as this.
constexpr double kSmallestNorm = 1e-3;

double errorOf(const Tensor& gotTensor, const Tensor& expectedTensor) {
  if (expectedTensor.dtype() == DType::I64) {
    return std::ranges::equal(gotTensor.integers(), expectedTensor.integers())
               ? 0
               : std::numeric_limits<double>::infinity();
  }
  const std::span<const float> got = gotTensor.floats(), expected = expectedTensor.floats();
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
  const std::span<const float> numbers = tensor.floats();
  for (int64_t i = 0; i < shape.elements(); ++i) {
    const int64_t row = i / (shape.elements() / (shape[0] * shape[1]));
    if (row / shape[1] >= lengths[row % shape[1]] && numbers[i] != 0) return i;
  }
  return -1;
}

bool hasSteps(std::string_view name, const Tensor& tensor, const Signature* signature) {
  if (!signature) return tensor.shape().rank() == 3;
  if (name.starts_with(kGradientPrefix)) name.remove_prefix(kGradientPrefix.size());
  return std::ranges::any_of(signature->tensors,
                             [&](const TensorSpec& spec) { return spec.name == name && spec.perStep; });
}

}  // namespace

double toleranceOf(Precision precision) {
  if (precision == Precision::Int8) return 5e-2;
  return precision == Precision::F32 ? 2e-5 : precision == Precision::Bf16 ? 2e-2 : 3e-3;
}

double largestError(const Tensors& got, const Tensors& expected) {
  double largest = 0;
  for (const auto& [name, tensor] : expected) largest = std::max(largest, errorOf(got.at(name), tensor));
  return largest;
}

std::vector<std::string> faultsOf(const Tensors& got, const Tensors& expected, const Tensors& arguments,
                                  double tolerance, const Signature* signature) {
  std::vector<std::string> faults;
  const auto lengths = arguments.find("lengths");
  for (const auto& [name, wanted] : expected) {
    const Tensor& tensor = got.at(name);
    if (wanted.dtype() == DType::I64) {
      if (errorOf(tensor, wanted) > 0) faults.push_back(fmt::format("{} has other ints than expected", name));
      continue;
    }
    const bool isOfParam =
        name.starts_with(kGradientPrefix) && !arguments.contains(name.substr(kGradientPrefix.size()));
    const bool hasPadding = lengths != arguments.end() && !isOfParam && hasSteps(name, tensor, signature);
    const int64_t stray = hasPadding ? firstNonZeroInPadding(tensor, lengths->second.integers()) : -1;
    if (const double error = errorOf(tensor, wanted); error > tolerance) {
      faults.push_back(fmt::format("{} is off by {:.1e}: {}", name, error,
                                   describeElement(tensor, wanted, worstElement(tensor.floats(), wanted.floats()))));
    } else if (stray >= 0) {
      faults.push_back(fmt::format("{} is not zero in its padding: {}", name, describeElement(tensor, wanted, stray)));
    }
  }
  return faults;
}

}  // namespace rnnc::random
