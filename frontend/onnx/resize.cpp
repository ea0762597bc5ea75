// Resizing is done axis by axis: each place of the result is a weighted sum of a few places of the input.
#include <cmath>

#include "frontend/onnx/arrays.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

struct Stretch {
  size_t axis;
  int64_t from, to;
  float scale;
  /// The part of the axis that "tf_crop_and_resize" takes, as shares of it.
  float begin = 0, end = 1;
};

bool isOldForm(const Call& call) { return call.node.op == "Upsample" || call.translation.opset < 11; }

std::string mappingOf(const Call& call) {
  return call.node.text("coordinate_transformation_mode", isOldForm(call) ? "asymmetric" : "half_pixel");
}

/// Where a place of the result lies in the input. It is f32 as in ONNX Runtime, so that ties fall the same way.
float sourceOf(std::string_view mapping, const Stretch& stretch, int64_t place) {
  const auto x = static_cast<float>(place), from = static_cast<float>(stretch.from),
             to = static_cast<float>(stretch.to);
  const float centred = (x + 0.5F) / stretch.scale - 0.5F;
  if (mapping == "half_pixel") return centred;
  if (mapping == "half_pixel_symmetric") return from / 2 * (1 - to / (stretch.scale * from)) + centred;
  if (mapping == "pytorch_half_pixel") return to > 1 ? centred : 0;
  if (mapping == "tf_half_pixel_for_nn") return (x + 0.5F) / stretch.scale;
  if (mapping == "asymmetric") return x / stretch.scale;
  if (mapping == "align_corners") return to > 1 ? x * (from - 1) / (to - 1) : 0;
  if (mapping != "tf_crop_and_resize") fail("its attribute 'coordinate_transformation_mode' is {}", quote(mapping));
  if (to == 1) return (stretch.begin + stretch.end) / 2 * (from - 1);
  return stretch.begin * (from - 1) + x * (stretch.end - stretch.begin) * (from - 1) / (to - 1);
}

Dims nearestPlaces(const Call& call, const Stretch& stretch, const Floats& sources) {
  const std::string rounding = call.node.text("nearest_mode", !isOldForm(call)    ? "round_prefer_floor"
                                                              : stretch.scale < 1 ? "ceil"
                                                                                  : "floor");
  if (!isAnyOf(rounding, {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})) {
    fail("its attribute 'nearest_mode' is {}", quote(rounding));
  }
  Dims places;
  for (double x : sources) {
    const double rounded = rounding == "floor"               ? std::floor(x)
                           : rounding == "ceil"              ? std::ceil(x)
                           : rounding == "round_prefer_ceil" ? std::floor(x + 0.5)
                                                             : std::ceil(x - 0.5);
    places.push_back(std::clamp<int64_t>(saturated(rounded), 0, stretch.from - 1));
  }
  return places;
}

bool onlyRepeats(const Stretch& stretch, const Dims& places) {
  if (stretch.to % stretch.from != 0) return false;
  int64_t place = 0;
  return std::ranges::all_of(places, [&](int64_t source) { return source == place++ / (stretch.to / stretch.from); });
}

Value withCopies(const Value& value, size_t axis, int64_t copies) {
  const auto apart = [&](int64_t count) { return spliced(value.axes, axis + 1, axis + 1, {{count}}); };
  return flattened(repeated(withAxes(value, apart(1)), apart(copies)), axis, axis + 2);
}

Value nearest(const Call& call, const Value& value, const Stretch& stretch, const Floats& sources) {
  const Dims places = nearestPlaces(call, stretch, sources);
  return onlyRepeats(stretch, places) ? withCopies(value, stretch.axis, stretch.to / stretch.from)
                                      : taken(value, stretch.axis, places);
}

/// Any other resizing of time looks ahead, or depends on T.
Value withFramesRepeated(const Call& call, const Value& value, size_t axis, float scale) {
  constexpr int64_t kFrames = 3;
  const std::string mapping = mappingOf(call);
  const int64_t copies = scale < Paces::kLongestPeriod ? static_cast<int64_t>(scale) : 0;
  if (!value.axes[axis].is(kTime) || static_cast<float>(copies) != scale ||
      call.node.text("mode", "nearest") != "nearest" || isAnyOf(mapping, {"align_corners", "tf_crop_and_resize"})) {
    refuseAcross("resizes", value, axis);
  }
  const Stretch some{axis, kFrames, kFrames * copies, scale};
  Floats sources;
  for (int64_t place = 0; place < some.to; ++place) sources.push_back(sourceOf(mapping, some, place));
  if (!onlyRepeats(some, nearestPlaces(call, some, sources))) refuseAcross("resizes", value, axis);
  return overWindows(call.translation, value, axis, {.copies = copies},
                     [&](const Value& frames) { return withCopies(frames, axis, copies); });
}

