// Ops that move blocks between the channels and an image.
#include "frontend/onnx/windows.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// DepthToSpace and SpaceToDepth.
Values moveBlocks(const Call& call) {
  const Value& x = call[0];
  const std::string mode = call.node.text("mode", "DCR");
  if (mode != "DCR" && mode != "CRD") fail("its attribute 'mode' is {}", quote(mode));
  if (x.rank() != 4) fail("{} has shape {}, but needs four axes", quote(x.name), toString(x.axes));
  const int64_t block = bounded(call.node.integer("blocksize"), 1, "blocksize");
  const int64_t channels = fixedSize("moves blocks of", x, 1);
  const int64_t height = fixedSize("moves blocks of", x, 2), width = fixedSize("moves blocks of", x, 3);
  const auto moved = [&](const Dims& parts, const std::vector<size_t>& order, const Dims& result) {
    if (countOf(parts) != channels * height * width) fail("blocks of {} do not fit {}", block, toString(x.axes));
    const Value parted = withAxes(x, spliced(x.axes, 1, 4, fixedAxes(parts)));
    return withAxes(transposed(parted, order), spliced(x.axes, 1, 4, fixedAxes(result)));
  };
  if (call.node.op == "SpaceToDepth") {
    return {moved({channels, height / block, block, width / block, block},
                  mode == "DCR" ? std::vector<size_t>{0, 3, 5, 1, 2, 4} : std::vector<size_t>{0, 1, 3, 5, 2, 4},
                  {countOf(Dims{channels, block, block}), height / block, width / block})};
  }
  const int64_t depth = channels / block / block;
  const Dims result{depth, height * block, width * block};
  return {mode == "DCR" ? moved({block, block, depth, height, width}, {0, 3, 4, 1, 5, 2}, result)
                        : moved({depth, block, block, height, width}, {0, 1, 4, 2, 5, 3}, result)};
}

/// Adds overlapping blocks together, as the end of an inverse STFT does.
Values col2Im(const Call& call) {
  Translation& translation = call.translation;
  const Dims image = translation.knownIntegers(call[1]), block = translation.knownIntegers(call[2]);
  if (call[0].rank() != 3 || image.empty() || image.size() != block.size()) fail("the shapes of its inputs do not fit");
  const Windows windows = windowsOf(call.node, block);
  const size_t rank = image.size();
  Dims wide, counts;
  Values indices;
  for (size_t i = 0; i < rank; ++i) {
    const Window& window = windows[i];
    wide.push_back(bounded(image[i], 1, "image_shape") + window.before + window.after);
    counts.push_back(window.places(image[i]));
    const auto steps = [&](int64_t count, size_t axis, int64_t step) {
      return apply(translation, "Mul", {placesAlong(count, axis, 2 * rank), integersOf({step}, {})});
    };
    indices.push_back(apply(translation, "Add",
                            {steps(window.kernel, i, window.dilation), steps(counts[i], rank + i, window.stride)}));
  }
  const int64_t rows = fixedSize("adds up", call[0], 1), taps = countOf(block);
  if (rows % taps != 0 || fixedSize("adds up", call[0], 2) != countOf(counts)) {
    fail("{} has shape {}, which does not fit its blocks", quote(call[0].name), toString(call[0].axes));
  }
  const Value places = flatIndex(call, indices, wide);
  const Axes leading{call[0].axes[0], {rows / taps}};
  const auto shaped = [&](const Dims& sizes) { return spliced(leading, 2, 2, fixedAxes(sizes)); };
  const Value zeros = translation.conform(Value::scalar(0), shaped({countOf(wide)}));
  Value result = scattered(call, zeros, 2, withAxes(places, {{}, {}, {places.count()}}),
                           withAxes(call[0], shaped({places.count()})), "add");
  result = withAxes(result, shaped(wide));
  for (size_t i = 0; i < rank; ++i) result = sliced(result, kFirstImageAxis + i, windows[i].before, image[i]);
  return {result};
}

}  // namespace

void addBlockOps(OpTable& table) {
  table["Col2Im"] = col2Im;
  table["DepthToSpace"] = table["SpaceToDepth"] = moveBlocks;
}

}  // namespace rnnc::onnx
