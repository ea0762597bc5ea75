#include "frontend/onnx/arrays.h"

#include <numeric>

#include "support/text.h"

namespace rnnc::onnx {

Value numberOf(double number, Type type) {
  return type == Type::Float ? Value::scalar(static_cast<float>(number))
                             : Value::of({}, Integers{{saturated(number)}}, type);
}

Value integersOf(const std::vector<int64_t>& numbers, const Dims& shape) {
  Integers integers;
  integers.reserve(numbers.size());
  for (int64_t number : numbers) integers.push_back({number});
  return Value::of(fixedAxes(shape), std::move(integers), Type::Integer);
}

Value placesAlong(int64_t count, size_t axis, size_t rank) {
  std::vector<int64_t> places(count);
  std::iota(places.begin(), places.end(), 0);
  Dims shape(rank, 1);
  shape[axis] = count;
  return integersOf(places, shape);
}

int64_t integerInput(const Call& call, size_t input) {
  const std::vector<int64_t> numbers = call.translation.knownIntegers(call[input]);
  if (numbers.size() != 1) fail("{} must be a single number", quote(call[input].name));
  return numbers[0];
}

int64_t bounded(int64_t number, int64_t least, std::string_view name) {
  if (number < least || number > kMaxGrownElements) {
    fail("it has {} for {}, which must be from {} to {}", number, quote(name), least, kMaxGrownElements);
  }
  return number;
}

int64_t fixedSize(std::string_view verb, const Value& value, size_t axis) {
  if (!value.axes[axis].isFixed()) refuseAcross(verb, value, axis);
  return value.axes[axis].size;
}

AxisSet axesBetween(size_t begin, size_t end) {
  AxisSet axes;
  for (size_t axis = begin; axis < end; ++axis) axes.insert(axis);
  return axes;
}

Value flattened(const Value& value, size_t begin, size_t end) {
  Dims sizes;
  for (size_t axis = begin; axis < end; ++axis) sizes.push_back(fixedSize("works across", value, axis));
  return withAxes(value, spliced(value.axes, begin, end, {{countOf(sizes)}}));
}

Value partAt(const Value& value, size_t axis, int64_t index) {
  return withAxes(sliced(value, axis, index, 1), spliced(value.axes, axis, axis + 1, {}));
}

Value flipped(const Value& value, size_t axis) {
  const int64_t size = fixedSize("flips", value, axis);
  return size < 2 ? value : sliced(value, axis, size - 1, size, -1);
}

Value padded(Translation& translation, Value value, size_t axis, int64_t before, int64_t after, const Value& fill) {
  const int64_t size = value.axes[axis].size, newSize = size + before + after;
  if (newSize < 0) fail("it cuts {} elements off axis {} of {}", size - newSize, axis, toString(value.axes));
  checkGrowth(spliced(value.axes, axis, axis + 1, {{newSize}}), value.count());
  const auto filling = [&](int64_t count) {
    return translation.conform(withAxes(fill, {}), spliced(value.axes, axis, axis + 1, {{count}}));
  };
  const int64_t begin = std::max<int64_t>(-before, 0), kept = size + std::min<int64_t>(after, 0) - begin;
  if (kept <= 0) return filling(newSize);
  if (kept < size) value = sliced(value, axis, begin, kept);
  before = std::max<int64_t>(before, 0);
  after = std::max<int64_t>(after, 0);
  if (before + after == 0) return value;
  const std::optional<double> number = fill.uniformNumber();
  if (!value.isComputed() || !number || !isLiteral(static_cast<float>(*number))) {
    return concatenated(translation, {filling(before), value, filling(after)}, axis);
  }
  const std::string with = *number == 0 ? "" : ", value = " + literal(static_cast<float>(*number));
  return alongAxes(translation, value, {axis}, "pad", fmt::format(", {}, {}{}", before, after, with), newSize);
}

Value fromFront(const Call& call, const Value& indices, int64_t size) {
  Translation& translation = call.translation;
  if (indices.type != Type::Integer) fail("its indices must be integers");
  if (!indices.isComputed()) {
    std::vector<int64_t> places = translation.knownIntegers(indices);
    for (int64_t& place : places) {
      if (place < -size || place >= size) fail("its index {} is outside an axis of {} elements", place, size);
      if (place < 0) place += size;
    }
    return withAxes(integersOf(places, dimsOf(indices.axes)), indices.axes);
  }
  if (size == 0) fail("its indices are into an axis with no elements");
  const Value count = numberOf(static_cast<double>(size), Type::Integer);
  const Value places = translation.elementwise(
      {"from_start($0, $1)", Binds::Atom, {"fn from_start(step, count) = where(step < 0, step + count, step)"}},
      {indices, count}, Type::Integer);
  const Value isOutside = apply(translation, "Or",
                                {apply(translation, "Less", {places, numberOf(0, Type::Integer)}),
                                 apply(translation, "GreaterOrEqual", {places, count})});
  return translation.checked(places, isOutside, call.node,
                             fmt::format("an index is outside an axis of {} elements", size));
}

Value flatIndex(const Call& call, const Values& indices, const Dims& sizes) {
  Value place = numberOf(0, Type::Integer);
  for (size_t i = 0; i < sizes.size(); ++i) {
    place = apply(call.translation, "Mul", {place, numberOf(static_cast<double>(sizes[i]), Type::Integer)});
    place = apply(call.translation, "Add", {place, fromFront(call, indices[i], sizes[i])});
  }
  return place;
}

}  // namespace rnnc::onnx
