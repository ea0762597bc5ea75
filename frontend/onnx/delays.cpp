#include "frontend/onnx/delays.h"

#include <algorithm>

#include "frontend/onnx/ops.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// The key in `overSteps` of what `first` was taken of.
constexpr const char* kFirstOf = "first of";

Axes withSize(Axes axes, size_t axis, int64_t size) {
  axes[axis] = {size};
  return axes;
}

Value shifted(Translation& translation, Value value, size_t axis, int64_t extra, int64_t lag) {
  if (std::max(std::abs(extra), std::abs(lag)) > kMaxGrownElements) fail<Fallback>("it moves the steps too far");
  value.axes[axis] = {1, std::string(1, kTime), extra};
  if (translation.frame().sizeOf(value.axes[axis]).value_or(1) < 1) fail<Fallback>("it leaves no steps");
  translation.order.lag = value.order.lag = lag;
  if (lag >= 0) value.head = nullptr;
  return value;
}

const Value& headOf(const Value& value) {
  if (!value.head) fail<Fallback>("it reads the steps that were put before those of {}", quote(value.name));
  return *value.head;
}

Value unflipped(Translation& translation, const Value& value) {
  if (translation.order.timeIsFlipped) fail<Fallback>("it shifts {}, which is flipped in time", quote(value.name));
  Value computed = translation.inCell(value);
  needOutsideOfLoops(translation, computed);
  return computed;
}

/// What a delay of so many steps holds at first. Those before the head are never part of a result.
Value startOf(Translation& translation, const Value& value, size_t axis, int64_t steps) {
  const Axes axes = withSize(value.axes, axis, steps);
  if (value.order.lag >= 0) return translation.conform(translation.valueOf(translation.number(0), {}), axes);
  const Value& head = headOf(value);
  const int64_t size = head.axes[axis].size;
  if (size >= steps) return sliced(head, axis, size - steps, steps);
  return joined({repeated(sliced(head, axis, 0, 1), withSize(axes, axis, steps - size)), head}, axis);
}

/// The last `span` steps so far, along a fixed axis.
Value windowOf(Translation& translation, const Value& value, size_t axis, int64_t span) {
  Value now = withAxes(value, withSize(value.axes, axis, 1));
  if (span == 1) return now;
  const Axes axes = withSize(value.axes, axis, span);
  checkGrowth(axes);
  const Value start = startOf(translation, value, axis, span - 1);
  const std::pair key{fmt::format("window {} {} {}", literal(dimsOf(axes)), axis, translation.inCell(start).term),
                      value.term};
  if (!translation.overSteps.contains(key)) {
    const Reads reads = start.isComputed() ? translation.cell.reads(start.term) : Reads();
    const auto [state, past] =
        startedState(translation, translation.hint + "_past", start, !reads.staticInput && !reads.total);
    const Value window = joined({past, now}, axis);
    translation.cell.setNext(state,
                             translation.termOf(sliced(window, axis, 1, span - 1), translation.cell.shape(state)));
    translation.overSteps[key] = window.term;
  }
  Value window = translation.valueOf(translation.overSteps.at(key), axes, value.type);
  window.format = value.format;
  return window;
}

/// A term of one element, so many steps later, and 0 until then.
Value delayedFlag(Translation& translation, TermId flag, int64_t steps, std::string_view name) {
  Value value = translation.valueOf(flag, {Axis()});
  const std::string hint = std::exchange(translation.hint, name);
  value = sliced(windowOf(translation, value, 0, steps + 1), 0, 0, 1);
  translation.hint = hint;
  return withAxes(value, {});
}

Value hasBegun(Translation& translation, int64_t lag) {
  return delayedFlag(translation, translation.number(1), lag, "begun");
}

Value hasEnded(Translation& translation, int64_t tail) {
  if (!translation.flush) {
    translation.flush = translation.cell.declare("flush", {1}, {"input", ": [1]"});
    translation.addFeed(*translation.flush, {Feed::Kind::Flush, "", 0, {}, {1}, true});
  }
  return delayedFlag(translation, *translation.flush, tail, "ended");
}

/// Keeps the head and the lag.
Value chosen(Translation& translation, const Value& condition, const Value& a, const Value& b, const Value& like) {
  Value result = like;
  result.term = translation.elementwise({"where($0, $1, $2)"}, {condition, a, b}).term;
  return result;
}

