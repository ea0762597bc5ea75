#include "frontend/onnx/totals.h"

#include "frontend/onnx/arrays.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

constexpr std::string_view kRunningSum = R"(cell RunningSum(N) {
  input v: [N]
  state total: [N]
  state lost: [N]

  # Kahan's sum: what one addition rounds away goes into the next.
  term = v + lost
  total' = total + term
  lost' = stop_grad(where(abs(total') < 3e38, term - (total' - total), 0))
  output y = total'
})";

constexpr std::string_view kRunningMax = R"(cell RunningMax(N) {
  input v: [N]
  state peak: [N]
  state begun: [1]

  peak' = where(begun, max(peak, v), v)
  begun' = 1
  output y = peak'
})";

/// Each step with those before it. The value has no head.
Value running(Translation& translation, OverTime kind, const Value& value) {
  const Value given = value.isUniform() ? sliced(withAxes(value, {{value.count()}}), 0, 0, 1) : value;
  const Dims shape{given.count()};
  const TermId term = translation.termOf(given, shape);
  const bool sums = kind == OverTime::Sum;
  const auto [found, isNew] = translation.time.made.try_emplace({sums ? "sum" : "max", term});
  if (isNew) {
    const TermId layer = translation.cell.declare(term == translation.number(1) ? "counter"
                                                  : sums                        ? "running_sum"
                                                                                : "running_max",
                                                  {},
                                                  {"layer",
                                                   fmt::format(" = Running{}({})", sums ? "Sum" : "Max", shape[0]),
                                                   {std::string(sums ? kRunningSum : kRunningMax)}});
    translation.time.runningLayers[layer] = sums ? Names{".total", ".lost"} : Names{".peak", ".begun"};
    found->second = translation.cell.callOnce(layer, {term}, {shape}, {"_y"})[0];
  }
  return translation.valueOf(found->second, value.axes, value.type);
}

/// The value, but `otherwise` at the cell's frames that are none of its own.
Value present(Translation& translation, const Value& value, End end, std::string_view otherwise) {
  const std::optional<Value> presence = presenceOf(translation, value, end);
  if (!presence) return value;
  return translation.elementwise({fmt::format("where($0, $1, {})", otherwise)}, {*presence, value}, value.type);
}

/// The first or the last of the frames at which `presence` is 1.
Value held(Translation& translation, OverTime end, Value value, size_t axis, Value presence) {
  value = framesOf(value, axis);
  if (value.axes[axis].size > 1) {
    presence = framesOf(presence, axis);
    const int64_t shift = end == OverTime::First ? 1 : -1;
    const Value neighbour = padded(translation, presence, axis, shift, -shift, Value::scalar(0));
    value = translation.elementwise({"where(%0 > %1, $2, 0)"}, {presence, neighbour, value}, value.type);
    value = reduced(translation, value, {axis}, Reduction::Sum);
    presence = withAxes(reduced(translation, presence, {axis}, Reduction::Max), {});
  }
  if (end == OverTime::First) {
    const Value seen = running(translation, OverTime::Sum, presence);
    presence = translation.elementwise({"#0 * (%1 == 1)", Binds::Product}, {presence, seen});
  }
  const auto [state, old] =
      startedState(translation, translation.hint + "_held", translation.conform(Value::scalar(0), value.axes), true);
  const Value next = translation.elementwise({"where($0, $1, $2)"}, {presence, value, old}, value.type);
  translation.cell.setNext(state, translation.termOf(next, translation.cell.shape(state)));
  return lastStepOf(translation, next);
}

Value onesAlong(Translation& translation, const Axis& time) {
  Value ones = translation.valueOf(translation.number(1), {time}, Type::Integer);
  ones.order = {};
  return ones;
}

/// `scale * count + offset`.
Value scaled(Translation& translation, Value count, int64_t scale, const Value& offset) {
  const Value factor = Value::scalar(static_cast<float>(scale));
  if (scale != 1) count = translation.elementwise({"#0 * %1", Binds::Product}, {count, factor}, Type::Integer);
  if (offset.uniformNumber() == 0) return count;
  return translation.elementwise({"#0 + %1", Binds::Sum}, {count, offset}, Type::Integer);
}

}  // namespace

Value lastStepOf(Translation& translation, const Value& value) {
  const Value last = translation.elementwise({"last($0)"}, {value}, value.type);
  for (TermId term : {originOf(translation.cell, {last.term, 0}).term, last.term})
    translation.cell.reads(term).total = true;
  return last;
}

void noteIfSpansCall(Translation& translation, const Value& value) {
  const Reads reads = value.isComputed() ? translation.cell.reads(value.term) : Reads();
  if (reads.total || reads.first) translation.time.spanning.emplace_back(value.term, translation.node);
}

