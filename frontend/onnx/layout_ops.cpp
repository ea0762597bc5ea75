#include <algorithm>
#include <numeric>

#include "frontend/onnx/ops.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

using OverTime = Translation::OverTime;

/// Exporters write "to the end" as a number at least this large.
constexpr int64_t kEndless = 1'000'000'000;

Integers sizesOf(const Axes& axes) {
  Integers sizes;
  for (const Axis& axis : axes) sizes.push_back(Integer::sizeOf(axis));
  return sizes;
}

Axes axesOf(const Translation& translation, const Value& shape) {
  Axes axes;
  for (const Integer& size : translation.integers(shape)) axes.push_back(translation.axisOfSize(size));
  return axes;
}

Integer countWithRoles(const Axes& axes) {
  const Integer count{0, countOf(axes), hasRole(axes, kTime), hasRole(axes, kBatch)};
  return count.scale != 0 && (count.steps || count.batch) ? count : Integer{count.scale};
}

std::vector<int64_t> sequence(int64_t begin, int64_t count, int64_t step = 1) {
  std::vector<int64_t> numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = begin + i * step;
  return numbers;
}

/// Python's rules for a slice.
std::vector<int64_t> sliceIndices(int64_t size, int64_t start, int64_t end, int64_t step) {
  if (step == 0) fail("its step is 0");
  if (size == 0) return {};
  step = std::clamp(step, -size, size);
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, step > 0 ? size : size - 1);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, step > 0 ? 0 : -1, step > 0 ? size : size - 1);
  const int64_t span = step > 0 ? end - start : start - end;
  return sequence(start, span <= 0 ? 0 : (span - 1) / std::abs(step) + 1, step);
}

Value flipped(Translation& translation, const Value& value) {
  translation.readsAllSteps = true;
  translation.order.timeIsFlipped = !translation.order.timeIsFlipped;
  return value;
}

Value sliceOfRole(Translation& translation, const Value& value, size_t at, Integer start, Integer end, int64_t step) {
  const Frame& frame = translation.frame();
  const Axis& axis = value.axes[at];
  const int64_t size = frame.sizeOf(axis).value_or(kEndless);
  const auto isPastEnd = [&](const Integer& place) {
    return place == Integer::sizeOf(axis) || frame.valueOf(place) >= size;
  };
  if (step == 1 && isFirst(frame, axis, start) && isPastEnd(end)) return value;
  if (axis.is(kTime) && step == 1 && isFirst(frame, axis, start) && end == Integer{1}) {
    return endOfTime(translation, value, at, OverTime::First);
  }
  if (axis.is(kTime) && step == 1 && isLast(frame, axis, start) && isPastEnd(end)) {
    return endOfTime(translation, value, at, OverTime::Last);
  }
  const bool isBeforeStart = end.isKnown() && end.offset < -size;
  if (!axis.is(kTime) || step != -1 || !(isLast(frame, axis, start) || isPastEnd(start)) || !isBeforeStart) {
    refuseAcross("slices", value, at);
  }
  return flipped(translation, value);
}

/// As Keras exports go_backwards.
Values reverseSequence(const Call& call) {
  const Frame& frame = call.translation.frame();
  const size_t at = call[0].axisAt(call.node.integer("time_axis", 0));
  const Axis& axis = call[0].axes[at];
  const Integer* length = call[1].integers() && call[1].isUniform() ? &call[1].integers()->front() : nullptr;
  const bool isWhole =
      length && (*length == Integer::sizeOf(axis) || frame.sizeOf(axis) == frame.valueOf(*length).value_or(-1));
  if (!isWhole || !(axis.is(kTime) || axis == Axis()))
    fail("rnnc takes this op only where it reverses all the steps T");
  return {axis.is(kTime) ? flipped(call.translation, call[0]) : call[0]};
}

