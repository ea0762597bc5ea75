#include <algorithm>
#include <numeric>

#include "frontend/onnx/ops.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

using OverTime = Translation::OverTime;
using AxisSet = std::set<size_t>;

/// A cell has only vectors, so an op on the rows of a matrix is written out for each row.
constexpr int64_t kMaxRows = 256;

AxisSet axesFrom(const Value& value, size_t first) {
  AxisSet axes;
  for (size_t at = first; at < value.axes.size(); ++at) axes.insert(at);
  return axes;
}

/// Maps each row along the fixed `axes`. The new row has as many elements, or one, or any number for a single axis.
Value mapRows(Translation& translation, const Value& value, const AxisSet& axes,
              const std::function<VectorId(VectorId)>& map) {
  std::vector<size_t> permutation;
  for (size_t at = 0; at < value.axes.size(); ++at) {
    if (!axes.contains(at)) permutation.push_back(at);
  }
  int64_t width = 1;
  for (size_t at : axes) {
    if (!value.axes[at].isFixed()) refuseAcross("works on", value, at);
    width *= value.axes[at].size;
    permutation.push_back(at);
  }
  if (value.count() == 0) fail("{} has no elements", quote(value.name));
  const int64_t rows = value.count() / width;
  if (rows > kMaxRows)
    fail("{}, of shape {}, has {} rows in each step; the limit is {}", quote(value.name), toString(value.axes), rows,
         kMaxRows);

  const Value moved = transposed(translation.inCell(value), permutation);
  Lanes lanes;
  int64_t newWidth = 0;
  for (auto row = moved.lanes()->begin(); row != moved.lanes()->end(); row += width) {
    const VectorId result = map(translation.vectorOf(Value::of({{width}}, Lanes(row, row + width), value.type)));
    newWidth = translation.cell.width(result);
    checkGrowth({{rows}, {newWidth}});
    for (int32_t i = 0; i < newWidth; ++i) lanes.push_back({result, i});
  }
  Axes newAxes = moved.axes;
  if (newWidth != width) std::fill(newAxes.end() - std::ssize(axes), newAxes.end(), Axis{newWidth});
  std::vector<size_t> inverse(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) inverse[permutation[i]] = i;
  return transposed(Value::of(newAxes, std::move(lanes), value.type), inverse);
}

Value mapRows(Translation& translation, const Value& value, const AxisSet& axes, const Formula& formula,
              const std::vector<VectorId>& others = {}) {
  return mapRows(translation, value, axes, [&](VectorId row) {
    std::vector<VectorId> operands = others;
    operands.insert(operands.begin(), row);
    return translation.elementwise(formula, operands);
  });
}

/// Removes the axis of time from `axes`, and returns it.
std::optional<size_t> takeTime(const Value& value, AxisSet& axes) {
  const auto time = std::ranges::find_if(axes, [&](size_t at) { return value.axes[at].is(kTime); });
  return time == axes.end() ? std::nullopt : std::optional(axes.extract(time).value());
}

enum class Reduction { Sum, Mean, Max, Min };

/// Across a short axis, such as that of the directions, whole vectors are combined, not each unit's own row.
Value foldedIfShort(Translation& translation, const Value& value, size_t at, Reduction kind) {
  const int64_t size = value.axes[at].size;
  if (!value.axes[at].isFixed() || size < 2 || size > kMaxRows || size * size >= value.count()) return value;
  Value total = taken(value, at, std::vector<int64_t>{0});
  for (int64_t i = 1; i < size; ++i) {
    total = apply(translation, kind == Reduction::Max ? "Max" : "Add", {total, taken(value, at, std::vector{i})});
  }
  return kind == Reduction::Mean ? apply(translation, "Div", {total, Value::scalar(static_cast<float>(size))}) : total;
}

