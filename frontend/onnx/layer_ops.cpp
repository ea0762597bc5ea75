#include <algorithm>
#include <cmath>
#include <numeric>

#include "frontend/onnx/ops.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

AxisSet axesFrom(const Value& value, size_t first) {
  AxisSet axes;
  for (size_t at = first; at < value.axes.size(); ++at) axes.insert(at);
  return axes;
}

/// Removes the axis of time from `axes`, and returns it.
std::optional<size_t> takeTime(const Value& value, AxisSet& axes) {
  const auto time = std::ranges::find_if(axes, [&](size_t at) { return value.axes[at].is(kTime); });
  return time == axes.end() ? std::nullopt : std::optional(axes.extract(time).value());
}

/// Combines the halves of an axis until one part is left, which also works on the sizes of a shape.
Value foldedConstant(Translation& translation, Value value, size_t at, Reduction kind) {
  const std::string_view op = kind == Reduction::Max       ? "Max"
                              : kind == Reduction::Min     ? "Min"
                              : kind == Reduction::Product ? "Mul"
                                                           : "Add";
  for (int64_t size; (size = value.axes[at].size) > 1;) {
    const int64_t half = size / 2;
    const Value pairs = apply(translation, op, {sliced(value, at, 0, half), sliced(value, at, half, half)});
    value = concatenated(translation, {pairs, sliced(value, at, 2 * half, size % 2)}, at);
  }
  return value;
}

Value ofNoElements(Translation& translation, const Value& value, const AxisSet& axes, Reduction kind) {
  Axes result = value.axes;
  for (size_t at : axes) result[at] = {};
  const float neutral = kind == Reduction::Sum       ? 0
                        : kind == Reduction::Product ? 1
                        : kind == Reduction::Mean    ? NAN
                        : kind == Reduction::Max     ? -INFINITY
                                                     : INFINITY;
  if (value.type == Type::Float) return translation.conform(Value::scalar(neutral), result);
  const int64_t whole = value.type == Type::Bool ? neutral > 0 : saturated(neutral);
  return translation.conform(Value::of({}, Integers{{whole}}, value.type), result);
}

Value reducedOverFixed(Translation& translation, Value value, AxisSet axes, Reduction kind) {
  std::erase_if(axes, [&](size_t at) { return value.axes[at] == Axis(); });
  if (axes.empty()) return value;
  if (value.isComputed()) {
    constexpr std::string_view kNames[] = {"sum", "mean", "amax", "amin", "prod"};
    return alongAxes(translation, value, axes, kNames[static_cast<size_t>(kind)], "", 1);
  }
  int64_t terms = 1;
  for (size_t at : axes) {
    if (!value.axes[at].isFixed()) refuseAcross("works on", value, at);
    terms *= value.axes[at].size;
    value = foldedConstant(translation, value, at, kind);
  }
  return kind == Reduction::Mean ? apply(translation, "Div", {value, Value::scalar(static_cast<float>(terms))}) : value;
}

Value without(Value value, const AxisSet& axes) {
  value.head = nullptr;
  for (auto at = axes.rbegin(); at != axes.rend(); ++at) value.axes.erase(value.axes.begin() + *at);
  return value;
}

/// The largest element, or 0 where that is infinite.
Value finitePeak(Translation& translation, const Value& value, const AxisSet& axes) {
  const Value peak = reduced(translation, value, axes, Reduction::Max);
  const Value isFinite = apply(translation, "Less", {apply(translation, "Abs", {peak}), Value::scalar(2e38F)});
  return apply(translation, "Where", {isFinite, peak, Value::scalar(0)});
}

Values reduce(const Call& call) {
  Translation& translation = call.translation;
  const std::string_view kind = std::string_view(call.node.op).substr(std::string_view("Reduce").size());
  Value value = call[0];
  AxisSet axes;
  for (int64_t axis : call.list("axes", 1).value_or(std::vector<int64_t>())) axes.insert(value.axisAt(axis));
  if (axes.empty() && call.node.integer("noop_with_empty_axes", 0) == 0) axes = axesFrom(value, 0);

  if (kind == "SumSquare" || kind == "L2") value = apply(translation, "Mul", {value, value});
  if (kind == "L1") value = apply(translation, "Abs", {value});
  std::optional<Value> peak;
  if (kind == "LogSumExp") {
    peak = finitePeak(translation, value, axes);
    value = apply(translation, "Exp", {apply(translation, "Sub", {value, *peak})});
  }
  using enum Reduction;
  value = reduced(translation, value, axes,
                  kind == "Mean"   ? Mean
                  : kind == "Max"  ? Max
                  : kind == "Min"  ? Min
                  : kind == "Prod" ? Product
                                   : Sum);
  if (kind == "L2") value = apply(translation, "Sqrt", {value});
  if (kind.starts_with("LogSum")) value = apply(translation, "Log", {value});
  if (peak) value = apply(translation, "Add", {value, *peak});
  return {call.node.integer("keepdims", 1) != 0 ? value : without(value, axes)};
}

