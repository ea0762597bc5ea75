// Known indices that form a block become ranges and concats. Others become a choice for each element of the result.
#include <numeric>

#include "frontend/onnx/arrays.h"
#include "frontend/onnx/rewrites.h"
#include "frontend/onnx/row_indices.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

std::string reductionOf(const Node& node) {
  std::string reduction = node.text("reduction", "none");
  if (!isAnyOf(reduction, {"none", "add", "mul", "max", "min", "mean"})) {
    fail("its attribute 'reduction' is {}", quote(reduction));
  }
  return reduction;
}

Value withAxisAt(const Value& value, size_t axis) { return withAxes(value, spliced(value.axes, axis, axis, {Axis()})); }

/// Joins each element of `data` with its `offers`, which lie along a further axis behind `axis`, where `isMeant`.
Value combined(Translation& translation, const Value& data, size_t axis, const Value& offers, const Value& isMeant,
               std::string_view reduction) {
  const auto op = [&](std::string_view name, Values operands) { return apply(translation, name, std::move(operands)); };
  const auto number = [&](double value) { return numberOf(value, data.type); };
  const auto fold = [&](const Value& value, Reduction kind) { return reduced(translation, value, {axis + 1}, kind); };
  const auto meant = [&](const Value& value, const Value& otherwise) {
    return op("Where", {isMeant, value, otherwise});
  };
  const Value old = withAxisAt(data, axis + 1);
  Value result;
  if (reduction == "none") {
    const Value turn = placesAlong(offers.axes[axis + 1].size, axis + 1, offers.axes.size());
    const Value last = fold(meant(turn, numberOf(-1, Type::Integer)), Reduction::Max);
    const Value chosen = fold(op("Where", {op("Equal", {turn, last}), offers, number(0)}), Reduction::Sum);
    result = op("Where", {op("Less", {last, numberOf(0, Type::Integer)}), old, chosen});
  } else if (reduction == "max" || reduction == "min") {
    const bool isMax = reduction == "max";
    result = op(isMax ? "Max" : "Min", {old, fold(meant(offers, old), isMax ? Reduction::Max : Reduction::Min)});
  } else if (reduction == "mul") {
    result = op("Mul", {old, alongAxes(translation, meant(offers, number(1)), {axis + 1}, "prod", "", 1)});
  } else {
    result = op("Add", {old, fold(meant(offers, number(0)), Reduction::Sum)});
  }
  if (reduction == "mean") {
    const Value count = op("Add", {fold(meant(number(1), number(0)), Reduction::Sum), number(1)});
    result = translation.elementwise(
        data.type == Type::Float ? Formula{"#0 / %1", Binds::Product} : Formula{"floor(#0 / %1)"}, {result, count},
        data.type);
  }
  return withAxes(result, spliced(result.axes, axis + 1, axis + 2, {}));
}

/// One known place for each part of the updates.
Value scatteredByList(const Call& call, const Value& data, size_t axis, const Dims& places, const Value& updates,
                      std::string_view reduction) {
  const int64_t size = data.axes[axis].size;
  if (reduction == "none") {
    Dims sources(size);
    std::iota(sources.begin(), sources.end(), 0);
    for (size_t i = 0; i < places.size(); ++i) sources[places[i]] = size + static_cast<int64_t>(i);
    return taken(concatenated(call.translation, {data, updates}, axis), axis, sources);
  }
  Dims counts(size), turns;
  for (int64_t place : places) turns.push_back(counts[place]++);
  const int64_t most = std::ranges::max(counts);
  checkGrowth({{size}, {most}});
  Dims sources(size * most), meant(size * most), shape(data.axes.size() + 1, 1);
  for (size_t i = 0; i < places.size(); ++i) {
    sources[places[i] * most + turns[i]] = static_cast<int64_t>(i);
    meant[places[i] * most + turns[i]] = 1;
  }
  shape[axis] = size;
  shape[axis + 1] = most;
  Value isMeant = integersOf(meant, shape);
  isMeant.type = Type::Bool;
  const Value offers = gathered(call, updates, axis, integersOf(sources, {size, most}));
  return combined(call.translation, data, axis, offers, isMeant, reduction);
}

