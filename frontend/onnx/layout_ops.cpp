#include <algorithm>
#include <numeric>

#include "frontend/onnx/ops.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// Exporters write "to the end" as a number at least this large.
constexpr int64_t kEndless = 1'000'000'000;

Integers sizesOf(const Axes& axes) {
  Integers sizes;
  for (const Axis& axis : axes) sizes.push_back(axis.wholeSize());
  return sizes;
}

Axes axesOf(const Translation& translation, const Value& shape) {
  if (shape.count() > kMaxAxes) fail("it makes more than {} axes", kMaxAxes);
  Axes axes;
  for (const Integer& size : translation.integers(shape)) axes.push_back(translation.axisOfSize(size));
  return axes;
}

Integer countWithRoles(const Axes& axes) {
  const std::optional<size_t> time = timeAxisOf(axes);
  return Axis{countOf(axes), std::string(hasRole(axes, kBatch), kBatch), time ? axes[*time].length : Integer()}
      .wholeSize();
}

std::vector<int64_t> sequence(int64_t begin, int64_t count, int64_t step = 1) {
  std::vector<int64_t> numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = begin + i * step;
  return numbers;
}

/// Python's rules for a slice.
Value slicedAsPython(const Value& value, size_t axis, int64_t start, int64_t end, int64_t step) {
  const int64_t size = value.axes[axis].size;
  if (step == 0) fail("its step is 0");
  if (size == 0) return value;
  step = std::clamp(step, -size, size);
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, step > 0 ? size : size - 1);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, step > 0 ? 0 : -1, step > 0 ? size : size - 1);
  const int64_t span = step > 0 ? end - start : start - end;
  return sliced(value, axis, start, span <= 0 ? 0 : (span - 1) / std::abs(step) + 1, step);
}

Value flipped(Translation& translation, const Value& value) {
  if (!value.isComputed()) return value;
  needPlainSteps(translation, value);
  translation.time.readsAllSteps = true;
  translation.order.timeIsFlipped = !translation.order.timeIsFlipped;
  return value;
}

/// How many steps before the end of the axis a position lies, if that is the same for any T.
std::optional<int64_t> fromEnd(const Frame& frame, const Axis& axis, const Integer& place) {
  if (place.isKnown() && place.offset < 0) return -std::max(place.offset, -kEndless);
  const Integer& length = axis.length;
  if (axis.is(kTime) && place.isLength() && place.scale == length.scale && place.pace == length.pace)
    return std::max<int64_t>(length.offset - std::clamp(place.offset, -kEndless, kEndless), 0);
  if (place == axis.wholeSize() || frame.valueOf(place) >= frame.sizeOf(axis).value_or(kEndless)) return 0;
  // An export with a fixed T writes [:T] as a number.
  const bool isAsGiven = axis.is(kTime) && frame.steps && place == Integer{length.at(*frame.steps) - length.offset};
  return isAsGiven ? std::optional(length.offset) : std::nullopt;
}

/// Every `step`-th frame from `start`, below `end`.
Value rangeOfFrames(Translation& translation, Value value, size_t at, int64_t start, const Integer& end, int64_t step) {
  value = withLength(translation, value, at, translation.paces().lesserOf(lengthOf(value), end));
  value = paddedInTime(translation, value, at, -start, 0, Value::scalar(0));
  if (step == 1) return value;
  return overWindows(translation, value, at, {.stride = step}, [&](const Value& frames) {
    return sliced(frames, at, 0, ceilDivided(frames.axes[at].size, step), step);
  });
}

Value sliceOfRole(Translation& translation, const Value& value, size_t at, Integer start, Integer end, int64_t step) {
  const Frame& frame = translation.frame();
  const Axis& axis = value.axes[at];
  const std::optional<int64_t> size = frame.sizeOf(axis);
  const std::optional<int64_t> last = fromEnd(frame, axis, start), cut = fromEnd(frame, axis, end);
  const bool isFromStart = isFirst(frame, axis, start) || last >= size.value_or(kEndless);
  if (step == 1 && isFromStart && cut == 0) return value;
  if (!axis.is(kTime)) refuseAcross("slices", value, at);
  if (step == -1 && (isLast(frame, axis, start) || last == 0) && end.isKnown() && end.offset < -size.value_or(kEndless))
    return flipped(translation, value);
  if (step < 1) refuseAcross("slices", value, at);
  if (isFromStart && end == Integer{1}) return overTime(translation, OverTime::First, value);
  if (isLast(frame, axis, start) && cut == 0) return overTime(translation, OverTime::Last, value);
  const bool endsWithTime = cut || (end.grows() && end.rate() == axis.size);
  if (endsWithTime && (isFromStart || (start.isKnown() && start.offset >= 0))) {
    return rangeOfFrames(translation, value, at, isFromStart ? 0 : start.offset, cut ? axis.length.plus(-*cut) : end,
                         step);
  }
  if (step != 1 || !last || !cut || *last <= *cut || *last > size.value_or(axis.length.at(1)))
    refuseAcross("slices", value, at);
  return sliced(lastFrames(translation, value, at, *last), at, 0, *last - *cut);
}

