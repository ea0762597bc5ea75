// Ops that mark or keep some places: a triangle, a diagonal, an index or the largest element.
#include "frontend/onnx/arrays.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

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

Values oneHot(const Call& call) {
  Translation& translation = call.translation;
  const std::optional<double> depth = call[1].uniformNumber();
  if (!(depth >= 1 && depth <= kMaxGrownElements) || call[2].axes != Axes{{2}})
    fail("it needs a constant depth and two values");
  Value indices = call[0].type == Type::Float ? translation.elementwise({"trunc($0)"}, {call[0]}) : call[0];
  indices.head = nullptr;
  const size_t at = withAxes(indices, Axes(indices.axes.size() + 1)).axisAt(call.node.integer("axis", -1));
  indices.axes.insert(indices.axes.begin() + at, Axis());
  Axes axes(indices.axes.size());
  axes[at].size = static_cast<int64_t>(*depth);
  const auto matches = [&](int64_t first) {
    Integers classes(axes[at].size);
    for (Integer& number : classes) number = {first++};
    return apply(translation, "Equal", {indices, withAxes(Value::list(classes), axes)});
  };
  const auto valueAt = [&](int64_t index) { return withAxes(taken(call[2], 0, std::vector{index}), {}); };
  return {apply(translation, "Where",
                {apply(translation, "Or", {matches(0), matches(-axes[at].size)}), valueAt(1), valueAt(0)})};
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

void addMaskOps(OpTable& table) {
  table.insert({{"EyeLike", eyeLike}, {"Hardmax", hardmax}, {"OneHot", oneHot}, {"Trilu", trilu}});
}

}  // namespace rnnc::onnx