/// `data`, with `change` made to the block that has these ranges from `axis` on.
Value withBlock(Translation& translation, const Value& data, size_t axis, std::span<const Range> ranges,
                const std::function<Value(const Value&)>& change) {
  if (ranges.empty()) return change(data);
  const Range range = ranges.front();
  const int64_t end = range.begin + range.count, size = data.axes[axis].size;
  if (range.count == size) return withBlock(translation, data, axis + 1, ranges.subspan(1), change);
  Values parts;
  if (range.begin > 0) parts.push_back(sliced(data, axis, 0, range.begin));
  const Value part = sliced(data, axis, range.begin, range.count);
  parts.push_back(withBlock(translation, part, axis + 1, ranges.subspan(1), change));
  if (end < size) parts.push_back(sliced(data, axis, end, size - end));
  return concatenated(translation, parts, axis);
}

/// The block whose elements are at these row-major places, in this order.
std::optional<std::vector<Range>> blockOf(const Dims& places, const Dims& sizes) {
  std::vector<Range> ranges(sizes.size(), {0, 1});
  int64_t first = places.front(), last = places.back(), count = 1;
  for (size_t axis = sizes.size(); axis-- > 0; first /= sizes[axis], last /= sizes[axis]) {
    ranges[axis] = {first % sizes[axis], last % sizes[axis] - first % sizes[axis] + 1};
    if (ranges[axis].count < 1) return std::nullopt;
    count *= ranges[axis].count;
  }
  if (count != std::ssize(places)) return std::nullopt;
  for (int64_t i = 0; i < count; ++i) {
    int64_t place = 0, stride = 1, rest = i;
    for (size_t axis = sizes.size(); axis-- > 0; stride *= sizes[axis], rest /= ranges[axis].count) {
      place += stride * (ranges[axis].begin + rest % ranges[axis].count);
    }
    if (place != places[i]) return std::nullopt;
  }
  return ranges;
}

/// The indices name places on the axes from `first` on, one for each axis. The updates have the indices' axes there.
Value scatteredAt(const Call& call, const Value& data, size_t first, const Values& indices, Value updates) {
  Translation& translation = call.translation;
  const std::string reduction = reductionOf(call.node);
  const size_t end = first + indices.size();
  Dims sizes;
  for (size_t axis = first; axis < end; ++axis) sizes.push_back(fixedSize("writes to a part of", data, axis));
  const Value places = flatIndex(call, indices, sizes);
  const Value list = flattened(places, 0, places.axes.size());
  if (updates.count() == 0) return data;
  updates = flattened(updates, first, first + places.axes.size());

  const auto block = list.isComputed() ? std::nullopt : blockOf(translation.knownIntegers(list), sizes);
  if (block && isAnyOf(reduction, {"none", "add"})) {
    return withBlock(translation, data, first, *block, [&](const Value& old) {
      const Axes box(old.axes.begin() + first, old.axes.begin() + end);
      const Value part = withAxes(updates, spliced(updates.axes, first, first + 1, box));
      return reduction == "add" ? apply(translation, "Add", {old, part}) : part;
    });
  }
  const Value table = flattened(data, first, end);
  const Axes along = spliced(Axes(table.axes.size()), first, first + 1, list.axes);
  const Value result = scattered(call, table, first, withAxes(list, along), updates, reduction);
  return withAxes(result, spliced(result.axes, first, first + 1, fixedAxes(sizes)));
}

/// The form that `findAssignments` makes.
Value assigned(const Call& call) {
  Translation& translation = call.translation;
  const Value& data = call[0];
  const size_t first = call.node.integer(kWholeAxes), end = first + call.operands.size() - 2;
  Values indices;
  std::vector<Axes> shapes{{}};
  for (size_t input = 2; input < call.operands.size(); ++input) {
    indices.push_back(call[input]);
    shapes.push_back(call[input].axes);
  }
  const Axes axes = Translation::commonAxes(shapes);
  if (first > end || end > data.axes.size() || std::ssize(axes) > call.node.integer(kIndexRank)) {
    fail("its indices do not fit {}", toString(data.axes));
  }
  Integers sizes;
  for (const Axis& axis : spliced(data.axes, first, end, axes)) sizes.push_back(axis.wholeSize());
  return scatteredAt(call, data, first, indices, reshaped(translation, call[1], sizes));
}

