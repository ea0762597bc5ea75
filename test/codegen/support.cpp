#include "test/codegen/support.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "test/random/case.h"
#include "test/random/compare.h"

namespace rnnc::test {
namespace {

Tensor randomFloats(const Shape& shape, float bound, std::mt19937& random) {
  Tensor tensor(shape);
  std::uniform_real_distribution<float> uniform(-bound, bound);
  std::ranges::generate(tensor.floats(), [&] { return uniform(random); });
  return tensor;
}

Tensor randomTokens(const Shape& shape, int64_t limit, std::mt19937& random) {
  Tensor tensor(shape, DType::I64);
  std::uniform_int_distribution<int64_t> uniform(0, limit - 1);
  std::ranges::generate(tensor.integers(), [&] { return uniform(random); });
  return tensor;
}

template <typename Element>
void fillPadding(std::span<Element> elements, int64_t width, const std::vector<int64_t>& lengths, Element filler) {
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    const int64_t row = i / width;
    if (row / std::ssize(lengths) >= lengths[row % lengths.size()]) elements[i] = filler;
  }
}

}  // namespace

Source inputModel(const std::string& name) { return readSource(std::filesystem::path(RNNC_INPUTS) / name); }

Tensors randomParams(const Signature& signature) {
  std::mt19937 random(1);
  Tensors params;
  for (const TensorSpec& spec : signature.tensors) {
    if (spec.role != Role::Param) continue;
    const float bound = spec.shape.size() > 1 ? 1.5F / std::sqrt(static_cast<float>(spec.shape.back())) : 0.5F;
    params[spec.name] = randomFloats(spec.shape, bound, random);
  }
  return params;
}

Tensors randomArguments(const Signature& signature, const std::vector<int64_t>& lengths) {
  std::mt19937 random(2);
  Tensors arguments = {{"lengths", Tensor::ofIntegers({std::ssize(lengths)}, lengths)}};
  for (const TensorSpec& spec : signature.tensors) {
    if (spec.role == Role::Param || spec.role == Role::Output) continue;
    std::vector<int64_t> shape = spec.shape;
    shape.insert(shape.begin(), std::ssize(lengths));
    if (spec.perStep) shape.insert(shape.begin(), std::ranges::max(lengths));
    Tensor& tensor = arguments[spec.name];
    tensor = spec.isToken ? randomTokens(shape, spec.tokenLimit, random) : randomFloats(shape, 1, random);
    if (spec.perStep && spec.isToken) fillPadding<int64_t>(tensor.integers(), 1, lengths, -1);
    if (spec.perStep && !spec.isToken) fillPadding<float>(tensor.floats(), Shape(spec.shape).elements(), lengths, NAN);
  }
  return arguments;
}

Tensors run(const Source& source, const CompileOptions& options, const Tensors& params, const Tensors& arguments) {
  return Session(compile(source, options), params).run(arguments);
}

void expectAgreement(const Source& source, const CompileOptions& options, const std::vector<int64_t>& lengths) {
  const Program reference = compile(
      source, {.cell = options.cell, .sizes = options.sizes, .device = Device::Reference, .grad = options.grad});
  const Tensors params = randomParams(reference.signature());
  const Tensors arguments = randomArguments(reference.signature(), lengths);
  Session expected(reference, params), actual(compile(source, options), params);
  Tensors outputGrads;
  if (options.grad) {
    std::mt19937 random(3);
    for (const auto& [name, result] : expected.run(arguments))
      outputGrads[name] = randomFloats(result.shape(), 1, random);
  }
  EXPECT_THAT(random::faultsOf(random::evaluate(actual, arguments, outputGrads),
                               random::evaluate(expected, arguments, outputGrads), arguments,
                               random::toleranceOf(options.precision), &reference.signature()),
              testing::IsEmpty());
}

bool haveSameBits(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(a, b, [](const auto& left, const auto& right) {
    return std::ranges::equal(std::as_bytes(left.second.floats()), std::as_bytes(right.second.floats()));
  });
}

}  // namespace rnnc::test
