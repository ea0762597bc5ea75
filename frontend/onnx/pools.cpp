#include <cfloat>

#include "frontend/onnx/windows.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

Dims kernelOf(const Call& call) {
  if (call[0].rank() < 3) fail("{} has shape {}, but needs three axes", quote(call[0].name), toString(call[0].axes));
  if (!call.node.has("kernel_shape")) fail("it lacks its attribute 'kernel_shape'");
  return listOf(call.node, "kernel_shape", call[0].axes.size() - kFirstImageAxis, 1);
}

/// With `ceil_mode`, how far the last window reaches past the padding. None starts after the input.
int64_t overhang(const Node& node, const Window& window, int64_t size) {
  if (node.integer("ceil_mode", 0) == 0) return 0;
  const int64_t slack = size + window.before + window.after - window.span();
  if (slack <= -window.stride) return 0;
  const int64_t last = (slack + window.stride - 1) / window.stride * window.stride;
  return last < size + window.before ? std::max<int64_t>(last - slack, 0) : 0;
}

Window withOverhang(const Node& node, Window window, int64_t size) {
  window.after += overhang(node, window, size);
  return window;
}

void padOverhangs(const Node& node, const Value& x, Windows& windows) {
  for (size_t i = 0; i < windows.size(); ++i)
    windows[i] = withOverhang(node, windows[i], x.axes[kFirstImageAxis + i].size);
}

/// `extra` are further arguments. The cell takes the pointwise axes before the first window for channels.
Value pooled(const Call& call, std::string_view function, const Value& x, const Windows& windows,
             std::string_view extra = "") {
  Axes axes = x.axes;
  Dims from, to, kernel;
  Windows kept;
  bool hangsOver = false;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const Window window = axis < kFirstImageAxis ? Window() : windows[axis - kFirstImageAxis];
    const int64_t size = axes[axis].size;
    if (window.isPointwise() && size == 1) continue;
    if (!window.isPointwise()) {
      axes[axis].size = withOverhang(call.node, window, size).places(size);
      hangsOver |= overhang(call.node, window, size) > 0;
    }
    from.push_back(size);
    to.push_back(axes[axis].size);
    if (window.isPointwise() && kept.empty()) continue;
    kept.push_back(window);
    kernel.push_back(window.kernel);
  }
  checkGrowth(axes, x.count());
  if (kept.empty()) return x;
  if (x.count() == 0) fail("{} has no elements", quote(x.name));
  const Formula formula{fmt::format("{}($0, {}{}{}{})", function, literal(kernel), windowArguments(kept, true),
                                    hangsOver ? ", ceil_mode = 1" : "", extra)};
  Translation& translation = call.translation;
  return translation.valueOf(translation.compute(to, formula, {translation.termOf(x, from)}), axes, x.type);
}

/// Where each maximum lies in the whole input. It is found axis by axis, from the last, so the first of a tie wins.
Value placesOfMaxima(const Call& call, const Windows& windows) {
  Translation& translation = call.translation;
  Value x = call[0];
  const size_t rank = x.axes.size();
  Dims strides(rank);
  int64_t stride = 1;
  for (size_t i = 0; i < rank; ++i) {
    const bool isColumnMajor = call.node.integer("storage_order", 0) != 0 && i < windows.size();
    const size_t axis = isColumnMajor ? kFirstImageAxis + i : rank - 1 - i;
    strides[axis] = std::exchange(stride, stride * fixedSize("numbers the places of", x, axis));
  }
  Value places = numberOf(0, Type::Integer);
  for (size_t axis = 0; axis < rank; ++axis) {
    const Value along = placesAlong(x.axes[axis].size, axis, rank);
    places = apply(translation, "Add", {places, apply(translation, "Mul", {along, integersOf({strides[axis]}, {})})});
  }
  for (size_t axis = rank; axis-- > kFirstImageAxis;) {
    const Window window = withOverhang(call.node, windows[axis - kFirstImageAxis], x.axes[axis].size);
    const int64_t count = window.places(x.axes[axis].size);
    const Value wide = padded(translation, x, axis, window.before, window.after, Value::scalar(-FLT_MAX));
    const Value all = padded(translation, places, axis, window.before, window.after, numberOf(-1, Type::Integer));
    for (int64_t tap = 0; tap < window.kernel; ++tap) {
      const Value next = sliced(wide, axis, tap * window.dilation, count, window.stride);
      const Value place = sliced(all, axis, tap * window.dilation, count, window.stride);
      places =
          tap == 0 ? place : apply(translation, "Where", {apply(translation, "Greater", {next, x}), place, places});
      x = tap == 0 ? next : apply(translation, "Max", {x, next});
    }
  }
  return places;
}

