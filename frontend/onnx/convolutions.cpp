#include <numeric>

#include "frontend/onnx/windows.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

constexpr size_t kMaxImageAxes = 3;

/// A node's weight, as the cell needs it.
struct Kernel {
  Value weight;
  int64_t groups;
  /// What was done to the graph's weight.
  Names changes = {};
};

/// From the node's name, or else from a weight such as "encoder.conv1.weight".
std::string moduleOf(const Call& call) {
  const size_t end = call[1].name.rfind(".weight");
  return scopeOf(call.node, end == std::string::npos || end == 0 ? "conv" : call[1].name.substr(0, end));
}

/// A constant becomes a param that is named after the node's module.
TermId operandTerm(const Call& call, size_t input, const Value& value, const Dims& shape, const Names& changes = {}) {
  if (!value.floats()) return call.translation.termOf(value, shape);
  const Weight weight{"", withAxes(value, fixedAxes(shape)), call[input].name,
                      fmt::format("{}", fmt::join(changes, ", "))};
  return call.translation.declareFor({call[input]}, moduleOf(call) + (input == 1 ? "_weight" : "_bias"), shape,
                                     {"param", ": " + literal(shape), {}, {weight}});
}

Value withBias(const Call& call, const Value& result) {
  if (!call.has(2)) return result;
  const int64_t channels = result.axes[kChannelAxis].size;
  if (call[2].axes != Axes{{channels}}) {
    fail("{} has shape {}, but there are {} channels", quote(call[2].name), toString(call[2].axes), channels);
  }
  Axes axes(result.axes.size() - 1);
  axes[0].size = channels;
  const Value bias = call.translation.valueOf(operandTerm(call, 2, call[2], {channels}), axes);
  return apply(call.translation, "Add", {result, bias});
}

/// Writes the call. The cell leaves out the axes along which nothing happens. `extras` are the output padding.
Value write(const Call& call, std::string_view function, const Value& x, const Kernel& kernel, const Windows& windows,
            const Axes& axes, const Dims& extras) {
  Translation& translation = call.translation;
  checkGrowth(axes, x.count());
  if (countOf(axes) == 0) return Value::of(axes, Floats(), Type::Float);
  Dims from, to, weight{kernel.weight.axes[0].size, kernel.weight.axes[1].size}, keptExtras;
  Windows kept;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const bool isSingle = x.axes[axis].size == 1 && axes[axis].size == 1;
    if (axis >= kFirstImageAxis) {
      const Window& window = windows[axis - kFirstImageAxis];
      const bool isNeededForGroups = axis + 1 == axes.size() && kept.empty() && kernel.groups > 1;
      if (isSingle && window.isPointwise() && !isNeededForGroups) continue;
      kept.push_back(window);
      keptExtras.push_back(extras[axis - kFirstImageAxis]);
      weight.push_back(window.kernel);
    } else if (axis == 0 && isSingle) {
      continue;
    }
    from.push_back(x.axes[axis].size);
    to.push_back(axes[axis].size);
  }
  if (kept.size() > kMaxImageAxes) fail("it slides along {} axes; the limit is {}", kept.size(), kMaxImageAxes);
  const Formula formula = kept.empty() ? Formula{"%1 @ #0", Binds::Matrix}
                                       : Formula{fmt::format("{}($0, $1{}{}{})", function, windowArguments(kept),
                                                             listArgument("output_padding", keptExtras, 0),
                                                             listArgument("groups", {kernel.groups}, 1))};
  const TermId input = translation.termOf(x, from),
               matrix = operandTerm(call, 1, kernel.weight, weight, kernel.changes);
  return translation.valueOf(translation.compute(to, formula, {input, matrix}), axes);
}

/// Where a window has one place along an axis, cuts off its taps that meet only padding, and what no tap meets.
void trim(Value& x, Kernel& kernel, Window& window, size_t axis) {
  const int64_t first = (window.before + window.dilation - 1) / window.dilation;
  const int64_t end = std::min(window.kernel, (window.before + x.axes[axis].size - 1) / window.dilation + 1);
  if (end <= first || x.count() == 0) return;
  x = sliced(x, axis, first * window.dilation - window.before, end - first, window.dilation);
  if (end - first < window.kernel) {
    kernel.weight = sliced(kernel.weight, axis, first, end - first);
    kernel.changes.push_back(fmt::format("only {}:{} of axis {}", first, end, axis));
  }
  window = {end - first};
}

