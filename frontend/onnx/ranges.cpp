#include <cmath>

#include "frontend/onnx/arrays.h"
#include "frontend/onnx/row_indices.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// A single number that follows from T, as an integer or cast to a float.
std::optional<Integer> lengthIn(const Translation& translation, const Value& value) {
  if (value.integers())
    return value.integers()->front().grows() ? std::optional(value.integers()->front()) : std::nullopt;
  const auto counted = translation.time.counted.find(value.term);
  return value.isComputed() && counted != translation.time.counted.end() ? std::optional(counted->second)
                                                                         : std::nullopt;
}

/// With a limit that follows from T, the range lies along time.
std::optional<Value> rangeOfFrames(const Call& call) {
  Translation& translation = call.translation;
  const auto isWhole = [](std::optional<double> number) {
    return number && *number == std::trunc(*number) && std::abs(*number) < kIntegerLimit;
  };
  const std::optional<double> start = call[0].uniformNumber(), step = call[2].uniformNumber();
  const std::optional<Integer> limit = lengthIn(translation, call[1]);
  if (!limit || !isWhole(start) || !isWhole(step) || *step < 1) return std::nullopt;
  const auto count = translation.paces().quotientOf(limit->plus(saturated(*step - 1 - *start)), saturated(*step));
  const Axis axis = count ? translation.axisOfSize(*count) : Axis();
  // With a fixed T, a constant serves as well.
  if (!axis.is(kTime) || (translation.frame().steps && *limit != kSteps)) return std::nullopt;
  checkGrowth({axis});
  Value numbers = frameNumbers(translation, axis.length);
  numbers.type = call[0].type;
  return apply(translation, "Add", {apply(translation, "Mul", {numbers, call[2]}), call[0]});
}

Value rangeOfFloats(const Call& call) {
  const std::optional<double> start = call[0].uniformNumber(), limit = call[1].uniformNumber(),
                              step = call[2].uniformNumber();
  if (!start || !limit || !step) fail<Fallback>("it needs its bounds before the model runs");
  const double count = std::max(std::ceil(static_cast<float>((*limit - *start) / *step)), 0.0F);
  if (!(count <= kMaxGrownElements)) fail("it makes more than {} numbers", kMaxGrownElements);
  Floats numbers(static_cast<size_t>(count));
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<float>(*start + static_cast<double>(i) * *step);
  const Axes axes{{std::ssize(numbers)}};
  return Value::of(axes, std::move(numbers), Type::Float);
}

Values range(const Call& call) {
  Translation& translation = call.translation;
  if (call[0].count() != 1 || call[1].count() != 1 || call[2].count() != 1) fail("its inputs must be single numbers");
  if (const std::optional<Value> rows = rangeOfSequences(call)) return {*rows};
  if (const std::optional<Value> frames = rangeOfFrames(call)) return {*frames};
  if (call[0].type == Type::Float) return {rangeOfFloats(call)};
  const int64_t limit = translation.knownIntegers(call[1])[0], step = translation.knownIntegers(call[2])[0];
  if (step == 0) fail("its step is 0");
  Integers numbers;
  for (int64_t number = translation.knownIntegers(call[0])[0]; step > 0 ? number < limit : number > limit;) {
    if (std::ssize(numbers) == kMaxGrownElements) fail("it makes more than {} numbers", kMaxGrownElements);
    numbers.push_back({number});
    if (__builtin_add_overflow(number, step, &number)) break;
  }
  return {Value::list(std::move(numbers))};
}

}  // namespace

void addRangeOp(OpTable& table) { table["Range"] = range; }

}  // namespace rnnc::onnx
