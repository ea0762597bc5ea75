// The built-in functions that slide a window over an image: convolutions and pools.
#include "frontend/call.h"

namespace rnnc::frontend {
namespace {

using enum rnn::Function;

constexpr size_t kMostImageAxes = 3;

/// What a named argument gives for one axis of an image, or null.
const Expr* entryOf(const Call& call, std::string_view name, size_t axis, size_t axes) {
  const Expr* given = call.keyword(name);
  if (!given || given->kind != Expr::Kind::List) return given;
  if (given->operands.size() == axes) return &given->operands[axis];
  throw SourceError(
      given->span,
      fmt::format("'{}' lists {}, but {}", name, countOf(std::ssize(given->operands), "number"), call.describeValue(0)),
      "give one number, or one for each axis after the channels");
}

int64_t numberOf(const Call& call, std::string_view name, size_t axis, size_t axes, int64_t least, int64_t absent) {
  const Expr* given = entryOf(call, name, axis, axes);
  return given ? call.size(*given, least, fmt::format("'{}'", name)) : absent;
}

/// All but its length.
Window windowOf(const Call& call, size_t axis, size_t axes, int64_t taps, int64_t usualStride) {
  Window window{.stride = numberOf(call, "stride", axis, axes, 1, usualStride), .taps = taps};
  if (const Expr* given = entryOf(call, "padding", axis, axes)) {
    const bool isPair = given->kind == Expr::Kind::List;
    if (isPair && given->operands.size() != 2)
      throw SourceError(given->span, "the padding of an axis is one number, or a pair [before, after]");
    window.padding = call.size(isPair ? given->operands[0] : *given, 0, "'padding'");
    window.paddingAfter = call.size(isPair ? given->operands[1] : *given, 0, "'padding'");
  }
  window.dilation = numberOf(call, "dilation", axis, axes, 1, 1);
  return window;
}

int64_t reachOf(const Window& window) { return window.dilation * (window.taps - 1) + 1; }

/// How far a window can move along an axis of this length.
int64_t travelOf(const Window& window, int64_t length) {
  return window.padding + length + window.paddingAfter - reachOf(window);
}

void checkLength(const Call& call, const Window& window, const std::string& shapes, size_t axis) {
  if (window.length > 0) return;
  const std::string after = window.paddingAfter == window.padding ? "" : fmt::format(" and {}", window.paddingAfter);
  call.refuse(
      fmt::format("{}: nothing is left of axis {}", shapes, axis),
      fmt::format("the window spans {} there, and the padding is {}{}", reachOf(window), window.padding, after));
}

/// The number of elements in each window. What lies past the padding never counts.
Tensor countsOf(TensorAlgebra& w, const Tensor& image, llvm::SmallVector<Window> windows, bool countsPadding) {
  Shape shape(image.shape.size() - windows.size(), 1);
  bool areFull = true;
  double taps = 1;
  for (Window& window : windows) {
    int64_t& length = shape.emplace_back(image.shape[shape.size()]);
    if (countsPadding) length += std::exchange(window.padding, 0) + window.paddingAfter;
    areFull &= window.padding == 0 && (window.length - 1) * window.stride + reachOf(window) <= length;
    taps *= static_cast<double>(window.taps);
  }
  if (areFull) return w.scalar(taps, shape.size());
  return w.pool(rnn::Reduction::Sum, w.broadcast(w.scalar(1, shape.size()), shape), windows);
}

}  // namespace

Operands convolve(Call& call, bool transposed) {
  const Operand &image = call.values[0], &weights = call.values[1];
  for (const Operand& value : call.values) checkFloats(value);
  const std::string shapes = call.describeValue(0) + ", and " + call.describeValue(1);
  const std::string layout = fmt::format(
      "an image is [C, X], [C, Y, X] or [C, Z, Y, X], and its weights are {} with an axis for each of those",
      transposed ? "[C, O / groups, ...]" : "[O, C / groups, ...]");
  if (weights.rank() < 3 || weights.rank() > 2 + kMostImageAxes || image.rank() + 1 < weights.rank())
    call.refuse(shapes + ", which are no image and weights", layout);
  const size_t axes = weights.rank() - 2, channels = image.rank() - axes - 1;
  const int64_t groups = call.keyword("groups") ? call.size(*call.keyword("groups"), 1, "'groups'") : 1;
  if (weights.shape[0] % groups != 0) {
    call.refuse(fmt::format("{}, whose axis 0 cannot be cut into {} equal groups", call.describeValue(1), groups),
                layout);
  }
  if (image.shape[channels] != (transposed ? weights.shape[0] : weights.shape[1] * groups)) {
    call.refuse(fmt::format("{}: the channels on axis {} of the image disagree with axis {} of the weights{}", shapes,
                            channels, transposed ? 0 : 1, groups > 1 ? fmt::format(", for {} groups", groups) : ""),
                layout);
  }
  llvm::SmallVector<Window> windows;
  for (size_t i = 0; i < axes; ++i) {
    Window& window = windows.emplace_back(windowOf(call, i, axes, weights.shape[i + 2], 1));
    const int64_t length = image.shape[channels + 1 + i], extra = numberOf(call, "output_padding", i, axes, 0, 0);
    if (extra >= std::max(window.stride, window.dilation))
      call.refuse("'output_padding' must be below the stride or the dilation");
    window.length = transposed
                        ? (length - 1) * window.stride + reachOf(window) - window.padding - window.paddingAfter + extra
                        : llvm::divideFloorSigned(travelOf(window, length), window.stride) + 1;
    checkLength(call, window, shapes, channels + 1 + i);
  }
  const size_t depth = depthOf(call.values);
  const Tensor pixels = call.writer.tensorOf(image, depth);
  const Tensor taps = call.writer.tensorOf(weights, depth, channels + weights.rank());
  return call.result(
      call.writer.at(call.expr.span).convolve(pixels, taps, depth + channels, groups, windows, transposed));
}

Operands pool(Call& call, rnn::Reduction kind) {
  const Tensor image = call.tensor();
  const Shape& shape = call.values[0].shape;
  const Expr& sizes = call.sizes[0];
  const bool isList = sizes.kind == Expr::Kind::List, roundsUp = call.flag("ceil_mode", false);
  const size_t axes = isList ? sizes.operands.size() : std::max<size_t>(shape.size() - 1, 1);
  if (axes == 0 || axes > shape.size()) {
    throw SourceError(sizes.span,
                      fmt::format("the window lists {}, but {}", countOf(std::ssize(sizes.operands), "length"),
                                  call.describeValue(0)),
                      "give a length for each of the last axes, or one number for all axes but the first");
  }
  llvm::SmallVector<Window> windows;
  for (size_t i = 0; i < axes; ++i) {
    const size_t axis = shape.size() - axes + i;
    const int64_t taps = call.size(isList ? sizes.operands[i] : sizes, 1, "a window's length");
    Window& window = windows.emplace_back(windowOf(call, i, axes, taps, taps));
    window.length =
        llvm::divideFloorSigned(travelOf(window, shape[axis]) + (roundsUp ? window.stride - 1 : 0), window.stride) + 1;
    // PyTorch's rule: rounding up starts no window past the image.
    if (roundsUp && (window.length - 1) * window.stride >= window.padding + shape[axis]) --window.length;
    checkLength(call, window, call.describeValue(0), axis);
  }
  TensorAlgebra& w = call.writer.at(call.expr.span);
  const Tensor pooled = w.pool(kind, image, windows);
  if (kind == rnn::Reduction::Max) return call.result(pooled);
  return call.result(w.call(Div, {pooled, countsOf(w, image, windows, call.flag("count_include_pad", true))}));
}

}  // namespace rnnc::frontend