Value convolveFixed(const Call& call, Value x, Kernel kernel, Windows windows) {
  Axes axes = x.axes;
  axes[kChannelAxis] = kernel.weight.axes[0];
  for (size_t axis = kFirstImageAxis; axis < axes.size(); ++axis) {
    Window& window = windows[axis - kFirstImageAxis];
    if (window.isPointwise()) continue;
    axes[axis].size = window.places(axes[axis].size);
    x = padded(call.translation, x, axis, std::min<int64_t>(window.before, 0), std::min<int64_t>(window.after, 0),
               Value::scalar(0));
    window.before = std::max<int64_t>(window.before, 0);
    window.after = std::max<int64_t>(window.after, 0);
    if (axes[axis].size == 1) trim(x, kernel, window, axis);
  }
  return withBias(call, write(call, "conv", x, kernel, windows, axes, Dims(windows.size())));
}

Value convolve(const Call& call, const Kernel& kernel, const Windows& windows) {
  return slide(call.translation, call[0], windows, 0,
               [&](const Value& x, const Windows& fixed) { return convolveFixed(call, x, kernel, fixed); });
}

Kernel kernelOf(const Call& call) {
  const Value &x = call[0], &weight = call[1];
  if (x.type != Type::Float || weight.type != Type::Float) fail("its inputs must be floats");
  for (size_t axis = 0; axis < weight.axes.size(); ++axis) fixedSize("takes a weight with", weight, axis);
  const int64_t groups = bounded(call.node.integer("group", 1), 1, "group");
  const bool hasRank = x.rank() >= 3 && x.rank() == weight.rank() && weight.count() > 0;
  if (!hasRank || weight.axes[0].size % groups != 0 ||
      fixedSize("takes for channels", x, kChannelAxis) !=
          (call.node.op == "Conv" ? weight.axes[1].size * groups : weight.axes[0].size)) {
    fail("{} has shape {}, which does not fit the weight {}, of shape {}{}", quote(x.name), toString(x.axes),
         quote(weight.name), toString(weight.axes), groups > 1 ? fmt::format(", in {} groups", groups) : "");
  }
  call.translation.hint = moduleOf(call);
  return {weight, groups};
}

Dims tapsOf(const Call& call) {
  const Dims taps = dimsOf(spliced(call[1].axes, 0, kFirstImageAxis, {}));
  if (call.node.has("kernel_shape") && call.node.attribute("kernel_shape").integers != taps) {
    fail("its attribute 'kernel_shape' does not fit {}, of shape {}", quote(call[1].name), toString(call[1].axes));
  }
  return taps;
}

Values conv(const Call& call) {
  const Kernel kernel = kernelOf(call);
  return {convolve(call, kernel, slidingWindows(call, tapsOf(call)))};
}

/// Here `before` and `after` are cut off the result. A negative `after` adds to it.
Windows transposedWindows(const Call& call) {
  Windows windows = windowsOf(call.node, tapsOf(call));
  const Dims extras = listOf(call.node, "output_padding", windows.size(), 0);
  Dims wanted = call.node.attribute("output_shape").integers;
  if (wanted.size() == call[0].axes.size()) wanted.erase(wanted.begin(), wanted.begin() + kFirstImageAxis);
  if (!wanted.empty() && wanted.size() != windows.size()) fail("its attribute 'output_shape' does not fit its input");
  for (size_t i = 0; i < windows.size(); ++i) {
    Window& window = windows[i];
    if (wanted.empty()) {
      if (padsToSame(call.node)) spreadPadding(call.node, window, window.span() + extras[i] - window.stride);
      window.after -= extras[i];
      continue;
    }
    const int64_t size = fixedSize("fixes the size of", call[0], kFirstImageAxis + i);
    const int64_t cut = (size - 1) * window.stride + window.span() - bounded(wanted[i], 1, "output_shape");
    spreadPadding(call.node, window, cut + extras[i]);
    window.after = cut - window.before;
  }
  return windows;
}

