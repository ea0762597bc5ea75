#include "frontend/onnx/windows.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

constexpr float kUsualEpsilon = 1e-5F;

struct Spread {
  Value centred, variance;
};

Spread spreadOf(Translation& translation, const Value& x, const AxisSet& axes) {
  const Value centred = apply(translation, "Sub", {x, reduced(translation, x, axes, Reduction::Mean)});
  return {centred, reduced(translation, apply(translation, "Mul", {centred, centred}), axes, Reduction::Mean)};
}

/// With mean 0 and variance 1 over all axes but the first two.
Value standardized(const Call& call, const Value& x) {
  Translation& translation = call.translation;
  const AxisSet axes = axesBetween(kFirstImageAxis, x.axes.size());
  const float epsilon = call.node.number("epsilon", kUsualEpsilon);
  if (x.count() == 0) return x;
  if (!axes.empty() && epsilon > 0 && isLiteral(epsilon) &&
      std::ranges::all_of(axes, [&](size_t axis) { return x.axes[axis].isFixed(); })) {
    return alongAxes(translation, x, axes, "layer_norm", epsilon == kUsualEpsilon ? "" : ", eps = " + literal(epsilon));
  }
  const auto [centred, variance] = spreadOf(translation, x, axes);
  const Value deviation = apply(translation, "Sqrt", {apply(translation, "Add", {variance, Value::scalar(epsilon)})});
  return apply(translation, "Div", {centred, deviation});
}

/// Applies the gain and the bias, which have one number for each part of the second axis.
Value scaledAndShifted(const Call& call, Value x) {
  for (const auto& [input, op] : {std::pair{1, "Mul"}, {2, "Add"}}) {
    Axes axes{{fixedSize("takes for channels", x, kChannelAxis)}};
    if (call[input].axes != axes) fail("{} must have one number for each channel", quote(call[input].name));
    axes.resize(x.axes.size() - 1);
    x = apply(call.translation, op, {x, withAxes(call[input], axes)});
  }
  return x;
}

int64_t channelsOf(const Value& x) { return fixedSize("takes for channels", x, x.axisAt(kChannelAxis)); }

Values instanceNormalization(const Call& call) {
  channelsOf(call[0]);
  return {scaledAndShifted(call, standardized(call, call[0]))};
}

Values groupNormalization(const Call& call) {
  constexpr int64_t kOpsetOfGainsForChannels = 21;
  const Value& x = call[0];
  const int64_t channels = channelsOf(x), groups = bounded(call.node.integer("num_groups"), 1, "num_groups");
  if (channels % groups != 0) fail("its {} channels do not make {} groups", channels, groups);
  const Axes grouped = spliced(x.axes, kChannelAxis, kChannelAxis + 1, {{groups}, {channels / groups}});
  const Value normal = standardized(call, withAxes(x, grouped));
  if (call.translation.opset < kOpsetOfGainsForChannels && call[1].count() == groups) {
    return {withAxes(scaledAndShifted(call, normal), x.axes)};
  }
  return {scaledAndShifted(call, withAxes(normal, x.axes))};
}

Values lpNormalization(const Call& call) {
  Translation& translation = call.translation;
  const Value& x = call[0];
  const int64_t p = call.node.integer("p", 2);
  if (p != 1 && p != 2) fail("its attribute 'p' must be 1 or 2");
  const Value powers = p == 1 ? apply(translation, "Abs", {x}) : apply(translation, "Mul", {x, x});
  const Value sum = reduced(translation, powers, {x.axisAt(call.node.integer("axis", -1))}, Reduction::Sum);
  const Formula divides{"over_norm($0, $1)", Binds::Atom, {"fn over_norm(v, norm) = v / where(norm == 0, 1, norm)"}};
  return {translation.elementwise(divides, {x, p == 1 ? sum : apply(translation, "Sqrt", {sum})})};
}

Values meanVarianceNormalization(const Call& call) {
  Translation& translation = call.translation;
  AxisSet axes;
  for (int64_t axis : call.node.has("axes") ? call.node.attribute("axes").integers : Dims{0, 2, 3}) {
    axes.insert(call[0].axisAt(axis));
  }
  const auto [centred, variance] =
      spreadOf(translation, call[0], axes.empty() ? axesBetween(0, call[0].axes.size()) : axes);
  const Value epsilon = Value::scalar(call.node.number("epsilon", 1e-9F));
  const Value deviation = apply(translation, "Add", {apply(translation, "Sqrt", {variance}), epsilon});
  return {apply(translation, "Div", {centred, deviation})};
}

/// Across neighbouring channels.
Values localResponseNormalization(const Call& call) {
  Translation& translation = call.translation;
  const Value& x = call[0];
  const int64_t size = bounded(call.node.integer("size"), 1, "size");
  const Dims shape{x.axes[0].size, channelsOf(x), countOf(spliced(x.axes, 0, kFirstImageAxis, {}))};
  if (x.count() == 0) return {x};
  const Formula pool{fmt::format("avg_pool($0, [{}, 1]{})", size,
                                 windowArguments({{size, 1, 1, (size - 1) / 2, size / 2}, {}}, true))};
  const TermId squares = translation.termOf(apply(translation, "Mul", {x, x}), shape);
  const auto number = [&](std::string_view name, float usual) { return Value::scalar(call.node.number(name, usual)); };
  Value divisor = translation.valueOf(translation.compute(shape, pool, {squares}), x.axes);
  divisor =
      apply(translation, "Add", {number("bias", 1), apply(translation, "Mul", {number("alpha", 1e-4F), divisor})});
  return {apply(translation, "Div", {x, apply(translation, "Pow", {divisor, number("beta", 0.75F)})})};
}

}  // namespace

void addNormOps(OpTable& table) {
  table.insert({{"GroupNormalization", groupNormalization},
                {"InstanceNormalization", instanceNormalization},
                {"LRN", localResponseNormalization},
                {"LpNormalization", lpNormalization},
                {"MeanVarianceNormalization", meanVarianceNormalization}});
}

}  // namespace rnnc::onnx