/// Checks the updates' shape. A fixed axis of theirs may stand for time or batch.
Value updatesFor(const Call& call, const Axes& axes) {
  const Value& updates = call[2];
  const auto fits = [&](const Axis& own, const Axis& wanted) {
    const auto& frame = call.translation.frame();
    return own == wanted || (own.isFixed() != wanted.isFixed() && frame.sizeOf(own) == frame.sizeOf(wanted));
  };
  if (!std::ranges::equal(updates.axes, axes, fits)) {
    fail<Fallback>("{} has shape {}, but its indices ask for {}", quote(updates.name), toString(updates.axes),
                   toString(axes));
  }
  return call.translation.conform(updates, Translation::commonAxes(std::array{updates.axes, axes}));
}

Values scatterNd(const Call& call) {
  if (call.node.has(kWholeAxes)) return {assigned(call)};
  const Value &data = call[0], &indices = call[1];
  const size_t last = indices.axisAt(-1);
  const int64_t depth = fixedSize("takes its indices along", indices, last);
  if (depth < 1 || depth > data.rank()) {
    fail("its indices, of shape {}, do not fit {}", toString(indices.axes), toString(data.axes));
  }
  Values columns;
  for (int64_t axis = 0; axis < depth; ++axis) columns.push_back(partAt(indices, last, axis));
  return {scatteredAt(call, data, 0, columns, updatesFor(call, spliced(data.axes, 0, depth, columns[0].axes)))};
}

Values scatterElements(const Call& call) {
  if (const std::optional<Value> rows = scatterOneSequence(call)) return {*rows};
  const Value &data = call[0], &indices = call[1];
  if (data.rank() != indices.rank()) fail("its data and its indices have different numbers of axes");
  const size_t at = data.axisAt(call.node.integer("axis", 0)), rank = data.axes.size();
  const Value updates = updatesFor(call, indices.axes);
  const auto isFixed = [](const Value& value) { return std::ranges::all_of(value.axes, &Axis::isFixed); };
  if (!indices.isComputed() && isFixed(data) && isFixed(updates)) {
    Values columns;
    for (size_t axis = 0; axis < rank; ++axis) {
      columns.push_back(axis == at ? indices : placesAlong(indices.axes[axis].size, axis, rank));
    }
    return {scatteredAt(call, data, 0, columns, updates)};
  }
  const Value places = fromFront(call, indices, fixedSize("writes to a part of", data, at));
  fixedSize("takes its updates along", updates, at);
  std::vector<Range> ranges;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Axis &own = data.axes[axis], &used = updates.axes[axis];
    const bool isPart = axis != at && used.isFixed() && call.translation.frame().sizeOf(own) != used.size;
    if (isPart && used.size > fixedSize("writes to a part of", data, axis)) {
      fail("its indices, of shape {}, do not fit {}", toString(indices.axes), toString(data.axes));
    }
    ranges.push_back({0, isPart ? used.size : own.size});
  }
  if (updates.count() == 0) return {data};
  return {withBlock(call.translation, data, 0, ranges, [&](const Value& old) {
    return scattered(call, old, at, places, updates, reductionOf(call.node));
  })};
}

}  // namespace

Value scattered(const Call& call, const Value& data, size_t axis, const Value& places, const Value& updates,
                std::string_view reduction) {
  Translation& translation = call.translation;
  if (!places.isComputed() && places.count() == places.axes[axis].size) {
    return scatteredByList(call, data, axis, translation.knownIntegers(places), updates, reduction);
  }
  const Value own = placesAlong(data.axes[axis].size, axis, data.axes.size() + 1);
  const Value isMeant = apply(translation, "Equal", {own, withAxisAt(places, axis)});
  Value result = combined(translation, data, axis, withAxisAt(updates, axis), isMeant, reduction);
  if (!places.isComputed()) return result;
  // An index that failed its check is NaN. It matches no place, and must not pass unseen.
  const Value isLost = apply(translation, "IsNaN", {reduced(translation, places, {axis}, Reduction::Max)});
  return translation.checked(result, isLost, call.node, "an index is out of range");
}

void addScatterOps(OpTable& table) {
  table["Scatter"] = table["ScatterElements"] = scatterElements;
  table["ScatterND"] = scatterNd;
}

}  // namespace rnnc::onnx