Value overTime(Translation& translation, OverTime kind, const Value& value) {
  const size_t axis = *timeAxisOf(value.axes);
  const Axes axes = spliced(value.axes, axis, axis + 1, {Axis()});
  const auto frameAt = [&](const Value& step, int64_t frame) { return sliced(framesOf(step, axis), axis, frame, 1); };
  if (!value.isComputed() && kind != OverTime::Sum) return frameAt(value, 0);
  if (kind == OverTime::First && value.head) return sliced(*value.head, axis, 0, 1);
  needOutsideOfLoops(translation, value);
  noteIfSpansCall(translation, value);
  translation.time.readsAllSteps = true;
  const Order order = translation.order;
  const bool takesFirst = (kind == OverTime::First) != order.timeIsFlipped;
  const bool isEnd = kind == OverTime::First || kind == OverTime::Last;
  Value result;
  if (isEnd && takesFirst && value.order.lag == 0) {
    result = firstStepOf(translation, frameAt(value, 0));
  } else {
    const Value steps = withoutHead(translation, translation.inCell(value));
    needTail(translation, steps);
    if (!isEnd) {
      const bool sums = kind == OverTime::Sum;
      const Value terms = framesOf(present(translation, steps, End::Counts, sums ? "0" : "-1 / 0"), axis);
      const Value ofStep = reduced(translation, terms, {axis}, sums ? Reduction::Sum : Reduction::Max);
      result = lastStepOf(translation, running(translation, kind, ofStep));
    } else if (const std::optional<Value> presence = presenceOf(translation, steps, End::Counts);
               presence && (takesFirst || translation.forms.flushes || translation.forms.period > 1)) {
      result = held(translation, kind, steps, axis, *presence);
    } else {
      result = takesFirst ? firstStepOf(translation, frameAt(steps, 0))
                          : lastStepOf(translation, frameAt(steps, steps.axes[axis].size - 1));
    }
  }
  translation.order = order;
  return translation.valueOf(result.term, axes, value.type);
}

Value runningSum(Translation& translation, const Value& value) {
  const size_t axis = *timeAxisOf(value.axes);
  if (translation.order.timeIsFlipped) refuseAcross("sums", value, axis);
  needOutsideOfLoops(translation, value);
  const Value steps = present(translation, withoutHead(translation, translation.inCell(value)), End::IsCutOff, "0");
  const int64_t rate = steps.axes[axis].size;
  if (rate == 1) return running(translation, OverTime::Sum, steps);
  const Value inStep = alongAxes(translation, framesOf(steps, axis), {axis}, "cumsum");
  const Value ofStep = sliced(inStep, axis, rate - 1, 1);
  const auto [state, before] =
      startedState(translation, translation.hint + "_before", translation.conform(Value::scalar(0), ofStep.axes), true);
  const Value total = running(translation, OverTime::Sum, ofStep);
  translation.cell.setNext(state, translation.termOf(total, translation.cell.shape(state)));
  return translation.valueOf(apply(translation, "Add", {before, inStep}).term, steps.axes, steps.type);
}

Value frameNumbers(Translation& translation, const Integer& length) {
  const Axis time = Axis::along(length);
  const Value count = running(translation, OverTime::Sum, onesAlong(translation, Axis()));
  Value numbers = translation.elementwise({"#0 - 1", Binds::Sum}, {count}, Type::Integer);
  translation.cell.reads(numbers.term).number = true;
  if (time.size > 1) {
    const TermId inStep = translation.compute({time.size}, {fmt::format("arange({})", time.size)}, {});
    numbers = scaled(translation, numbers, time.size, translation.valueOf(inStep, {{time.size}}));
  }
  return withAxes(numbers, {time});
}

Value frameCount(Translation& translation, const Integer& length) {
  const Value ones = onesAlong(translation, Axis::along({0, 1, true, false, 0, length.pace}));
  const Value count = withAxes(overTime(translation, OverTime::Sum, ones), {});
  return scaled(translation, count, length.scale, Value::scalar(static_cast<float>(length.offset)));
}

std::optional<TermId> countedFor(Translation& translation, const Value& value) {
  if (!value.integers() || !value.isUniform()) return value.counted;
  const Integer integer = value.integers()->front();
  if (!integer.isLength() || (integer.pace && !std::ranges::is_sorted(*integer.pace))) return std::nullopt;
  const bool didRead = translation.time.readsAllSteps;
  const TermId counted = frameCount(translation, integer).term;
  translation.time.readsAllSteps = didRead;
  translation.time.counted[counted] = integer;
  return counted;
}

}  // namespace rnnc::onnx
