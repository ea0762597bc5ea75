#include <cmath>

#include "frontend/onnx/arrays.h"
#include "frontend/onnx/row_indices.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// TopK along a fixed axis. An element's rank is the number of those before it; of equal ones the earlier is first.
Values firstByRank(const Call& call) {
  Translation& translation = call.translation;
  const Value& x = call[0];
  const size_t at = x.axisAt(call.node.integer("axis", -1)), rank = x.axes.size() + 1;
  const int64_t size = fixedSize("sorts", x, at), count = call.has(1) ? integerInput(call, 1) : call.node.integer("k");
  if (count < 1 || count > size) fail("it takes {} of {} elements", count, size);
  checkGrowth(spliced(x.axes, at, at, {{size}}));
  const auto of = [&](std::string_view op, Values operands) { return apply(translation, op, std::move(operands)); };
  const auto asRow = [&](const Value& value) { return withAxes(value, spliced(x.axes, at, at, {Axis()})); };
  const auto sumWhere = [&](const Value& holds, const Value& terms, const Axes& axes) {
    const Value kept = of("Where", {holds, terms, numberOf(0, terms.type)});
    Value sum = withAxes(reduced(translation, kept, {at + 1}, Reduction::Sum), axes);
    sum.type = terms.type;
    return sum;
  };
  // NaN counts as infinity, so that no two ranks are the same.
  const Value key = x.type == Type::Float ? of("Where", {of("Equal", {x, x}), x, Value::scalar(INFINITY)}) : x;
  const Value own = withAxes(key, spliced(x.axes, at + 1, at + 1, {Axis()})), other = asRow(key);
  const Value places = placesAlong(size, at + 1, rank);
  const Value winsTie = of("And", {of("Equal", {other, own}), of("Less", {places, placesAlong(size, at, rank)})});
  const Value wins = of(call.node.integer("largest", 1) != 0 ? "Greater" : "Less", {other, own});
  const Value ranks = sumWhere(of("Or", {wins, winsTie}), numberOf(1, Type::Integer), x.axes);
  const Value isChosen = of("Equal", {asRow(ranks), placesAlong(count, at, rank)});
  const Axes axes = spliced(x.axes, at, at + 1, {{count}});
  return {sumWhere(isChosen, asRow(x), axes), sumWhere(isChosen, places, axes)};
}

Values topK(const Call& call) {
  const std::optional<Values> sorted = sortSequences(call);
  return sorted ? *sorted : firstByRank(call);
}

}  // namespace

void addTopKOp(OpTable& table) { table["TopK"] = topK; }

}  // namespace rnnc::onnx