Values slice(const Call& call) {
  Translation& translation = call.translation;
  const auto bounds = [&](std::string_view attribute, size_t input) {
    if (!call.node.has(attribute)) return translation.integers(call[input]);
    Integers integers;
    for (int64_t number : call.node.attribute(attribute).integers) integers.push_back({number});
    return integers;
  };
  const Integers starts = bounds("starts", 1), ends = bounds("ends", 2);
  const std::vector<int64_t> axes = call.list("axes", 3).value_or(sequence(0, std::ssize(starts)));
  const std::vector<int64_t> steps = call.list("steps", 4).value_or(std::vector<int64_t>(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size() ||
      starts.size() > call[0].axes.size()) {
    fail("its starts, ends, axes and steps do not fit each other");
  }
  Value value = call[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t at = value.axisAt(axes[i]);
    const Axis axis = value.axes[at];
    value = axis.isFixed()
                ? taken(value, at,
                        sliceIndices(axis.size, translation.known(starts[i]), translation.known(ends[i]), steps[i]))
                : sliceOfRole(translation, value, at, starts[i], ends[i], steps[i]);
  }
  return {value};
}

Values split(const Call& call) {
  const size_t at = call[0].axisAt(call.node.integer("axis", 0));
  if (!call[0].axes[at].isFixed()) refuseAcross("splits", call[0], at);
  const int64_t size = call[0].axes[at].size, parts = std::ssize(call.node.outputs), most = (size + parts - 1) / parts;
  std::vector<int64_t> even(parts);
  for (int64_t i = 0; i < parts; ++i) even[i] = std::min(most, size - i * most);
  Values results;
  int64_t begin = 0;
  for (int64_t length : call.list("split", 1).value_or(even)) {
    if (length < 0 || length > size - begin || std::ssize(results) == parts) break;
    results.push_back(taken(call[0], at, sequence(begin, length)));
    begin += length;
  }
  if (begin != size || std::ssize(results) != parts)
    fail("its parts do not add up to the {} elements of the axis", size);
  return results;
}

Values concat(const Call& call) {
  Translation& translation = call.translation;
  const size_t at = call[0].axisAt(call.node.integer("axis"));
  Values parts;
  std::vector<Axes> shapes;
  for (size_t i = 0; i < call.operands.size(); ++i) {
    if (call[i].count() == 0) continue;
    if (call[i].rank() != call[0].rank()) fail("its inputs differ in rank");
    if (!call[i].axes[at].isFixed() && call.operands.size() > 1) refuseAcross("joins", call[i], at);
    parts.push_back(call[i]);
    shapes.insert(call[i].lanes() ? shapes.begin() : shapes.end(), call[i].axes);
  }
  if (parts.size() <= 1) return {parts.empty() ? call[0] : parts[0]};
  Axes axes = Translation::commonAxes(shapes);
  for (Value& part : parts) {
    axes[at] = part.axes[at];
    part = translation.conform(part, axes);
  }
  const auto isOtherKind = [&](const Value& part) { return part.elements->index() != parts[0].elements->index(); };
  if (std::ranges::any_of(parts, isOtherKind)) {
    for (Value& part : parts) part = translation.inCell(part);
  }
  return {joined(parts, at)};
}

Values transpose(const Call& call) {
  const int64_t rank = call[0].rank();
  std::vector<size_t> permutation;
  for (int64_t axis : call.node.has("perm") ? call.node.attribute("perm").integers : sequence(rank - 1, rank, -1)) {
    permutation.push_back(call[0].axisAt(axis));
  }
  if (std::ssize(permutation) != rank || std::ssize(std::set(permutation.begin(), permutation.end())) != rank) {
    fail("its 'perm' is no order of the axes of {}", toString(call[0].axes));
  }
  return {transposed(call[0], permutation)};
}

Values reshape(const Call& call) {
  Integers sizes = call.translation.integers(call[1]);
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == Integer{0} && call.node.integer("allowzero", 0) == 0) {
      sizes[i] = Integer::sizeOf(call[0].axes[call[0].axisAt(static_cast<int64_t>(i))]);
    }
  }
  return {reshaped(call.translation, call[0], sizes)};
}

Values flatten(const Call& call) {
  const Axes& axes = call[0].axes;
  const int64_t axis = call.node.integer("axis", 1);
  const auto middle = axis == call[0].rank() ? axes.end() : axes.begin() + call[0].axisAt(axis);
  return {reshaped(call.translation, call[0],
                   {countWithRoles({axes.begin(), middle}), countWithRoles({middle, axes.end()})})};
}

Values squeeze(const Call& call) {
  const std::vector<int64_t> named = call.list("axes", 1).value_or(std::vector<int64_t>());
  std::set<size_t> dropped;
  for (int64_t axis : named.empty() ? sequence(0, call[0].rank()) : named) {
    const size_t at = call[0].axisAt(axis);
    if (call[0].axes[at] == Axis()) {
      dropped.insert(at);
    } else if (!named.empty()) {
      fail("it removes axis {} of {}, of shape {}", axis, quote(call[0].name), toString(call[0].axes));
    }
  }
  Value result = call[0];
  for (auto at = dropped.rbegin(); at != dropped.rend(); ++at) result.axes.erase(result.axes.begin() + *at);
  return {result};
}