/// Keeps the axes, with size 1.
Value reduced(Translation& translation, Value value, AxisSet axes, Reduction kind) {
  if (kind == Reduction::Min) {
    return apply(translation, "Neg", {reduced(translation, apply(translation, "Neg", {value}), axes, Reduction::Max)});
  }
  if (kind == Reduction::Mean && value.type != Type::Float) fail("it takes a mean of integers");
  const std::optional<size_t> time = takeTime(value, axes);
  if (axes.size() == 1) value = foldedIfShort(translation, value, *axes.begin(), kind);
  std::erase_if(axes, [&](size_t at) { return value.axes[at] == Axis(); });
  if (!axes.empty()) {
    const Formula formula{kind == Reduction::Sum ? "sum($0)" : kind == Reduction::Mean ? "mean($0)" : "amax($0)"};
    value = mapRows(translation, value, axes, [&](VectorId row) { return translation.compute(1, formula, {row}); });
  }
  if (!time) return value;
  VectorId total =
      translation.overTime(kind == Reduction::Max ? OverTime::Max : OverTime::Sum, translation.operandOf(value));
  if (kind == Reduction::Mean)
    total = translation.elementwise({"#0 / %1", Binds::Product}, {total, translation.stepCount()});
  value.axes[*time] = {};
  return translation.valueOf(total, value.axes, value.type);
}

Value without(Value value, const AxisSet& axes) {
  for (auto at = axes.rbegin(); at != axes.rend(); ++at) value.axes.erase(value.axes.begin() + *at);
  return value;
}

Value productOfSizes(Translation& translation, const Value& list) {
  if (list.lanes() || list.rank() != 1 || !list.axes[0].isFixed() || list.count() > kMaxRows)
    fail("it multiplies the elements of more than a shape");
  Value result = list.floats() ? withAxes(Value::scalar(1), {Axis()}) : Value::list({{1}});
  for (int64_t i = 0; i < list.count(); ++i)
    result = apply(translation, "Mul", {result, taken(list, 0, std::vector{i})});
  return result;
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
  if (kind == "Prod") {
    if (!axes.empty()) value = productOfSizes(translation, value);
  } else {
    using enum Reduction;
    value = reduced(translation, value, axes, kind == "Mean" ? Mean : kind == "Max" ? Max : kind == "Min" ? Min : Sum);
  }
  if (kind == "L2") value = apply(translation, "Sqrt", {value});
  return {call.node.integer("keepdims", 1) != 0 ? value : without(value, axes)};
}

Values argMax(const Call& call) {
  Translation& translation = call.translation;
  const size_t at = call[0].axisAt(call.node.integer("axis", 0));
  const Value scores = call.node.op == "ArgMin" ? apply(translation, "Neg", {call[0]}) : call[0];
  Floats places(scores.axes[at].size);
  std::iota(places.begin(), places.end(), 0.0F);
  Value indices = Value::of({{std::ssize(places)}}, places, Type::Float);
  indices.name = "indices";
  const Formula formula = call.node.integer("select_last_index", 0) != 0
                              ? Formula{"last_argmax($0, $1)",
                                        Binds::Atom,
                                        {"fn last_argmax(v, indices) = amax(where(v < amax(v), 0, indices))"}}
                              : Formula{"argmax($0, $1)",
                                        Binds::Atom,
                                        {"fn argmax(v, indices) = -amax(-where(v < amax(v), amax(indices), indices))"}};
  Value result = mapRows(translation, scores, {at}, [&](VectorId row) {
    return translation.compute(1, formula, {row, translation.vectorOf(indices)});
  });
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
    return {mapRows(translation, value, axes, Formula{takesLog ? "log_softmax($0)" : "softmax($0)"})};
  }
  const Value shifted = apply(translation, "Sub", {value, reduced(translation, value, axes, Reduction::Max)});
  const Value powers = apply(translation, "Exp", {shifted}), total = reduced(translation, powers, axes, Reduction::Sum);
  return {takesLog ? apply(translation, "Sub", {shifted, apply(translation, "Log", {total})})
                   : apply(translation, "Div", {powers, total})};
}