double cubicWeight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

Value interpolated(const Call& call, const Value& value, const Stretch& stretch, const Floats& sources, bool isCubic) {
  Translation& translation = call.translation;
  if (value.type != Type::Float) fail("it interpolates integers");
  const double squeeze = call.node.integer("antialias", 0) != 0 ? std::min(stretch.scale, 1.0F) : 1;
  const int64_t reach = bounded(saturated(std::ceil((isCubic ? 2 : 1) / squeeze)), 1, "the reach of its filter");
  const bool skipsOutside = call.node.integer("exclude_outside", 0) != 0;
  const double a = call.node.number("cubic_coeff_a", -0.75F);
  const Dims shape{2 * reach, stretch.to};
  checkGrowth(fixedAxes(shape));
  Dims places(countOf(shape));
  Floats weights(places.size());
  for (int64_t i = 0; i < stretch.to; ++i) {
    const double x = std::clamp<double>(sources[i], -1, static_cast<double>(stretch.from));
    double total = 0;
    for (int64_t tap = 0; tap < shape[0]; ++tap) {
      const int64_t place = saturated(std::floor(x)) + 1 - reach + tap, at = tap * stretch.to + i;
      const double distance = std::abs(static_cast<double>(place) - x) * squeeze;
      places[at] = std::clamp<int64_t>(place, 0, stretch.from - 1);
      if (skipsOutside && places[at] != place) continue;
      weights[at] = static_cast<float>(isCubic ? cubicWeight(distance, a) : std::max(1 - distance, 0.0));
      total += weights[at];
    }
    for (int64_t tap = 0; tap < shape[0] && total != 0; ++tap)
      weights[tap * stretch.to + i] /= static_cast<float>(total);
  }
  const Value taps = gathered(call, value, stretch.axis, integersOf(places, shape));
  Axes axes = fixedAxes(shape);
  axes.resize(taps.axes.size() - stretch.axis);
  const Value terms = apply(translation, "Mul", {taps, Value::of(axes, std::move(weights), Type::Float)});
  return partAt(reduced(translation, terms, {stretch.axis}, Reduction::Sum), stretch.axis, 0);
}

Value stretched(const Call& call, const Value& value, const Stretch& stretch) {
  const std::string mode = call.node.text("mode", "nearest"), mapping = mappingOf(call);
  if (!isAnyOf(mode, {"nearest", "linear", "bilinear", "cubic"})) fail("its attribute 'mode' is {}", quote(mode));
  const Axes axes = spliced(value.axes, stretch.axis, stretch.axis + 1, {{stretch.to}});
  checkGrowth(axes, value.count());
  if (countOf(axes) == 0) return call.translation.conform(numberOf(0, value.type), axes);
  if (stretch.from == 0) fail("{} has no elements", quote(value.name));
  Floats sources;
  Integers isInside;
  for (int64_t place = 0; place < stretch.to; ++place) {
    sources.push_back(sourceOf(mapping, stretch, place));
    if (!std::isfinite(sources.back())) fail("its scales or its region are not finite");
    isInside.push_back({sources.back() >= 0 && sources.back() <= static_cast<float>(stretch.from - 1)});
  }
  Value result = mode == "nearest" ? nearest(call, value, stretch, sources)
                                   : interpolated(call, value, stretch, sources, mode == "cubic");
  if (mapping != "tf_crop_and_resize") return result;
  Axes along{{stretch.to}};
  along.resize(axes.size() - stretch.axis);
  const Value outside = numberOf(call.node.number("extrapolation_value", 0), value.type);
  return apply(call.translation, "Where", {Value::of(along, std::move(isInside), Type::Bool), result, outside});
}

