// What convolutions and pools share: a window that slides along each axis behind the batch and the channels.
#pragma once

#include "frontend/onnx/arrays.h"

namespace rnnc::onnx {

inline constexpr size_t kChannelAxis = 1, kFirstImageAxis = 2;

struct Window {
  int64_t kernel = 1, stride = 1, dilation = 1, before = 0, after = 0;

  int64_t span() const { return (kernel - 1) * dilation + 1; }
  /// Each place of the result reads just that place of the input.
  bool isPointwise() const { return kernel == 1 && stride == 1 && before == 0 && after == 0; }
  /// How many times it fits along an axis of this size. Throws if not once.
  int64_t places(int64_t size) const;
};

using Windows = std::vector<Window>;

/// An attribute with `count` numbers, none below `least`. Without it, they are all `least`.
Dims listOf(const Node& node, std::string_view attribute, size_t count, int64_t least);
/// From a node's strides, dilations and pads.
Windows windowsOf(const Node& node, const Dims& kernel);
/// Splits the padding between the two ends, as the node's `auto_pad` says.
void spreadPadding(const Node& node, Window& window, int64_t total);
/// Whether `auto_pad` asks for as many places as the strides leave.
bool padsToSame(const Node& node);
/// The windows of a convolution or a pool over its first input, with `auto_pad` worked out.
Windows slidingWindows(const Call& call, const Dims& kernel);

/// The axis of time, if a window slides along it. Throws a Fallback for one that a cell cannot follow.
std::optional<size_t> slidingTime(const Value& value, const Windows& windows);

using WindowOp = std::function<Value(const Value&, const Windows&)>;
/// Calls `op` with pointwise windows on all the axes that are not fixed. Time is padded with `fill`.
Value slide(Translation& translation, const Value& value, Windows windows, float fill, const WindowOp& op);

/// Such as ", stride = [1, 2], padding = 1". It leaves out what the language assumes.
std::string windowArguments(const Windows& windows, bool strideDefaultsToKernel = false);
/// ", name = 2" or ", name = [2, 1]", or nothing if all are `fallback`.
std::string listArgument(std::string_view name, const Dims& numbers, int64_t fallback);

}  // namespace rnnc::onnx
