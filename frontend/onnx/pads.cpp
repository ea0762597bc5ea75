#include "frontend/onnx/arrays.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// The element that a place outside an axis repeats.
int64_t sourceOf(std::string_view mode, int64_t place, int64_t size) {
  if (mode == "edge" || size == 1) return std::clamp<int64_t>(place, 0, size - 1);
  const int64_t period = mode == "wrap" ? size : 2 * (size - 1), phase = (place % period + period) % period;
  return phase < size ? phase : period - phase;
}

Value paddedWithItself(Translation& translation, Value value, size_t axis, int64_t before, int64_t after,
                       std::string_view mode) {
  value = padded(translation, value, axis, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0),
                 numberOf(0, value.type));
  before = std::max<int64_t>(before, 0);
  after = std::max<int64_t>(after, 0);
  const int64_t size = value.axes[axis].size;
  if (before + after == 0) return value;
  if (size == 0) fail("{} has no elements to pad axis {} with", quote(value.name), axis);
  checkGrowth(spliced(value.axes, axis, axis + 1, {{size + before + after}}), value.count());
  if (value.isComputed() && size > 1) {
    const std::string_view name = mode == "edge" ? "replicate" : mode == "wrap" ? "circular" : mode;
    return alongAxes(translation, value, {axis}, "pad", fmt::format(", {}, {}, mode = \"{}\"", before, after, name),
                     size + before + after);
  }
  std::vector<int64_t> places;
  for (int64_t place = -before; place < size + after; ++place) places.push_back(sourceOf(mode, place, size));
  return taken(value, axis, places);
}

/// What it pads the end with may follow from T, as when that is rounded up to a stride.
Value paddedSteps(Translation& translation, Value value, size_t axis, int64_t before, const Integer& after,
                  std::string_view mode, const Value& fill) {
  const Integer old = lengthOf(value);
  const std::optional<Integer> length = translation.paces().sumOf(old, after);
  if (!length || length->rate() != old.rate()) refuseAcross("pads", value, axis);
  const bool addsAtEnd = translation.paces().lesserOf(old, *length) != *length;
  // A reflection, or a wrap, of the start holds later frames.
  if (mode != "constant" && (addsAtEnd || (mode != "edge" && before > 0)))
    refuseAcross("pads with other parts of", value, axis);
  value = withLength(translation, value, axis, *length, fill);
  if (mode == "constant" || before <= 0) return paddedInTime(translation, value, axis, before, 0, fill);
  const Value first = overTime(translation, OverTime::First, value);
  Value result =
      prependedInTime(translation, repeated(first, spliced(first.axes, axis, axis + 1, {{before}})), value, axis);
  if (value.isComputed() && value.order.lag > 0) translation.time.paddedWithFirst[result.term] = {value, result.head};
  return result;
}

Values pad(const Call& call) {
  Translation& translation = call.translation;
  Value value = call[0];
  const std::string mode = call.node.text("mode", "constant");
  if (!isAnyOf(mode, {"constant", "reflect", "edge", "wrap"})) fail("its attribute 'mode' is {}", quote(mode));
  const Value fill = call.has(2) && call[2].count() > 0 ? call[2] : numberOf(call.node.number("value", 0), value.type);
  if (fill.count() != 1 || hasRole(fill.axes, kTime) || hasRole(fill.axes, kBatch)) {
    fail("{} must be a single number", quote(fill.name));
  }
  const Dims axes = translation.knownIntegers(call.has(3) ? call[3] : placesAlong(value.rank(), 0, 1));
  const Dims& listed = call.node.attribute("pads").integers;
  const Integers pads = translation.integers(call.has(1) ? call[1] : integersOf(listed, {std::ssize(listed)}));
  if (pads.size() != 2 * axes.size()) fail("it has {} pads for {} axes", pads.size(), axes.size());

  const auto count = [&](size_t i) { return bounded(translation.known(pads[i]), -kMaxGrownElements, "pads"); };
  std::optional<size_t> time;
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t axis = value.axisAt(axes[i]);
    if (value.axes[axis].is(kTime)) {
      time = i;
      continue;
    }
    const int64_t before = count(i), after = count(axes.size() + i);
    if (before == 0 && after == 0) continue;
    fixedSize("pads", value, axis);
    value = mode == "constant" ? padded(translation, value, axis, before, after, fill)
                               : paddedWithItself(translation, value, axis, before, after, mode);
  }
  if (!time) return {value};
  const size_t end = axes.size() + *time;
  const Integer after = translation.frame().valueOf(pads[end]) ? Integer{count(end)} : pads[end];
  return {paddedSteps(translation, value, value.axisAt(axes[*time]), count(*time), after, mode, withAxes(fill, {}))};
}

}  // namespace

void addPadOp(OpTable& table) { table["Pad"] = pad; }

}  // namespace rnnc::onnx