/// Empty if the input is left out.
Floats floatsAt(const Call& call, size_t input) {
  if (!call.has(input) || call[input].count() == 0) return {};
  if (!call[input].floats()) fail("{} must be floats that are known before the model runs", quote(call[input].name));
  return *call[input].floats();
}

/// The stretches to the sizes of the fourth input.
void fitToSizes(const Call& call, std::vector<Stretch>& stretches) {
  const Integers sizes = call.translation.integers(call[3]);
  if (sizes.size() != stretches.size()) fail("it has {} sizes for {} axes", sizes.size(), stretches.size());
  const std::string policy = call.node.text("keep_aspect_ratio_policy", "stretch");
  if (!isAnyOf(policy, {"stretch", "not_larger", "not_smaller"})) {
    fail("its attribute 'keep_aspect_ratio_policy' is {}", quote(policy));
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    Stretch& stretch = stretches[i];
    const Axis& axis = call[0].axes[stretch.axis];
    const bool stays = sizes[i] == axis.wholeSize() ||
                       (sizes[i].isKnown() && call.translation.frame().sizeOf(axis) == sizes[i].offset);
    if (stays && policy == "stretch") continue;
    const std::optional<Integer> copies = axis.is(kTime) ? exactQuotientOf(sizes[i], axis.length) : std::nullopt;
    if (copies && copies->isKnown() && copies->offset > 0 && policy == "stretch") {
      stretch.scale = static_cast<float>(copies->offset);
      continue;
    }
    fixedSize("resizes", call[0], stretch.axis);
    stretch.to = bounded(call.translation.known(sizes[i]), 0, "sizes");
    stretch.scale = static_cast<float>(stretch.to) / static_cast<float>(std::max<int64_t>(stretch.from, 1));
  }
  if (policy == "stretch" || stretches.empty()) return;
  const auto [least, most] = std::ranges::minmax(stretches, {}, &Stretch::scale);
  for (Stretch& stretch : stretches) {
    stretch.scale = (policy == "not_larger" ? least : most).scale;
    stretch.to = saturated(std::round(stretch.scale * static_cast<float>(stretch.from)));
  }
}

Values resize(const Call& call) {
  Value value = call[0];
  const Dims axes = call.node.has("axes") ? call.node.attribute("axes").integers
                                          : call.translation.knownIntegers(placesAlong(value.rank(), 0, 1));
  std::vector<Stretch> stretches;
  AxisSet seen;
  for (int64_t named : axes) {
    const size_t axis = value.axisAt(named);
    if (!seen.insert(axis).second) fail("it names axis {} twice", axis);
    stretches.push_back({axis, value.axes[axis].size, value.axes[axis].size, 1});
  }
  const Floats scales =
      call.node.has("scales") ? call.node.attribute("scales").floats : floatsAt(call, isOldForm(call) ? 1 : 2);
  if (scales.empty()) {
    fitToSizes(call, stretches);
  } else if (scales.size() != axes.size()) {
    fail("it has {} scales for {} axes", scales.size(), axes.size());
  }
  const Floats region = mappingOf(call) == "tf_crop_and_resize" ? floatsAt(call, 1) : Floats();
  if (!region.empty() && region.size() != 2 * axes.size()) fail("its region does not fit its {} axes", axes.size());
  const Stretch* ofTime = nullptr;
  for (size_t i = 0; i < stretches.size(); ++i) {
    Stretch& stretch = stretches[i];
    if (!scales.empty()) {
      if (!(scales[i] > 0)) fail("its scales must be above 0");
      stretch.scale = scales[i];
      stretch.to = saturated(scales[i] * static_cast<float>(stretch.from));
    }
    if (!region.empty()) std::tie(stretch.begin, stretch.end) = std::pair(region[i], region[axes.size() + i]);
    if (stretch.scale == 1 && stretch.begin == 0 && stretch.end == 1) continue;
    if (value.axes[stretch.axis].isFixed()) {
      value = stretched(call, value, stretch);
    } else if (std::exchange(ofTime, &stretch)) {
      refuseAcross("resizes", value, stretch.axis);
    }
  }
  if (!ofTime) return {value};
  return {withFramesRepeated(call, value, ofTime->axis, ofTime->scale)};
}

}  // namespace

void addResizeOps(OpTable& table) { table["Resize"] = table["Upsample"] = resize; }

}  // namespace rnnc::onnx
