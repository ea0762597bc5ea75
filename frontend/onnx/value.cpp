#include "frontend/onnx/value.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "support/text.h"

namespace rnnc::onnx {
namespace {

std::vector<int64_t> stridesOf(const Axes& axes) {
  std::vector<int64_t> strides(axes.size(), 1);
  for (size_t axis = axes.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * axes[axis].size;
  return strides;
}

Value strided(const Value& value, const Axes& axes, std::span<const int64_t> strides) {
  Value result = withAxes(value, axes);
  if (std::ranges::equal(strides, stridesOf(axes)) && result.count() == value.count()) return result;
  const auto copy = [&]<class List>(const List& from) {
    List to(result.count());
    std::vector<int64_t> place(axes.size());
    int64_t offset = 0;
    for (auto& element : to) {
      element = from[offset];
      for (size_t axis = axes.size(); axis-- > 0;) {
        offset += strides[axis];
        if (++place[axis] < axes[axis].size) break;
        offset -= strides[axis] * std::exchange(place[axis], 0);
      }
    }
    return std::make_shared<const Elements>(std::move(to));
  };
  result.elements = std::visit(copy, *value.elements);
  return result;
}

/// The elements of the axes from `begin` to `end`.
int64_t countBetween(const Axes& axes, size_t begin, size_t end) {
  return countOf(Axes(axes.begin() + begin, axes.begin() + end));
}

}  // namespace

Axes fixedAxes(std::span<const int64_t> sizes) {
  Axes axes;
  for (int64_t size : sizes) axes.push_back({size});
  return axes;
}

int64_t countOf(const Axes& axes) {
  std::vector<int64_t> sizes;
  for (const Axis& axis : axes) sizes.push_back(axis.size);
  return Shape(sizes).elements();
}

bool hasRole(const Axes& axes, char role) {
  return std::ranges::any_of(axes, [&](const Axis& axis) { return axis.roles.find(role) != std::string::npos; });
}

std::string toString(const Axes& axes) {
  std::vector<std::string> sizes;
  for (const Axis& axis : axes) {
    sizes.push_back(axis.isFixed() ? std::to_string(axis.size) : fmt::format("{}", fmt::join(axis.roles, "*")));
  }
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

Integer Integer::sizeOf(const Axis& axis) {
  return axis.isFixed() ? Integer{axis.size} : Integer{0, 1, hasRole({axis}, kTime), hasRole({axis}, kBatch)};
}

Value Value::of(Axes axes, Elements elements, Type type) {
  return {std::move(axes), std::make_shared<const Elements>(std::move(elements)), type};
}

Value Value::of(const Tensor& tensor, Type type) {
  Axes axes = fixedAxes({tensor.shape().begin(), tensor.shape().end()});
  if (tensor.dtype() == DType::F32) {
    return of(std::move(axes), Floats(tensor.floats().begin(), tensor.floats().end()), Type::Float);
  }
  Integers integers;
  integers.reserve(tensor.integers().size());
  for (int64_t number : tensor.integers()) integers.push_back({type == Type::Bool ? number != 0 : number});
  return of(std::move(axes), std::move(integers), type == Type::Bool ? type : Type::Integer);
}

Value Value::list(Integers integers) {
  Axes axes{{std::ssize(integers)}};
  return of(std::move(axes), std::move(integers), Type::Integer);
}

bool Value::isUniform() const {
  const auto uniform = [](const auto& list) {
    return !list.empty() && std::ranges::adjacent_find(list, std::not_equal_to()) == list.end();
  };
  return std::visit(uniform, *elements);
}

std::optional<double> Value::uniformNumber() const {
  if (lanes() || rowIndex != RowIndex::None || !isUniform()) return std::nullopt;
  if (floats()) return floats()->front();
  return integers()->front().isKnown() ? std::optional<double>(integers()->front().offset) : std::nullopt;
}

size_t Value::axisAt(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) fail("{}, of shape {}, has no axis {}", quote(name), toString(axes), axis);
  return axis < 0 ? axis + rank() : axis;
}

void checkGrowth(const Axes& axes, int64_t from) {
  // An empty tensor's other axes count too, since ops list the indices along them.
  Axes filled = axes;
  for (Axis& axis : filled) axis.size = std::max<int64_t>(axis.size, 1);
  if (countOf(filled) > std::max(kMaxGrownElements, from)) {
    fail("it makes a tensor of shape {}; the limit is {} elements", toString(axes), kMaxGrownElements);
  }
}

Value withAxes(Value value, Axes axes) {
  value.axes = std::move(axes);
  return value;
}

Value transposed(const Value& value, std::span<const size_t> permutation) {
  const std::vector<int64_t> old = stridesOf(value.axes);
  Axes axes;
  std::vector<int64_t> strides;
  for (size_t axis : permutation) {
    axes.push_back(value.axes[axis]);
    strides.push_back(old[axis]);
  }
  return strided(value, axes, strides);
}

Value repeated(const Value& value, const Axes& axes) {
  checkGrowth(axes, value.count());
  std::vector<int64_t> strides = stridesOf(value.axes);
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (value.axes[axis].size != axes[axis].size) strides[axis] = 0;
  }
  return strided(value, axes, strides);
}

Value taken(const Value& value, size_t axis, std::span<const int64_t> indices) {
  Value result = value;
  result.axes[axis].size = std::ssize(indices);
  checkGrowth(result.axes, value.count());
  const int64_t inner = countBetween(value.axes, axis + 1, value.axes.size()), block = inner * value.axes[axis].size;
  const auto copy = [&]<class List>(const List& from) {
    List to;
    to.reserve(result.count());
    for (auto begin = from.begin(); begin != from.end(); begin += block) {
      for (int64_t index : indices) to.insert(to.end(), begin + index * inner, begin + (index + 1) * inner);
    }
    return std::make_shared<const Elements>(std::move(to));
  };
  result.elements = std::visit(copy, *value.elements);
  return result;
}

Value joined(const Values& parts, size_t axis) {
  Value result = parts.front();
  result.axes[axis].size = 0;
  std::set<const Elements*> seen;
  int64_t distinct = 0;
  for (const Value& part : parts) {
    result.axes[axis].size += part.axes[axis].size;
    if (seen.insert(part.elements.get()).second) distinct += part.count();
    if (part.counted != result.counted) result.counted.reset();
    checkGrowth(result.axes, 2 * distinct);
  }
  const int64_t outer = result.count() == 0 ? 0 : countBetween(result.axes, 0, axis);
  const auto copy = [&]<class List>(const List&) {
    List to;
    to.reserve(result.count());
    for (int64_t i = 0; i < outer; ++i) {
      for (const Value& part : parts) {
        const List& from = std::get<List>(*part.elements);
        const int64_t block = std::ssize(from) / outer;
        to.insert(to.end(), from.begin() + i * block, from.begin() + (i + 1) * block);
      }
    }
    return std::make_shared<const Elements>(std::move(to));
  };
  result.elements = std::visit(copy, *parts.front().elements);
  return result;
}

}  // namespace rnnc::onnx
