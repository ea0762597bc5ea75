#include "frontend/onnx/arrays.h"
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

}  // namespace

void addCumulativeOps(OpTable& table) { table["CumProd"] = table["CumSum"] = cumulative; }

}  // namespace rnnc::onnx