Value transposeFixed(const Call& call, const Value& x, const Kernel& kernel, Windows windows) {
  Axes axes = x.axes;
  axes[kChannelAxis] = {kernel.weight.axes[1].size * kernel.groups};
  Dims extras, zeros;
  for (size_t i = 0; i < windows.size(); ++i) {
    Window& window = windows[i];
    const int64_t added = std::max<int64_t>(-window.after, 0);
    window.after += added;
    extras.push_back(std::min(added, window.stride - 1));
    zeros.push_back(added - extras[i]);
    int64_t& size = axes[kFirstImageAxis + i].size;
    size = (size - 1) * window.stride + window.span() - window.before - window.after + extras[i];
    if (size < 1 || x.count() == 0) fail("it leaves nothing of axis {} of {}", kFirstImageAxis + i, toString(x.axes));
  }
  Value result = write(call, "conv_transpose", x, kernel, windows, axes, extras);
  for (size_t i = 0; i < windows.size(); ++i) {
    if (zeros[i] > 0) result = padded(call.translation, result, kFirstImageAxis + i, 0, zeros[i], Value::scalar(0));
  }
  return withBias(call, result);
}

/// The weight of the convolution that a transposed one with no strides is.
Kernel turned(const Kernel& kernel) {
  const Axes& axes = kernel.weight.axes;
  const int64_t inputs = axes[0].size / kernel.groups, outputs = axes[1].size * kernel.groups;
  std::vector<size_t> order(axes.size() + 1);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[1], order[2]);
  Value weight = transposed(withAxes(kernel.weight, spliced(axes, 0, 1, {{kernel.groups}, {inputs}})), order);
  weight = withAxes(weight, spliced(axes, 0, kFirstImageAxis, {{outputs}, {inputs}}));
  for (size_t axis = kFirstImageAxis; axis < axes.size(); ++axis) weight = flipped(weight, axis);
  return {weight, kernel.groups, {"transposed and flipped for a plain convolution"}};
}

/// Each frame gives `stride` frames, which some frames before it reach too.
Value transposeAlongTime(const Call& call, const Kernel& kernel, Windows windows, size_t axis) {
  Translation& translation = call.translation;
  Window& window = windows[axis - kFirstImageAxis];
  const int64_t stride = window.stride, span = ceilDivided(window.span(), stride);
  // What is cut off the result, had the input `span - 1` zeros at each end. Whole strides are taken off those zeros.
  const int64_t before = std::exchange(window.before, (span - 1) * stride);
  const int64_t after = std::exchange(window.after, window.span() - stride) + span * stride - window.span();
  const int64_t stridesAfter = floorDivided(after, stride);
  const Value zero = Value::scalar(0);
  const Value x = paddedInTime(translation, call[0], axis, span - 1 - before / stride, span - 1 - stridesAfter, zero);
  const Value result = overWindows(translation, x, axis, {.span = span, .copies = stride},
                                   [&](const Value& frames) { return transposeFixed(call, frames, kernel, windows); });
  return paddedInTime(translation, result, axis, -(before % stride), stridesAfter * stride - after, zero);
}

Values convTranspose(const Call& call) {
  const Kernel kernel = kernelOf(call);
  Windows windows = transposedWindows(call);
  if (std::ranges::any_of(windows, [](const Window& window) { return window.stride > 1; })) {
    const std::optional<size_t> time = slidingTime(call[0], windows);
    return {time ? transposeAlongTime(call, kernel, windows, *time) : transposeFixed(call, call[0], kernel, windows)};
  }
  for (Window& window : windows) {
    window.before = window.span() - 1 - window.before;
    window.after = window.span() - 1 - window.after;
  }
  return {convolve(call, turned(kernel), windows)};
}

}  // namespace

void addConvolutionOps(OpTable& table) { table.insert({{"Conv", conv}, {"ConvTranspose", convTranspose}}); }

}  // namespace rnnc::onnx
