// A cell holds every number as an f32, so what a narrower type does to a number is written out as arithmetic.
#include <algorithm>
#include <cmath>

#include "frontend/onnx/ops.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

const std::string kWidened =
    "# A number is rounded by taking it from a large one. The reference device has 29 more bits, so needs a larger.\n"
    "fn widened(large) = where(stop_grad(1) + 1e-9 > 1, 536870912 * large, large)";
const std::string kRoundedBy = "fn rounded_by(v, large) = large - (large - v)";
const std::string kLeadingBits = "fn leading_bits(v, factor) = rounded_by(v, v * widened(factor) + v)";
const std::string kToF16 =
    "fn to_f16(v) = surrogate(where(abs(v) < 6.1035156e-05, rounded_by(v, widened(0.75)),\n"
    "                               leading_bits(clamp(v, -65536, 65536), 8192)) / (abs(v) < 65520), v)";
const std::string kToBf16 =
    "fn to_bf16(v) = surrogate(where(abs(v) < 1, leading_bits(v, 65536),\n"
    "                                leading_bits(clamp(v, -3.4e38, 3.4e38) / 1048576, 65536) * 1048576)\n"
    "                          / (abs(v) < 3.3961775e38), v)";
const std::string kWrapped = "fn wrapped(v, least, count) = v - count * floor((v - least) / count)";

/// To the nearest number of `digits` bits. Powers of 2 run from `2 - highest` to `highest`, as frexp counts them.
double narrowed(double number, int digits, int highest) {
  if (!std::isfinite(number)) return number;
  int exponent = 0;
  std::frexp(number, &exponent);
  const double unit = std::ldexp(1.0, std::max(exponent, 3 - highest) - digits);
  const double nearest = std::nearbyint(number / unit) * unit;
  return std::abs(nearest) < std::ldexp(1.0, highest) ? nearest : std::copysign(INFINITY, number);
}

Value converted(Translation& translation, const Value& value, const Formula& formula,
                const std::function<double(double)>& convert) {
  if (!value.floats()) return translation.converted(value, formula, convert);
  Floats floats = *value.floats();
  for (float& number : floats) number = static_cast<float>(convert(number));
  Value result = value;
  result.elements = std::make_shared<const Elements>(std::move(floats));
  return result;
}

Value toInteger(Translation& translation, Value value, const Format& to) {
  if (value.floats()) {
    Integers integers;
    for (float number : *value.floats()) {
      if (value.format.isF64() && std::abs(number) >= kIntegerLimit) fail("it makes an integer of an f64 past 2^24");
      integers.push_back({saturated(number)});
    }
    value = Value::of(value.axes, std::move(integers), Type::Integer);
  }
  if (value.integers()) {
    for (const Integer& integer : *value.integers()) {
      if (integer.offset < to.least || integer.offset > to.most) fail("{} does not fit its new type", integer.offset);
    }
  }
  const auto isSymbol = [](const Integer& integer) { return !integer.isKnown(); };
  const bool isOpen = value.isComputed() ? value.type != Type::Bool : std::ranges::any_of(*value.integers(), isSymbol);
  const bool widens = value.type == Type::Integer && to.least <= value.format.least && to.most >= value.format.most;
  const bool wraps = isOpen && !widens && (to.least > INT32_MIN || to.most < INT32_MAX);
  if (wraps && !value.isComputed()) fail<Fallback>("it casts a size to a type in which it could wrap around");
  if (wraps && to.most > INT32_MAX) fail("it casts to a type in which numbers could wrap around");
  if (value.isComputed() && value.type == Type::Float) {
    // A call checks that the inputs are whole. A cell on its own cannot.
    const Value given = translation.beforeConversion(value);
    const auto isSource = [&](TermId term) { return translation.sourceOf(term).has_value(); };
    if (translation.frame().mode == Mode::Streaming &&
        std::ranges::all_of(originsOf(translation.cell, given.term), isSource)) {
      for (int64_t i = 0; i < given.count(); ++i) {
        const Place place = originOf(translation.cell, {given.term, i});
        translation.boundary.sources[*translation.sourceOf(place.term)].wholeNumbers.insert(place.index);
      }
    }
    value = translation.converted(value, {"trunc($0)"}, [](double number) { return std::trunc(number); });
  }
  value.type = Type::Integer;
  value.format = to;
  return wraps ? wrapped(translation, value) : value;
}

Value integersToFloats(Translation& translation, const Value& value) {
  const Frame& frame = translation.frame();
  Floats floats;
  for (const Integer& integer : *value.integers()) {
    const std::optional<int64_t> number = frame.valueOf(integer);
    if (!number) return translation.inCell(value);
    floats.push_back(static_cast<float>(*number));
  }
  Value result = Value::of(value.axes, std::move(floats), Type::Float);
  result.counted = countedFor(translation, value);
  return result;
}

Value toFloat(Translation& translation, Value value, const Format& to) {
  const bool isExact =
      value.type == Type::Bool || (value.type == Type::Float ? value.format == to : value.format.most <= UINT8_MAX);
  if (value.integers()) value = integersToFloats(translation, value);
  value.type = Type::Float;
  if (isExact || to.digits >= Format().digits) return value;
  if (to.digits == Format::kF16Digits) {
    return converted(translation, value, {"to_f16($0)", Binds::Atom, {kWidened, kRoundedBy, kLeadingBits, kToF16}},
                     [](double number) { return narrowed(number, Format::kF16Digits, 16); });
  }
  return converted(translation, value, {"to_bf16($0)", Binds::Atom, {kWidened, kRoundedBy, kLeadingBits, kToBf16}},
                   [](double number) { return narrowed(number, Format::kBf16Digits, 128); });
}

Values cast(const Call& call, const ElementType& to) {
  Value value = call[0];
  if (to.type == Type::Integer) value = toInteger(call.translation, value, to.format);
  if (to.type == Type::Float) value = toFloat(call.translation, value, to.format);
  if (to.type == Type::Bool && value.type != Type::Bool)
    value = apply(call.translation, "Xor", {value, Value::scalar(0)});
  value.format = to.format;
  return {value};
}

}  // namespace

int64_t saturated(double number) {
  if (std::isnan(number)) fail("it makes an integer of NaN");
  return number >= 0x1p63 ? INT64_MAX : static_cast<int64_t>(std::max(number, -0x1p63));
}

Value wrapped(Translation& translation, const Value& value) {
  const Format format = value.format;
  const int64_t count = format.most - format.least + 1;
  const auto wrap = [format, count](int64_t number) {
    return format.least + (((number % count) - format.least) % count + count) % count;
  };
  if (value.integers()) {
    Integers integers = *value.integers();
    for (Integer& integer : integers) integer.offset = integer.isKnown() ? wrap(integer.offset) : integer.offset;
    Value result = value;
    result.elements = std::make_shared<const Elements>(std::move(integers));
    return result;
  }
  const Formula formula{fmt::format("wrapped($0, {}, {})", format.least, count), Binds::Atom, {kWrapped}};
  return converted(translation, value, formula,
                   [wrap](double number) { return static_cast<double>(wrap(saturated(number))); });
}

void addCastOps(OpTable& table) {
  table["Cast"] = [](const Call& call) { return cast(call, elementTypeOf(call.node.integer("to"))); };
  table["CastLike"] = [](const Call& call) { return cast(call, {call[1].type, call[1].format}); };
}

}  // namespace rnnc::onnx