/// Reverses the first `lengths` parts of a fixed axis.
Value reversedFronts(const Call& call, size_t at) {
  Translation& translation = call.translation;
  const Value& value = call[0];
  const size_t rows = value.axisAt(call.node.integer("batch_axis", 1));
  if (rows == at || call[1].rank() != 1) fail("it needs a length for each sequence");
  Axes alongSteps(value.axes.size()), alongRows(value.axes.size());
  alongSteps[at] = value.axes[at];
  alongRows[rows] = call[1].axes[0];
  const Dims count{value.axes[at].size};
  const Value step =
      translation.valueOf(translation.compute(count, {fmt::format("arange({})", count[0])}, {}), alongSteps);
  const Value from = translation.elementwise({"where(%0 < %1, #1 - 1 - %0, $0)", Binds::Atom},
                                             {step, translation.fitted(withAxes(call[1], alongRows), value.axes)});
  const Dims shape = dimsOf(value.axes);
  const Formula formula{fmt::format("take_along_axis($0, $1{})", axisArgument(at, shape.size()))};
  const TermId term = translation.compute(
      shape, formula, {translation.termOf(value, shape), translation.termOf(from, dimsOf(from.axes))});
  return translation.valueOf(term, value.axes, value.type);
}

/// As Keras exports go_backwards.
Values reverseSequence(const Call& call) {
  const Frame& frame = call.translation.frame();
  const size_t at = call[0].axisAt(call.node.integer("time_axis", 0));
  const Axis& axis = call[0].axes[at];
  const Integer* length = call[1].integers() && call[1].isUniform() ? &call[1].integers()->front() : nullptr;
  const bool isWhole =
      length && (*length == axis.wholeSize() || frame.sizeOf(axis) == frame.valueOf(*length).value_or(-1));
  if (call[0].count() == 0) return {call[0]};
  if (axis.isFixed()) return {isWhole ? sliced(call[0], at, axis.size - 1, axis.size, -1) : reversedFronts(call, at)};
  if (!isWhole || !axis.is(kTime)) refuseAcross("reverses a part of", call[0], at);
  return {flipped(call.translation, call[0])};
}

/// One of the parts has the steps.
Value concatenatedInTime(Translation& translation, const Values& parts, size_t at) {
  const auto hasRoles = [&](const Value& part) { return !part.axes[at].isFixed(); };
  const auto steps = std::ranges::find_if(parts, hasRoles);
  if (!steps->axes[at].is(kTime) || std::ranges::count_if(parts, hasRoles) > 1) refuseAcross("joins", *steps, at);
  Value result = *steps;
  for (auto part = steps + 1; part != parts.end(); ++part) {
    if (!part->isUniform() || part->isComputed()) refuseAcross("joins", *steps, at);
    const Value fill = sliced(withAxes(*part, {{part->count()}}), 0, 0, 1);
    result = paddedInTime(translation, result, at, 0, part->axes[at].size, fill);
  }
  if (steps == parts.begin()) return result;
  return prependedInTime(translation, concatenated(translation, {parts.begin(), steps}, at), result, at);
}

Values sliceTensor(const Call& call) {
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
                ? slicedAsPython(value, at, translation.known(starts[i]), translation.known(ends[i]), steps[i])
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
    results.push_back(sliced(call[0], at, begin, length));
    begin += length;
  }
  if (begin != size || std::ssize(results) != parts)
    fail("its parts do not add up to the {} elements of the axis", size);
  return results;
}

Values concatTensors(const Call& call) {
  Values parts;
  for (size_t i = 0; i < call.operands.size(); ++i) parts.push_back(call[i]);
  const auto filled = std::ranges::find_if(parts, [](const Value& part) { return part.count() > 0; });
  const size_t at = (filled == parts.end() ? call[0] : *filled).axisAt(call.node.integer("axis"));
  return {concatenated(call.translation, parts, at)};
}

Values transposeTensor(const Call& call) {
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

Values reshapeTensor(const Call& call) {
  Integers sizes = call.translation.integers(call[1]);
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == Integer{0} && call.node.integer("allowzero", 0) == 0) {
      sizes[i] = call[0].axes[call[0].axisAt(static_cast<int64_t>(i))].wholeSize();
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
      if (!call[0].axes[at].isFixed()) refuseAcross("squeezes", call[0], at);
      fail("it removes axis {} of {}, of shape {}", axis, quote(call[0].name), toString(call[0].axes));
    }
  }
  Value result = withAxes(call[0], call[0].axes);
  for (auto at = dropped.rbegin(); at != dropped.rend(); ++at) result.axes.erase(result.axes.begin() + *at);
  return {result};
}

