#include "tools/rnnc/random_tensors.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "runtime/core/binding.h"

namespace rnnc::cli {
namespace {

// Built with Clang, the library's real distributions take two long logarithms for every draw.
float uniform(std::mt19937& random) { return (static_cast<float>(random() >> 9) + 0.5F) * 0x1p-22F - 1; }

float normal(std::mt19937& random) {
  const float radius = std::sqrt(-2 * std::log(std::abs(uniform(random))));
  return radius * std::cos(std::numbers::pi_v<float> * uniform(random));
}

template <class Element, class Distribution>
void draw(std::span<Element> values, Distribution distribution, double scale, std::mt19937& random) {
  for (Element& value : values) value = static_cast<Element>(scale * distribution(random));
}

Tensor randomParam(const TensorSpec& spec, std::mt19937& random) {
  Tensor tensor(spec.shape);
  // Three axes are blocks of matrices. With more, all but the first two are a convolution's window.
  const size_t rank = spec.shape.size(), matrixAt = rank == 3 ? 1 : 0;
  const double rows = rank > 1 ? spec.shape[matrixAt] : 1, columns = spec.shape[rank > 1 ? matrixAt + 1 : 0];
  const double window = rank > 3 ? Shape(std::span(spec.shape).subspan(2)).elements() : 1;
  switch (spec.initializer) {
    case Initializer::Fill: std::ranges::fill(tensor.floats(), static_cast<float>(spec.fill)); break;
    case Initializer::Xavier: draw(tensor.floats(), uniform, std::sqrt(6 / ((rows + columns) * window)), random); break;
    case Initializer::Orthogonal:
      draw(tensor.floats(), normal, 1 / std::sqrt(std::max(rows, columns * window)), random);
      break;
    case Initializer::Uniform: draw(tensor.floats(), uniform, spec.fill, random); break;
    case Initializer::Normal: draw(tensor.floats(), normal, spec.fill, random); break;
  }
  return tensor;
}

}  // namespace

Tensors randomParams(const Signature& signature) {
  std::mt19937 random(1);
  Tensors params;
  for (const TensorSpec& spec : signature.tensors) {
    if (spec.role == Role::Param) params[spec.name] = randomParam(spec, random);
  }
  return params;
}

Tensors randomInputs(const Signature& signature, int64_t steps, int64_t batch) {
  std::mt19937 random(2);
  Tensors inputs;
  for (const TensorSpec& spec : signature.tensors) {
    if (spec.role != Role::Input && spec.role != Role::Static) continue;
    Tensor& tensor = inputs[spec.name] = Tensor(shapeOf(spec, steps, batch), dtypeOf(spec));
    if (spec.isToken) {
      draw(tensor.integers(), std::uniform_int_distribution<int64_t>(0, std::max<int64_t>(spec.tokenLimit - 1, 0)), 1,
           random);
    } else {
      draw(tensor.floats(), normal, 1, random);
    }
  }
  return inputs;
}

Tensors randomOutputGrads(const Program& program, int64_t steps, int64_t batch) {
  std::mt19937 random(3);
  Tensors grads;
  for (const TensorSpec& spec : program.backward().signature().tensors) {
    if (!isSeed(spec)) continue;
    Tensor& tensor = grads[spec.name.substr(kSeedPrefix.size())] = Tensor(shapeOf(spec, steps, batch));
    draw(tensor.floats(), normal, 1, random);
  }
  return grads;
}

}  // namespace rnnc::cli