Values maxPool(const Call& call) {
  const Windows windows = slidingWindows(call, kernelOf(call));
  Values results{slide(call.translation, call[0], windows, -FLT_MAX,
                       [&](const Value& x, const Windows& fixed) { return pooled(call, "max_pool", x, fixed); })};
  if (call.node.outputs.size() > 1 && !call.node.outputs[1].empty()) results.push_back(placesOfMaxima(call, windows));
  return results;
}

Values averagePool(const Call& call) {
  const Windows windows = slidingWindows(call, kernelOf(call));
  const auto isPadded = [](const Window& window) { return window.before + window.after > 0; };
  const bool skipsPadding = call.node.integer("count_include_pad", 0) == 0 && std::ranges::any_of(windows, isPadded);
  const std::optional<size_t> time = slidingTime(call[0], windows);
  // Exporters, like ONNX Runtime, do not count the overhang as padding. ONNX's cases with dilation do.
  const bool countsOverhang = call.node.integer("count_include_pad", 0) != 0 &&
                              std::ranges::any_of(windows, [](const Window& window) { return window.dilation > 1; });
  const auto average = [&](const Value& x, Windows fixed) {
    if (countsOverhang) padOverhangs(call.node, x, fixed);
    return pooled(call, "avg_pool", x, fixed, skipsPadding ? ", count_include_pad = 0" : "");
  };
  if (!skipsPadding || !time || !isPadded(windows[*time - kFirstImageAxis])) {
    return {slide(call.translation, call[0], windows, 0, average)};
  }
  // A further channel of ones tells the steps from the padding.
  Translation& translation = call.translation;
  const int64_t channels = fixedSize("takes for channels", call[0], kChannelAxis);
  const Value marked = padded(translation, call[0], kChannelAxis, 0, 1, Value::scalar(1));
  return {slide(translation, marked, windows, 0, [&](const Value& x, const Windows& fixed) {
    const Value means = average(x, fixed);
    return apply(translation, "Div",
                 {sliced(means, kChannelAxis, 0, channels), sliced(means, kChannelAxis, channels, 1)});
  })};
}

Value powersOf(const Call& call, const Value& x) {
  const auto p = static_cast<float>(bounded(call.node.integer("p", 2), 1, "p"));
  return apply(call.translation, "Pow", {apply(call.translation, "Abs", {x}), Value::scalar(p)});
}

Value rootOf(const Call& call, const Value& sum) {
  return apply(call.translation, "Pow", {sum, Value::scalar(1 / static_cast<float>(call.node.integer("p", 2)))});
}

Values lpPool(const Call& call) {
  const Dims kernel = kernelOf(call);
  return {slide(call.translation, call[0], slidingWindows(call, kernel), 0, [&](const Value& x, Windows fixed) {
    // As padding, the overhang counts towards the divisor, which is then the same everywhere.
    padOverhangs(call.node, x, fixed);
    const Value mean = pooled(call, "avg_pool", powersOf(call, x), fixed);
    return rootOf(call, apply(call.translation, "Mul", {mean, Value::scalar(static_cast<float>(countOf(kernel)))}));
  })};
}

Values globalLpPool(const Call& call) {
  const AxisSet image = axesBetween(kFirstImageAxis, call[0].axes.size());
  return {rootOf(call, reduced(call.translation, powersOf(call, call[0]), image, Reduction::Sum))};
}

Values maxUnpool(const Call& call) {
  Translation& translation = call.translation;
  const Windows windows = windowsOf(call.node, kernelOf(call));
  const size_t rank = call[0].axes.size();
  if (call[1].axes != call[0].axes) fail("its two inputs have different shapes");
  Axes axes = call[0].axes;
  for (size_t i = 0; i < windows.size(); ++i) {
    int64_t& size = axes[kFirstImageAxis + i].size;
    size =
        bounded((size - 1) * windows[i].stride + windows[i].kernel - windows[i].before - windows[i].after, 1, "a size");
  }
  if (call.has(2)) {
    const Dims wanted = translation.knownIntegers(call[2]);
    if (wanted.size() != rank) fail("{} must have {} sizes", quote(call[2].name), rank);
    for (size_t axis = kFirstImageAxis; axis < rank; ++axis) axes[axis].size = bounded(wanted[axis], 1, "output_shape");
  }
  const Value zeros = flattened(translation.conform(Value::scalar(0), axes), 0, rank);
  const Value places = fromFront(call, flattened(call[1], 0, rank), zeros.count());
  return {withAxes(scattered(call, zeros, 0, places, flattened(call[0], 0, rank), "none"), axes)};
}

}  // namespace

void addPoolOps(OpTable& table) {
  table.insert({{"AveragePool", averagePool},
                {"GlobalLpPool", globalLpPool},
                {"LpPool", lpPool},
                {"MaxPool", maxPool},
                {"MaxUnpool", maxUnpool}});
}

}  // namespace rnnc::onnx
