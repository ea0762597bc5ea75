#include "frontend/onnx/windows.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// Of a short list that is known, such as the sizes of parts, so that the result can give a shape.
Value knownRunningTotals(Translation& translation, const Value& list, std::string_view op) {
  Values totals{sliced(list, 0, 0, 1)};
  for (int64_t i = 1; i < list.count(); ++i) {
    totals.push_back(apply(translation, op, {totals.back(), sliced(list, 0, i, 1)}));
  }
  return concatenated(translation, totals, 0);
}

Value runningTotals(const Call& call, Value value, size_t axis) {
  constexpr int64_t kLongestFolded = 4096;
  Translation& translation = call.translation;
  const bool adds = call.node.op == "CumSum";
  const bool isExclusive = call.node.integer("exclusive", 0) != 0, isReversed = call.node.integer("reverse", 0) != 0;
  const Value start = numberOf(adds ? 0 : 1, value.type);
  if (value.axes[axis].is(kTime) && adds && !isReversed) {
    const Value sums = runningSum(translation, value);
    return isExclusive ? paddedInTime(translation, sums, axis, 1, -1, start) : sums;
  }
  fixedSize("runs along", value, axis);
  if (value.count() == 0) return value;
  if (isReversed) value = flipped(value, axis);
  if (isExclusive) value = padded(translation, value, axis, 1, -1, start);
  value = !value.isComputed() && value.rank() == 1 && value.count() <= kLongestFolded
              ? knownRunningTotals(translation, value, adds ? "Add" : "Mul")
              : alongAxes(translation, value, {axis}, adds ? "cumsum" : "cumprod");
  return isReversed ? flipped(value, axis) : value;
}

Values cumulative(const Call& call) { return {runningTotals(call, call[0], call[0].axisAt(integerInput(call, 1)))}; }

/// Compares each element's column with its row plus `diagonal`.
Value comparedToDiagonal(const Call& call, std::string_view comparison, const Value& diagonal) {
  Translation& translation = call.translation;
  const Value rows = placesAlong(fixedSize("takes a diagonal of", call[0], call[0].axisAt(-2)), 0, 2);
  const Value columns = placesAlong(fixedSize("takes a diagonal of", call[0], call[0].axisAt(-1)), 1, 2);
  return apply(translation, comparison, {apply(translation, "Sub", {columns, rows}), diagonal});
}

Values trilu(const Call& call) {
  const std::string_view comparison = call.node.integer("upper", 1) != 0 ? "GreaterOrEqual" : "LessOrEqual";
  const Value diagonal = call.has(1) ? flattened(call[1], 0, call[1].axes.size()) : integersOf({0}, {});
  if (diagonal.count() != 1) fail("{} must be a single number", quote(diagonal.name));
  const Value isKept = comparedToDiagonal(call, comparison, diagonal);
  return {apply(call.translation, "Where", {isKept, call[0], numberOf(0, call[0].type)})};
}

Values eyeLike(const Call& call) {
  if (call[0].rank() != 2) fail("{} is not a matrix", quote(call[0].name));
  const Type type = call.node.has("dtype") ? elementTypeOf(call.node.integer("dtype")).type : call[0].type;
  const Value isOne = comparedToDiagonal(call, "Equal", integersOf({call.node.integer("k", 0)}, {}));
  return {apply(call.translation, "Where", {isOne, numberOf(1, type), numberOf(0, type)})};
}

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

/// 1 for the first largest element along an axis.
Values hardmax(const Call& call) {
  constexpr int64_t kOpsetOfOneAxis = 13;
  Translation& translation = call.translation;
  const bool isOld = translation.opset < kOpsetOfOneAxis;
  const size_t axis = call[0].axisAt(call.node.integer("axis", isOld ? 1 : -1));
  const Value x = flattened(call[0], axis, isOld ? call[0].axes.size() : axis + 1);
  if (x.count() == 0) return {call[0]};
  const Value isLargest =
      translation.elementwise({"%0 == %1", Binds::Comparison}, {x, reduced(translation, x, {axis}, Reduction::Max)});
  const Value seen = alongAxes(translation, isLargest, {axis}, "cumsum");
  return {withAxes(translation.elementwise({"#0 * ($1 == 1)", Binds::Product}, {isLargest, seen}), call[0].axes)};
}

}  // namespace

void addPatternOps(OpTable& table) {
  table.insert({{"Col2Im", col2Im}, {"EyeLike", eyeLike}, {"Hardmax", hardmax}, {"Trilu", trilu}});
  table["CumProd"] = table["CumSum"] = cumulative;
  table["DepthToSpace"] = table["SpaceToDepth"] = moveBlocks;
}

}  // namespace rnnc::onnx