Value withoutFirstSteps(Translation& translation, Value value, size_t axis, int64_t count) {
  const int64_t lag = value.order.lag + count;
  if (lag < 0) value.head = std::make_shared<const Value>(sliced(headOf(value), axis, count, -lag));
  return shifted(translation, value, axis, value.axes[axis].extra - count, lag);
}

}  // namespace

std::optional<size_t> timeAxisOf(const Axes& axes) {
  const auto found = std::ranges::find_if(axes, [](const Axis& axis) { return hasRole({axis}, kTime); });
  return found == axes.end() ? std::nullopt : std::optional<size_t>(found - axes.begin());
}

int64_t tailOf(const Value& value) { return value.order.lag + value.axes[*timeAxisOf(value.axes)].extra; }

void needTail(Translation& translation, const Value& value) {
  const int64_t tail = tailOf(value);
  if (tail <= 0) return;
  if (!translation.mayLag) {
    fail<Fallback>("{} looks ahead by {} step{}{}; with 'stream' it streams with that latency", quote(value.name), tail,
                   tail == 1 ? "" : "s",
                   translation.paddedBy ? ", after " + translation.paddedBy->describe() : std::string());
  }
  translation.latency = std::max(translation.latency, tail);
}

void needPlainSteps(const Translation& translation, const Value& value) {
  if (value.order.lag != 0 || tailOf(value) != 0 || translation.forms.flushes)
    fail<Fallback>("it needs all the steps of {}, which are shifted in time", quote(value.name));
}

void needOutsideOfLoops(Translation& translation, const Value& value) {
  if (value.isComputed() && translation.cell.depth(value.term) > 0)
    fail<Fallback>("it works along the steps T of {} inside a loop", quote(value.name));
}

std::pair<TermId, Value> startedState(Translation& translation, std::string_view name, const Value& start,
                                      bool isCarried) {
  CellWriter& cell = translation.cell;
  const Dims shape = squeezed(dimsOf(start.axes));
  const std::optional<double> number = start.uniformNumber();
  const bool isFill = number && isLiteral(static_cast<float>(*number)) && !start.counted;
  const bool isZero = start.isComputed() && originsOf(cell, start.term) == std::vector{translation.number(0)};
  const TermId state = cell.declareState(name, shape, isFill ? static_cast<float>(*number) : 0);
  cell.reads(state).input = true;
  const Value old = translation.valueOf(state, start.axes, start.type);
  if (isFill || isZero) return {state, old};

  const TermId begun = cell.declareState(std::string(name) + "_begun", {1});
  if (!isCarried) translation.statesOfOneCall.insert(translation.statesOfOneCall.end(), {state, begun});
  // The start is read only at the first step, where first(v) is v. So an object can run the cell step by step.
  const TermId now = withOrigins(cell, translation.termOf(start), [&](TermId origin) {
    const auto found = translation.overSteps.find({kFirstOf, origin});
    return found == translation.overSteps.end() ? origin : found->second;
  });
  const Value started = translation.elementwise(
      {"where($0, $1, $2)"}, {translation.valueOf(begun, {}), old, translation.valueOf(now, start.axes)}, start.type);
  cell.setNext(begun, translation.number(1));
  return {state, started};
}

Value firstStepOf(Translation& translation, const Value& value) {
  const Value first = translation.elementwise({"first($0)"}, {value}, value.type);
  const TermId term = originOf(translation.cell, {first.term, 0}).term;
  translation.overSteps[{kFirstOf, term}] = translation.cell.operands(term)[0];
  return first;
}

Value prependedInTime(Translation& translation, const Value& steps, const Value& value, size_t axis) {
  const int64_t count = steps.axes[axis].size;
  if (count == 0) return value;
  Value result = unflipped(translation, value);
  const int64_t lag = result.order.lag;
  Value head = translation.conform(steps, withSize(value.axes, axis, count));
  if (lag > 0) {
    if (!head.isUniform() && unrepeated(head).axes[axis].size > 1)
      fail<Fallback>("it puts several steps before {}, which is shifted in time", quote(value.name));
    result = chosen(translation, hasBegun(translation, lag), result, sliced(head, axis, 0, 1), result);
    head = sliced(head, axis, 0, std::max<int64_t>(count - lag, 0));
  } else if (lag < 0) {
    head = concatenated(translation, {head, headOf(result)}, axis);
  }
  result.head = std::make_shared<const Value>(std::move(head));
  return shifted(translation, result, axis, value.axes[axis].extra + count, lag - count);
}