Values unsqueeze(const Call& call) {
  const auto named = call.list("axes", 1);
  if (!named) fail("it names no axes");
  if (call[0].rank() + std::ssize(*named) > kMaxAxes) fail("it makes more than {} axes", kMaxAxes);
  const Value wider = withAxes(call[0], Axes(call[0].axes.size() + named->size()));
  std::set<size_t> added;
  for (int64_t axis : *named) {
    if (!added.insert(wider.axisAt(axis)).second) fail("it names axis {} twice", axis);
  }
  Value result = withAxes(call[0], call[0].axes);
  for (size_t at : added) result.axes.insert(result.axes.begin() + at, Axis());
  return {result};
}

Values expand(const Call& call) {
  const Axes shapes[] = {call[0].axes, axesOf(call.translation, call[1])};
  const Axes axes = Translation::commonAxes(shapes);
  for (size_t i = 0; i < shapes[1].size(); ++i) {
    const Axis &asked = shapes[1][i], &got = axes[axes.size() - shapes[1].size() + i];
    if (asked == Axis() || asked.wholeSize() == got.wholeSize()) continue;
    if (asked.isFixed() && call.translation.frame().sizeOf(got) == asked.size) continue;
    const std::string misfit = fmt::format("{} has shape {}, which does not fit {}", quote(call[0].name),
                                           toString(shapes[0]), toString(shapes[1]));
    if (asked.isFixed() && got.isFixed()) throw Error(misfit);
    throw Fallback(misfit);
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
      value = repeated(value, spliced(value.axes, at, at + 1, {repeats[at]}));
      continue;
    }
    const int64_t count = call.translation.known(repeats[at].wholeSize());
    checkGrowth({axis, {count}});
    Axes apart = value.axes, result = value.axes;
    apart.insert(apart.begin() + at, Axis());
    value = withAxes(value, apart);
    apart[at].size = count;
    result[at].size *= count;
    value = withAxes(repeated(value, apart), result);
  }
  return {value};
}

Values shape(const Call& call) {
  const int64_t rank = call[0].rank();
  return {slicedAsPython(Value::list(sizesOf(call[0].axes)), 0, call.node.integer("start", 0),
                         call.node.integer("end", rank), 1)};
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
  const std::optional<int64_t> size = frame.sizeOf(axis);
  return position == Integer{-1} || position == axis.wholeSize().plus(-1) ||
         (size && frame.valueOf(position) == *size - 1);
}

Value concatenated(Translation& translation, const Values& given, size_t at) {
  Values parts;
  std::ranges::copy_if(given, std::back_inserter(parts), [](const Value& part) { return part.count() > 0; });
  if (parts.empty()) {
    Value empty = given.front();
    for (const Value& part : std::span(given).subspan(1))
      empty.axes[at].size += part.rank() == empty.rank() ? part.axes[at].size : 0;
    if (empty.count() > 0) fail("the shapes of its inputs do not fit");
    return empty;
  }
  if (parts.size() == 1) return parts[0];
  std::vector<Axes> shapes;
  for (const Value& part : parts) {
    if (part.rank() != parts[0].rank()) fail("its inputs differ in rank");
    shapes.insert(part.isComputed() ? shapes.begin() : shapes.end(), part.axes);
  }
  Axes axes = Translation::commonAxes(shapes);
  const bool isFixed = axes[at].isFixed();
  for (Value& part : parts) {
    axes[at] = part.axes[at];
    part = translation.conform(part, axes);
  }
  if (!isFixed) return concatenatedInTime(translation, parts, at);
  const auto isOtherKind = [&](const Value& part) {
    return part.isComputed() || part.elements->index() != parts[0].elements->index();
  };
  if (parts[0].isComputed() || std::ranges::any_of(parts, isOtherKind)) {
    for (Value& part : parts) part = translation.inCell(part);
  }
  return joined(parts, at);
}

void refuseAcross(std::string_view verb, const Value& value, size_t axis) {
  const Axis& own = value.axes[axis];
  fail<Fallback>("it {} {}, of shape {}, along {}", verb, quote(value.name), toString(value.axes),
                 own.is(kTime)    ? "the steps T; a cell sees one step at a time"
                 : own.is(kBatch) ? "the batch B; a cell sees one sequence at a time"
                                  : fmt::format("the merged axis {}", toString({own})));
}

void addLayoutOps(OpTable& table) {
  table.insert({{"Concat", concatTensors},
                {"ConstantOfShape", constantOfShape},
                {"Expand", expand},
                {"Flatten", flatten},
                {"Reshape", reshapeTensor},
                {"ReverseSequence", reverseSequence},
                {"Shape", shape},
                {"Slice", sliceTensor},
                {"Split", split},
                {"Squeeze", squeeze},
                {"Tile", tile},
                {"Transpose", transposeTensor},
                {"Unsqueeze", unsqueeze}});
  table["Identity"] = [](const Call& call) -> Values { return {call[0]}; };
  table["Size"] = [](const Call& call) -> Values {
    return {withAxes(Value::list({countWithRoles(call[0].axes)}), {})};
  };
}

}  // namespace rnnc::onnx