Values argMax(const Call& call) {
  Translation& translation = call.translation;
  const size_t at = call[0].axisAt(call.node.integer("axis", 0));
  const Axis& axis = call[0].axes[at];
  if (!axis.isFixed()) refuseAcross("searches", call[0], at);
  if (call[0].count() == 0) fail("{} has no elements", quote(call[0].name));
  const bool takesLast = call.node.integer("select_last_index", 0) != 0;
  const Value scores = takesLast ? sliced(call[0], at, axis.size - 1, axis.size, -1) : call[0];
  Value result = alongAxes(translation, scores, {at}, lowered(call.node.op), "", 1);
  if (takesLast) result = apply(translation, "Sub", {Value::scalar(static_cast<float>(axis.size - 1)), result});
  result.type = Type::Integer;
  return {call.node.integer("keepdims", 1) != 0 ? result : without(result, {at})};
}

Values softmax(const Call& call) {
  Translation& translation = call.translation;
  const Value& value = call[0];
  const bool takesLog = call.node.op == "LogSoftmax", flattens = translation.opset < 13;
  const size_t at = value.axisAt(call.node.integer("axis", flattens ? 1 : -1));
  const AxisSet axes = flattens ? axesFrom(value, at) : AxisSet{at};
  if (AxisSet fixed = axes; !takeTime(value, fixed)) {
    return {alongAxes(translation, value, axes, takesLog ? "log_softmax" : "softmax")};
  }
  const Value shifted = apply(translation, "Sub", {value, reduced(translation, value, axes, Reduction::Max)});
  const Value powers = apply(translation, "Exp", {shifted}), total = reduced(translation, powers, axes, Reduction::Sum);
  return {takesLog ? apply(translation, "Sub", {shifted, apply(translation, "Log", {total})})
                   : apply(translation, "Div", {powers, total})};
}

Value varianceOf(Translation& translation, const Value& centred, const AxisSet& axes) {
  return reduced(translation, apply(translation, "Mul", {centred, centred}), axes, Reduction::Mean);
}

Values normalize(const Call& call) {
  constexpr float kBuiltInEpsilon = 1e-5F;
  Translation& translation = call.translation;
  const bool centres = call.node.op == "LayerNormalization";
  const AxisSet axes = axesFrom(call[0], call[0].axisAt(call.node.integer("axis", -1)));
  const float epsilon = call.node.number("epsilon", kBuiltInEpsilon);
  const bool isBuiltIn = epsilon > 0 && isLiteral(epsilon) &&
                         std::ranges::none_of(axes, [&](size_t at) { return call[0].axes[at].is(kTime); });
  Values results(1);
  Value normal;
  if (!isBuiltIn || call.node.outputs.size() > 1) {
    const Value mean = centres ? reduced(translation, call[0], axes, Reduction::Mean) : Value::scalar(0);
    const Value centred = apply(translation, "Sub", {call[0], mean});
    const Value variance = apply(translation, "Add", {varianceOf(translation, centred, axes), Value::scalar(epsilon)});
    results = {{}, mean, translation.elementwise({"rsqrt($0)"}, {variance})};
    normal = apply(translation, "Mul", {centred, results[2]});
  }
  if (isBuiltIn) {
    normal = alongAxes(translation, call[0], axes, centres ? "layer_norm" : "rms_norm",
                       epsilon == kBuiltInEpsilon ? "" : ", eps = " + literal(epsilon));
  }
  results[0] = apply(translation, "Mul", {normal, call[1]});
  if (call.has(2)) results[0] = apply(translation, "Add", {results[0], call[2]});
  return results;
}

