#include "frontend/onnx/windows.h"

#include "support/text.h"

namespace rnnc::onnx {

int64_t Window::places(int64_t size) const {
  const int64_t room = size + before + after;
  if (room < span()) fail("its window spans {} elements, but the axis has {} with its padding", span(), room);
  return (room - span()) / stride + 1;
}

Dims listOf(const Node& node, std::string_view attribute, size_t count, int64_t least) {
  const Dims numbers = node.has(attribute) ? node.attribute(attribute).integers : Dims(count, least);
  if (numbers.size() != count) {
    fail("its attribute {} has {} numbers, but needs {}", quote(attribute), numbers.size(), count);
  }
  for (int64_t number : numbers) bounded(number, least, attribute);
  return numbers;
}

Windows windowsOf(const Node& node, const Dims& kernel) {
  const size_t rank = kernel.size();
  const std::string automatic = node.text("auto_pad", "NOTSET");
  if (!isAnyOf(automatic, {"", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
    fail("its attribute 'auto_pad' is {}", quote(automatic));
  }
  const Dims strides = listOf(node, "strides", rank, 1), dilations = listOf(node, "dilations", rank, 1);
  const Dims pads = isAnyOf(automatic, {"", "NOTSET"}) ? listOf(node, "pads", 2 * rank, 0) : Dims(2 * rank);
  Windows windows;
  for (size_t i = 0; i < rank; ++i) {
    windows.push_back({bounded(kernel[i], 1, "kernel_shape"), strides[i], dilations[i], pads[i], pads[rank + i]});
    bounded(windows.back().span(), 1, "the span of a window");
  }
  return windows;
}

void spreadPadding(const Node& node, Window& window, int64_t total) {
  total = std::max<int64_t>(total, 0);
  window.before = node.text("auto_pad", "") == "SAME_UPPER" ? total / 2 : total - total / 2;
  window.after = total - window.before;
}

bool padsToSame(const Node& node) { return node.text("auto_pad", "").starts_with("SAME"); }

Windows slidingWindows(const Call& call, const Dims& kernel) {
  Windows windows = windowsOf(call.node, kernel);
  for (size_t i = 0; i < windows.size(); ++i) {
    const Axis& axis = call[0].axes[kFirstImageAxis + i];
    Window& window = windows[i];
    const bool padsBySize = (padsToSame(call.node) && window.span() > 1) || call.node.integer("ceil_mode", 0) != 0;
    if (!axis.isFixed() && window.stride > 1 && padsBySize)
      refuseAcross("pads its strides to fit", call[0], kFirstImageAxis + i);
    if (padsToSame(call.node))
      spreadPadding(call.node, window, (axis.size - 1) / window.stride * window.stride + window.span() - axis.size);
  }
  return windows;
}

std::optional<size_t> slidingTime(const Value& value, const Windows& windows) {
  std::optional<size_t> time;
  for (size_t i = 0; i < windows.size(); ++i) {
    const size_t axis = kFirstImageAxis + i;
    if (value.axes[axis].isFixed() || windows[i].isPointwise()) continue;
    if (!value.axes[axis].is(kTime)) refuseAcross("slides a window along", value, axis);
    time = axis;
  }
  return time;
}

Value slide(Translation& translation, const Value& value, Windows windows, float fill, const WindowOp& op) {
  const std::optional<size_t> time = slidingTime(value, windows);
  if (!time) return op(value, windows);
  Window& window = windows[*time - kFirstImageAxis];
  const int64_t before = std::exchange(window.before, 0), after = std::exchange(window.after, 0);
  return overWindows(translation, paddedInTime(translation, value, *time, before, after, Value::scalar(fill)), *time,
                     {window.span(), window.stride}, [&](const Value& frames) { return op(frames, windows); });
}

std::string listArgument(std::string_view name, const Dims& numbers, int64_t fallback) {
  if (numbers != Dims(numbers.size(), numbers[0])) return fmt::format(", {} = {}", name, literal(numbers));
  return numbers[0] == fallback ? "" : fmt::format(", {} = {}", name, numbers[0]);
}

std::string windowArguments(const Windows& windows, bool strideDefaultsToKernel) {
  Dims kernel, strides, dilations, before, after;
  Names pads;
  for (const Window& window : windows) {
    kernel.push_back(window.kernel);
    strides.push_back(window.stride);
    dilations.push_back(window.dilation);
    before.push_back(window.before);
    after.push_back(window.after);
    pads.push_back(window.before == window.after ? std::to_string(window.before)
                                                 : literal(Dims{window.before, window.after}));
  }
  std::string text;
  if (!strideDefaultsToKernel || strides != kernel) text = listArgument("stride", strides, !strideDefaultsToKernel);
  text += before == after ? listArgument("padding", before, 0) : fmt::format(", padding = [{}]", fmt::join(pads, ", "));
  return text + listArgument("dilation", dilations, 1);
}

}  // namespace rnnc::onnx