Value paddedInTime(Translation& translation, const Value& value, size_t axis, int64_t before, int64_t after,
                   const Value& fill) {
  if (before == 0 && after == 0) return value;
  if (std::max({before, after}) > kMaxGrownElements || std::min({before, after}) < -kMaxGrownElements)
    fail<Fallback>("it moves the steps too far");
  if (!value.isComputed() && before <= 0 && after <= 0)
    return shifted(translation, value, axis, value.axes[axis].extra + before + after, 0);
  const Value filler = withAxes(fill, {});
  Value result = unflipped(translation, value);
  if (before < 0) result = withoutFirstSteps(translation, result, axis, -before);
  if (after > 0) {
    result = delayedTo(translation, result, std::max(result.order.lag, -result.axes[axis].extra));
    if (translation.forms.flushes)
      result = chosen(translation, hasEnded(translation, tailOf(result)), filler, result, result);
    translation.paddedBy = translation.node;
  }
  result = shifted(translation, result, axis, result.axes[axis].extra + after, result.order.lag);
  if (before <= 0) return result;
  return prependedInTime(translation, translation.conform(filler, withSize(value.axes, axis, before)), result, axis);
}

Value overWindows(Translation& translation, const Value& value, size_t axis, int64_t span,
                  const std::function<Value(const Value&)>& op) {
  const Value steps = span == 1 ? translation.inCell(value) : unflipped(translation, value);
  const int64_t lag = steps.order.lag + span - 1;
  Value result = translation.inCell(op(windowOf(translation, steps, axis, span)));
  if (axis >= result.axes.size() || result.axes[axis] != Axis()) refuseAcross("works on", value, axis);
  if (lag < 0) result.head = std::make_shared<const Value>(op(headOf(steps)));
  result.order.timeIsFlipped = steps.order.timeIsFlipped;
  return shifted(translation, result, axis, value.axes[axis].extra - span + 1, lag);
}

Value lastSteps(Translation& translation, const Value& value, size_t axis, int64_t count) {
  Value steps = unflipped(translation, value);
  steps = delayedTo(translation, steps, std::max(steps.order.lag, -steps.axes[axis].extra));
  if (tailOf(steps) > 0 || translation.forms.flushes) refuseAcross("slices", value, axis);
  translation.readsAllSteps = true;
  return translation.elementwise({"last($0)"}, {windowOf(translation, steps, axis, count)}, value.type);
}

Value delayedTo(Translation& translation, const Value& value, int64_t lag) {
  const int64_t steps = lag - value.order.lag;
  translation.order.lag = lag;
  if (steps == 0) return value;
  size_t axis = *timeAxisOf(value.axes);
  const int64_t extra = value.axes[axis].extra;
  const bool isMerged = !value.axes[axis].is(kTime);
  const Value apart = isMerged ? withAxes(value, {{1, std::string(1, kTime), extra}, {value.count()}}) : value;
  if (isMerged) axis = 0;
  const Value later = overWindows(translation, apart, axis, steps + 1, [&](const Value& window) {
    return sliced(window, axis, 0, window.axes[axis].size - steps);
  });
  Value result = value;
  result.term = later.term;
  result.head = later.head;
  result.order.lag = lag;
  return result;
}

Value withoutHead(Translation& translation, const Value& value) {
  const int64_t extra = value.axes[*timeAxisOf(value.axes)].extra;
  return delayedTo(translation, value, std::max({value.order.lag, -extra, int64_t{0}}));
}

std::optional<Value> presenceOf(Translation& translation, const Value& value) {
  std::optional<Value> presence;
  if (value.order.lag > 0) presence = hasBegun(translation, value.order.lag);
  if (translation.forms.flushes) {
    const Value ended = hasEnded(translation, tailOf(value));
    presence = presence ? translation.elementwise({"%0 > %1", Binds::Comparison}, {*presence, ended})
                        : translation.elementwise({"1 - %0", Binds::Sum}, {ended});
  }
  translation.readsAllSteps |= presence.has_value();
  return presence;
}

}  // namespace rnnc::onnx