Values normalize(const Call& call) {
  constexpr float kBuiltInEpsilon = 1e-5F;
  static const std::string kRms = "fn rms_norm_with(v, epsilon) = v * rsqrt(mean(v * v) + epsilon)",
                           kLayer = "fn layer_norm_with(v, epsilon) = rms_norm_with(v - mean(v), epsilon)";
  Translation& translation = call.translation;
  const bool centres = call.node.op == "LayerNormalization";
  const AxisSet axes = axesFrom(call[0], call[0].axisAt(call.node.integer("axis", -1)));
  const float epsilon = call.node.number("epsilon", kBuiltInEpsilon);
  Formula formula{centres ? "layer_norm($0)" : "rms_norm($0)"};
  if (epsilon != kBuiltInEpsilon) {
    formula = centres ? Formula{"layer_norm_with($0, $1)", Binds::Atom, {kRms, kLayer}}
                      : Formula{"rms_norm_with($0, $1)", Binds::Atom, {kRms}};
  }
  const Value normal = mapRows(translation, call[0], axes, formula, {translation.operandOf(Value::scalar(epsilon))});
  const Value scaled = apply(translation, "Mul", {normal, call[1]});
  return {call.has(2) ? apply(translation, "Add", {scaled, call[2]}) : scaled};
}

Values batchNormalization(const Call& call) {
  Translation& translation = call.translation;
  if (call.node.integer("training_mode", 0) != 0 || call.node.outputs.size() > 1) {
    fail("it is in training mode; export the model after model.eval()");
  }
  const auto perChannel = [&](size_t input) {
    if (call[input].rank() != 1 || call[0].rank() < 2)
      fail("{} must have one number for each channel", quote(call[input].name));
    Value value = call[input];
    value.axes.resize(call[0].rank() - 1);
    return value;
  };
  const Value variance = apply(translation, "Add", {perChannel(4), Value::scalar(call.node.number("epsilon", 1e-5F))});
  Value scale = apply(translation, "Div", {perChannel(1), apply(translation, "Sqrt", {variance})});
  scale.name = translation.hint + "_scale";
  const Value centred = apply(translation, "Sub", {call[0], perChannel(3)});
  return {apply(translation, "Add", {apply(translation, "Mul", {centred, scale}), perChannel(2)})};
}

bool isFixedMatrix(const Value& value) {
  return value.floats() && value.rank() == 2 && value.count() > 0 && std::ranges::all_of(value.axes, &Axis::isFixed);
}

Value swapLastAxes(const Value& value) {
  if (value.rank() < 2) fail("{} is not a matrix", quote(value.name));
  std::vector<size_t> permutation(value.axes.size());
  std::iota(permutation.begin(), permutation.end(), 0);
  std::swap(permutation.end()[-1], permutation.end()[-2]);
  return transposed(value, permutation);
}

/// `stored` is the constant matrix as the graph has it: [outputs, inputs] if `isRowMajor`.
Value linear(const Call& call, const Value& x, const Value& stored, bool isRowMajor, const std::optional<Value>& bias) {
  Translation& translation = call.translation;
  const int64_t rows = stored.axes[isRowMajor ? 0 : 1].size, columns = stored.axes[isRowMajor ? 1 : 0].size;
  const size_t last = x.axisAt(-1);
  if (!x.axes[last].isFixed()) refuseAcross("multiplies", x, last);
  if (x.axes[last].size != columns) {
    fail("{} has shape {}, but {} takes {} elements", quote(x.name), toString(x.axes), quote(stored.name), columns);
  }
  Weight weight{"", isRowMajor ? stored : swapLastAxes(stored), stored.name, isRowMajor ? "" : "transposed"};
  const bool isLayer = bias && bias->floats() && bias->axes == Axes{{rows}};
  std::string name = scopeOf(call.node, "linear");
  if (isLayer && bias->name.ends_with(".bias")) name = bias->name.substr(0, bias->name.rfind('.'));
  if (isLayer) weight.suffix = ".weight";
  const Values identity = isLayer ? Values{stored, *bias} : Values{stored};
  const VectorId owner =
      isLayer
          ? translation.declareFor(
                identity, name, 0,
                {"layer", fmt::format(" = Linear({}, {})", columns, rows), {}, {weight, {".bias", *bias, bias->name}}})
          : translation.declareFor(identity, name + "_weight", 0,
                                   {"param", fmt::format(": [{}, {}]", rows, columns), {}, {weight}});
  const Formula formula = isLayer ? Formula{"#0($1)"} : Formula{"#0 @ #1", Binds::Matrix};
  const Value product =
      mapRows(translation, x, {last}, [&](VectorId row) { return translation.compute(rows, formula, {owner, row}); });
  return bias && !isLayer ? apply(translation, "Add", {product, *bias}) : product;
}

