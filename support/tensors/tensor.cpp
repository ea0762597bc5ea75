#include "rnnc/tensor.h"

#include <fmt/format.h>

#include <new>

#include "support/text.h"

namespace rnnc {
namespace {

template <class Element, class Values>
auto& valuesAs(Values& values) {
  auto* found = std::get_if<std::vector<Element>>(&values);
  if (!found) fail("the tensor holds {}", values.index() == 0 ? "floats, not integers" : "integers, not floats");
  return *found;
}

void checkCount(const Shape& shape, size_t count) {
  if (std::cmp_not_equal(shape.elements(), count)) {
    fail("a tensor of shape {} needs {} values, not {}", toString(shape), shape.elements(), count);
  }
}

}  // namespace

Shape::Shape(std::span<const int64_t> dimensions) : rank_(dimensions.size()) {
  // The limit passes over zeros, so that no product of dimensions can overflow later.
  constexpr int64_t kMaxElements = int64_t{1} << 48;
  if (rank_ > kMaxRank) fail("a shape has {} dimensions; the limit is {}", rank_, kMaxRank);
  int64_t product = 1;
  for (size_t axis = 0; axis < rank_; ++axis) {
    const int64_t dimension = dimensions[axis];
    if (dimension < 0) fail("the shape [{}] has a negative dimension", fmt::join(dimensions, ", "));
    if (__builtin_mul_overflow(product, std::max<int64_t>(dimension, 1), &product) || product > kMaxElements) {
      fail("the shape [{}] is too large; the limit is 2^48 elements", fmt::join(dimensions, ", "));
    }
    dimensions_[axis] = dimension;
    elements_ *= dimension;
  }
}

Tensor::Tensor(const Shape& shape, DType dtype) : shape_(shape) {
  try {
    if (dtype == DType::F32) {
      values_ = std::vector<float>(shape.elements());
    } else {
      values_ = std::vector<int64_t>(shape.elements());
    }
  } catch (const std::bad_alloc&) {
    fail("out of memory for a tensor of shape {}", toString(shape));
  }
}

Tensor Tensor::ofFloats(const Shape& shape, std::vector<float> values) {
  checkCount(shape, values.size());
  Tensor tensor;
  tensor.shape_ = shape;
  tensor.values_ = std::move(values);
  return tensor;
}

Tensor Tensor::ofIntegers(const Shape& shape, std::vector<int64_t> values) {
  checkCount(shape, values.size());
  Tensor tensor;
  tensor.shape_ = shape;
  tensor.values_ = std::move(values);
  return tensor;
}

std::span<float> Tensor::floats() { return valuesAs<float>(values_); }
std::span<const float> Tensor::floats() const { return valuesAs<float>(values_); }
std::span<int64_t> Tensor::integers() { return valuesAs<int64_t>(values_); }
std::span<const int64_t> Tensor::integers() const { return valuesAs<int64_t>(values_); }

Tensor::operator View() & {
  return std::visit([&](auto& values) { return View(values.data(), shape_); }, values_);
}

Tensor::operator ConstView() const {
  return std::visit([&](const auto& values) { return ConstView(values.data(), shape_); }, values_);
}

}  // namespace rnnc