Values unsqueeze(const Call& call) {
  const auto named = call.list("axes", 1);
  if (!named) fail("it names no axes");
  const Value wider = withAxes(call[0], Axes(call[0].axes.size() + named->size()));
  std::set<size_t> added;
  for (int64_t axis : *named) {
    if (!added.insert(wider.axisAt(axis)).second) fail("it names axis {} twice", axis);
  }
  Value result = call[0];
  for (size_t at : added) result.axes.insert(result.axes.begin() + at, Axis());
  return {result};
}

Values expand(const Call& call) {
  const Axes shapes[] = {call[0].axes, axesOf(call.translation, call[1])};
  const Axes axes = Translation::commonAxes(shapes);
  for (size_t i = 0; i < shapes[1].size(); ++i) {
    const Axis &asked = shapes[1][i], &got = axes[axes.size() - shapes[1].size() + i];
    if (asked == Axis() || Integer::sizeOf(asked) == Integer::sizeOf(got)) continue;
    if (asked.isFixed() && call.translation.frame().sizeOf(got) == asked.size) continue;
    fail("{} has shape {}, which does not fit {}", quote(call[0].name), toString(shapes[0]), toString(shapes[1]));
  }
  return {call.translation.conform(call[0], axes)};
}

Values tile(const Call& call) {
  const Axes repeats = axesOf(call.translation, call[1]);
  Value value = call[0];
  if (repeats.size() != value.axes.size()) fail("it needs a count for each axis of {}", toString(value.axes));
  for (size_t at = 0; at < repeats.size(); ++at) {
    const Axis axis = value.axes[at];
    if (repeats[at] == Axis()) continue;
    if (!axis.isFixed()) refuseAcross("repeats", value, at);
    if (!repeats[at].isFixed() && axis.size == 1) {
      value.axes[at] = repeats[at];
      continue;
    }
    const int64_t count = call.translation.known(Integer::sizeOf(repeats[at]));
    checkGrowth({axis, {count}});
    std::vector<int64_t> indices = sequence(0, axis.size * count);
    for (int64_t& index : indices) index %= axis.size;
    value = taken(value, at, indices);
  }
  return {value};
}

Values shape(const Call& call) {
  const int64_t rank = call[0].rank();
  return {taken(Value::list(sizesOf(call[0].axes)), 0,
                sliceIndices(rank, call.node.integer("start", 0), call.node.integer("end", rank), 1))};
}

Values constantOfShape(const Call& call) {
  const Value fill = call.node.attribute("value").tensor.value_or(Value::scalar(0));
  if (fill.count() != 1) fail("its value is not one number");
  return {call.translation.conform(withAxes(fill, {}), axesOf(call.translation, call[0]))};
}

}  // namespace

bool isFirst(const Frame& frame, const Axis& axis, const Integer& position) {
  const std::optional<int64_t> size = frame.sizeOf(axis);
  return position == Integer{0} || (size && frame.valueOf(position) == -*size);
}

bool isLast(const Frame& frame, const Axis& axis, const Integer& position) {
  Integer beforeEnd = Integer::sizeOf(axis);
  beforeEnd.offset = -1;
  const std::optional<int64_t> size = frame.sizeOf(axis);
  return position == Integer{-1} || position == beforeEnd || (size && frame.valueOf(position) == *size - 1);
}

Value endOfTime(Translation& translation, const Value& value, size_t axis, OverTime end) {
  Axes axes = value.axes;
  axes[axis] = {};
  if (!value.lanes()) return withAxes(value, axes);
  return translation.valueOf(translation.overTime(end, translation.operandOf(value)), axes, value.type);
}

void refuseAcross(std::string_view verb, const Value& value, size_t axis) {
  const bool isTime = value.axes[axis].is(kTime);
  fail("it {} {}, of shape {}, along {}", verb, quote(value.name), toString(value.axes),
       isTime ? "the steps T; a cell sees one step at a time, and can take only the first or the last, a sum, a mean "
                "or an extreme"
              : "the batch B; a cell sees one sequence at a time");
}

void addLayoutOps(OpTable& table) {
  table.insert({{"Concat", concat},
                {"ConstantOfShape", constantOfShape},
                {"Expand", expand},
                {"Flatten", flatten},
                {"Reshape", reshape},
                {"ReverseSequence", reverseSequence},
                {"Shape", shape},
                {"Slice", slice},
                {"Split", split},
                {"Squeeze", squeeze},
                {"Tile", tile},
                {"Transpose", transpose},
                {"Unsqueeze", unsqueeze}});
  table["Identity"] = [](const Call& call) -> Values { return {call[0]}; };
  table["Size"] = [](const Call& call) -> Values {
    return {withAxes(Value::list({countWithRoles(call[0].axes)}), {})};
  };
}

}  // namespace rnnc::onnx