Values batchNormalization(const Call& call) {
  Translation& translation = call.translation;
  const bool trains = call.node.integer("training_mode", 0) != 0;
  if (!trains && call.node.outputs.size() > 1) fail("it is in training mode; export the model after model.eval()");
  const auto perChannel = [&](size_t input) {
    if (call[input].rank() != 1 || call[0].rank() < 2)
      fail("{} must have one number for each channel", quote(call[input].name));
    Value value = call[input];
    value.axes.resize(call[0].rank() - 1);
    return value;
  };
  Value mean = perChannel(3), variance = perChannel(4);
  Values results(1);
  if (trains) {
    AxisSet axes = axesFrom(call[0], 0);
    axes.erase(1);
    mean = reduced(translation, call[0], axes, Reduction::Mean);
    variance = varianceOf(translation, apply(translation, "Sub", {call[0], mean}), axes);
    const Value momentum = Value::scalar(call.node.number("momentum", 0.9F));
    for (size_t input : {3, 4}) {
      const Value current = withAxes(input == 3 ? mean : variance, {call[0].axes[1]});
      results.push_back(translation.elementwise({"mix($0, $1, $2)"}, {momentum, call[input], current}));
    }
  }
  variance = apply(translation, "Add", {variance, Value::scalar(call.node.number("epsilon", 1e-5F))});
  Value scale = apply(translation, "Div", {perChannel(1), apply(translation, "Sqrt", {variance})});
  scale.name = translation.hint + "_scale";
  const Value centred = apply(translation, "Sub", {call[0], mean});
  results[0] = apply(translation, "Add", {apply(translation, "Mul", {centred, scale}), perChannel(2)});
  return results;
}

}  // namespace

Value alongAxes(Translation& translation, const Value& value, const AxisSet& axes, std::string_view function,
                std::string_view arguments, std::optional<int64_t> newSize) {
  Axes result = value.axes;
  for (size_t at : axes) {
    if (!value.axes[at].isFixed()) refuseAcross("works on", value, at);
    result[at].size = newSize.value_or(result[at].size);
  }
  if (value.count() == 0 && !newSize) return value;
  // Rows that repeat are worked on once.
  Value rows = value;
  const Value once = unrepeated(value);
  Axes small = result;
  Dims shape, newShape, places;
  for (size_t at = 0; at < result.size(); ++at) {
    if (!axes.contains(at) && once.axes[at] != value.axes[at]) {
      rows = sliced(rows, at, 0, 1);
      small[at] = {};
    }
    const bool isOnly = places.empty() && at == *axes.rbegin();
    if (rows.axes[at].size == 1 && small[at].size == 1 && !isOnly) continue;
    if (axes.contains(at)) places.push_back(std::ssize(shape));
    shape.push_back(rows.axes[at].size);
    newShape.push_back(small[at].size);
  }
  // Without its axis, argmax gives an int.
  const std::string along = places.size() > 1             ? ", axis = " + literal(places)
                            : function.starts_with("arg") ? fmt::format(", axis = {}", places[0])
                                                          : axisArgument(places[0], shape.size());
  const TermId term = translation.compute(newShape, {fmt::format("{}($0{}{})", function, arguments, along)},
                                          {translation.termOf(rows, shape)});
  return repeated(translation.valueOf(term, small, value.type), result);
}

Value reduced(Translation& translation, Value value, AxisSet axes, Reduction kind) {
  if (value.count() == 0) return ofNoElements(translation, value, axes, kind);
  if (kind == Reduction::Mean && value.type != Type::Float) fail("it takes a mean of integers");
  const std::optional<size_t> time = takeTime(value, axes);
  if (time && kind == Reduction::Product) refuseAcross("multiplies", value, *time);
  value = reducedOverFixed(translation, value, axes, kind);
  if (!time) return value;
  if (kind == Reduction::Min)
    return apply(translation, "Neg", {overTime(translation, OverTime::Max, apply(translation, "Neg", {value}))});
  Value total = overTime(translation, kind == Reduction::Max ? OverTime::Max : OverTime::Sum, value);
  if (kind != Reduction::Mean) return total;
  return translation.elementwise({"#0 / %1", Binds::Product},
                                 {total, frameCount(translation, value.axes[*time].length)});
}

void addLayerOps(OpTable& table) {
  for (const char* kind : {"Sum", "Mean", "Max", "Min", "Prod", "SumSquare", "L1", "L2", "LogSum", "LogSumExp"})
    table[std::string("Reduce") + kind] = reduce;
  table["GlobalAveragePool"] = table["GlobalMaxPool"] = [](const Call& call) -> Values {
    const Reduction kind = call.node.op == "GlobalMaxPool" ? Reduction::Max : Reduction::Mean;
    return {reduced(call.translation, call[0], axesFrom(call[0], 2), kind)};
  };
  table["ArgMax"] = table["ArgMin"] = argMax;
  table["Softmax"] = table["LogSoftmax"] = softmax;
  table["LayerNormalization"] = table["RMSNormalization"] = normalize;
  table["BatchNormalization"] = batchNormalization;
}

}  // namespace rnnc::onnx
