#include "frontend/onnx/arrays.h"
#include "frontend/onnx/row_indices.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

bool isAllFixed(const Value& value) { return std::ranges::all_of(value.axes, &Axis::isFixed); }

/// NumPy's take_along_axis. The places count from the front, and their other axes broadcast.
Value takenAlong(const Call& call, Value data, size_t axis, Value places) {
  Translation& translation = call.translation;
  const size_t rank = data.axes.size();
  const Axis own = data.axes[axis], count = places.axes[axis];
  const Axes axes = Translation::commonAxes(std::array{spliced(data.axes, axis, axis + 1, {count}), places.axes});
  if (countOf(axes) == 0) return translation.conform(numberOf(0, data.type), axes);
  if (!places.isComputed() && isAllFixed(data) && isAllFixed(places)) {
    Values indices;
    for (size_t i = 0; i < rank; ++i) indices.push_back(i == axis ? places : placesAlong(data.axes[i].size, i, rank));
    return gathered(call, flattened(data, 0, rank), 0, flatIndex(call, indices, dimsOf(data.axes)));
  }
  data = translation.conform(data, spliced(axes, axis, axis + 1, {own}));
  places = translation.conform(places, axes);
  Dims from, to;
  size_t at = 0;
  for (size_t i = 0; i < rank; ++i) {
    if (i == axis) at = to.size();
    if (i != axis && axes[i].size == 1) continue;
    from.push_back(data.axes[i].size);
    to.push_back(axes[i].size);
  }
  const Formula formula{fmt::format("take_along_axis($0, $1{})", axisArgument(at, to.size()))};
  const TermId table = translation.termOf(data, from), index = translation.termOf(places, to);
  return translation.valueOf(translation.compute(to, formula, {table, index}), axes, data.type);
}

Values gatherElements(const Call& call) {
  if (const std::optional<Value> steps = gatherStepOfEachSequence(call)) return {*steps};
  Value data = call[0];
  const Value& indices = call[1];
  if (data.rank() != indices.rank()) fail("its two inputs have different numbers of axes");
  const size_t at = data.axisAt(call.node.integer("axis", 0));
  const int64_t size = fixedSize("picks from", data, at);
  for (size_t axis = 0; axis < data.axes.size(); ++axis) {
    const Axis& used = indices.axes[axis];
    if (axis == at || used == data.axes[axis] || !used.isFixed()) continue;
    if (!data.axes[axis].isFixed() && call.translation.frame().sizeOf(data.axes[axis]) == used.size) continue;
    if (used.size > fixedSize("picks from", data, axis)) {
      fail("its indices, of shape {}, do not fit {}", toString(indices.axes), toString(call[0].axes));
    }
    data = sliced(data, axis, 0, used.size);
  }
  return {takenAlong(call, data, at, fromFront(call, indices, size))};
}

Values gatherNd(const Call& call) {
  const Value &data = call[0], &indices = call[1];
  const size_t last = indices.axisAt(-1);
  const size_t first = bounded(call.node.integer("batch_dims", 0), 0, "batch_dims");
  const size_t end = first + fixedSize("takes its indices along", indices, last);
  if (first > last || end == first || end > data.axes.size()) {
    fail("its indices, of shape {}, do not fit {}", toString(indices.axes), toString(data.axes));
  }
  Values columns;
  Dims sizes;
  for (size_t axis = first; axis < end; ++axis) {
    sizes.push_back(fixedSize("picks from", data, axis));
    columns.push_back(partAt(indices, last, static_cast<int64_t>(axis - first)));
  }
  const Value table = flattened(data, first, end);
  const Value places = flatIndex(call, columns, sizes);
  if (first == 0) return {gathered(call, table, 0, places)};
  const Value list = flattened(places, first, last);
  Axes axes = list.axes;
  axes.resize(table.axes.size());
  const Value rows = takenAlong(call, table, first, withAxes(list, axes));
  return {withAxes(rows, spliced(rows.axes, first, first + 1, spliced(places.axes, 0, first, {})))};
}

}  // namespace

void addGatherOps(OpTable& table) {
  table["GatherElements"] = gatherElements;
  table["GatherND"] = gatherNd;
}

}  // namespace rnnc::onnx