/// Of two tensors that are both computed, as in attention: a broadcast product, and then a sum.
Value contraction(Translation& translation, Value a, Value b) {
  if (a.rank() == 0 || b.rank() == 0) fail("it multiplies a scalar");
  AxisSet dropped;
  const size_t rank = std::max({a.axes.size(), b.axes.size(), size_t{2}}) + 1;
  if (a.rank() == 1) dropped.insert(rank - 3);
  if (b.rank() == 1) dropped.insert(rank - 2);
  if (b.rank() == 1) b.axes.emplace_back();
  b = swapLastAxes(b);
  a.axes.insert(a.axes.end() - 1, Axis());
  b.axes.insert(b.axes.end() - 2, Axis());
  if ((a.axes.back() == Axis()) != (b.axes.back() == Axis())) fail("the shapes of its inputs do not fit");
  const Value terms = apply(translation, "Mul", {a, b});
  const auto count = [&](char role) {
    return std::ranges::count_if(terms.axes, [&](const Axis& axis) { return hasRole({axis}, role); });
  };
  if (count(kTime) > 1 || count(kBatch) > 1)
    fail("it pairs each step or sequence with every other; a cell sees one at a time");
  dropped.insert(rank - 1);
  return without(reduced(translation, terms, {rank - 1}, Reduction::Sum), dropped);
}

Value product(const Call& call, const Value& a, const Value& b, bool transposesB, const std::optional<Value>& bias) {
  if (isFixedMatrix(b)) return linear(call, a, b, transposesB, bias);
  const Value right = transposesB ? swapLastAxes(b) : b;
  const Value result = isFixedMatrix(a) && right.rank() >= 2
                           ? swapLastAxes(linear(call, swapLastAxes(right), a, true, {}))
                           : contraction(call.translation, a, right);
  return bias ? apply(call.translation, "Add", {result, *bias}) : result;
}

/// The third input is a bias, where the graph's preparation found one.
Values matMul(const Call& call) {
  return {product(call, call[0], call[1], false, call.has(2) ? call.operands[2] : std::nullopt)};
}

Values gemm(const Call& call) {
  const auto scaled = [&](const Value& value, std::string_view attribute) {
    const float factor = call.node.number(attribute, 1);
    return factor == 1 ? value : apply(call.translation, "Mul", {value, Value::scalar(factor)});
  };
  if (call[0].rank() != 2 || call[1].rank() != 2) fail("its inputs must be matrices");
  const Value a = call.node.integer("transA", 0) != 0 ? swapLastAxes(call[0]) : call[0];
  std::optional<Value> bias;
  if (call.has(2) && call.node.number("beta", 1) != 0) bias = scaled(call[2], "beta");
  return {product(call, a, scaled(call[1], "alpha"), call.node.integer("transB", 0) != 0, bias)};
}

}  // namespace

void addLayerOps(OpTable& table) {
  for (const char* kind : {"Sum", "Mean", "Max", "Min", "Prod", "SumSquare", "L1", "L2"})
    table[std::string("Reduce") + kind] = reduce;
  table["GlobalAveragePool"] = table["GlobalMaxPool"] = [](const Call& call) -> Values {
    const Reduction kind = call.node.op == "GlobalMaxPool" ? Reduction::Max : Reduction::Mean;
    return {reduced(call.translation, call[0], axesFrom(call[0], 2), kind)};
  };
  table["ArgMax"] = table["ArgMin"] = argMax;
  table["Softmax"] = table["LogSoftmax"] = softmax;
  table["LayerNormalization"] = table["RMSNormalization"] = normalize;
  table["BatchNormalization"] = batchNormalization;
  table["MatMul"] = matMul;
  table["Gemm"] = gemm;
}

}  // namespace rnnc::onnx
