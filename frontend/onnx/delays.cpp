#include "frontend/onnx/delays.h"

#include <algorithm>
#include <ranges>

#include "frontend/onnx/ops.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// The key in `Timeline::made` of what `first` was taken of.
constexpr const char* kFirstOf = "first of";

Axes withSize(Axes axes, size_t axis, int64_t size) {
  axes[axis] = {size};
  return axes;
}

void checkShift(int64_t frames) {
  if (frames > kMaxGrownElements || frames < -kMaxGrownElements) fail<Fallback>("it moves the steps too far");
}

Value shifted(Translation& translation, Value value, size_t axis, const Integer& length, int64_t lag) {
  for (int64_t frames : {length.offset, length.rate(), lag}) checkShift(frames);
  value.axes[axis] = Axis::along(length);
  if (translation.frame().sizeOf(value.axes[axis]).value_or(1) < 1) fail<Fallback>("it leaves no steps");
  std::optional<Integer>& unpadded = value.order.unpadded;
  if (unpadded && translation.paces().lesserOf(*unpadded, length) == length) unpadded.reset();
  translation.order.unpadded = unpadded;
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

/// What a delay of so many frames holds at first. Those before the head are never part of a result.
Value startOf(Translation& translation, const Value& value, size_t axis, int64_t frames) {
  const Axes axes = withSize(value.axes, axis, frames);
  if (value.order.lag >= 0) return translation.conform(translation.valueOf(translation.number(0), {}), axes);
  const Value& head = headOf(value);
  const int64_t size = head.axes[axis].size;
  if (size >= frames) return sliced(head, axis, size - frames, frames);
  return joined({repeated(sliced(head, axis, 0, 1), withSize(axes, axis, frames - size)), head}, axis);
}

/// `count` frames along a fixed axis, from `past` frames before the first of this step.
Value windowOf(Translation& translation, const Value& value, size_t axis, int64_t past, int64_t count) {
  const Value now = framesOf(value, axis);
  if (past <= 0) return sliced(now, axis, -past, count);
  const int64_t rate = now.axes[axis].size;
  const Axes axes = withSize(value.axes, axis, past + rate);
  checkGrowth(axes);
  const Value start = startOf(translation, value, axis, past);
  const std::pair key{fmt::format("window {} {} {}", literal(dimsOf(axes)), axis, translation.inCell(start).term),
                      value.term};
  if (!translation.time.made.contains(key)) {
    const Reads reads = start.isComputed() ? translation.cell.reads(start.term) : Reads();
    const auto [state, old] =
        startedState(translation, translation.hint + "_past", start, !reads.staticInput && !reads.total);
    const Value window = joined({old, now}, axis);
    translation.cell.setNext(state,
                             translation.termOf(sliced(window, axis, rate, past), translation.cell.shape(state)));
    translation.time.made[key] = window.term;
  }
  Value window = translation.valueOf(translation.time.made.at(key), axes, value.type);
  window.format = value.format;
  return sliced(window, axis, 0, count);
}

/// A flag for each frame of a step, in a shape that broadcasts to the value.
Value alongTimeOf(const Value& value, const Value& flags) {
  if (flags.count() == 1) return withAxes(flags, {});
  Axes axes(value.axes.size());
  axes[*timeAxisOf(value.axes)] = Axis::along(lengthOf(value));
  return withAxes(flags, axes);
}

Value hasBegun(Translation& translation, const Value& value) {
  const int64_t rate = lengthOf(value).rate();
  const std::string hint = std::exchange(translation.hint, "begun");
  const Value flags =
      windowOf(translation, translation.valueOf(translation.number(1), {{rate}}), 0, value.order.lag, rate);
  translation.hint = hint;
  return alongTimeOf(value, flags);
}

/// The windows of a value that is padded with a first frame that comes late. If none ends before that frame, their
/// delay can start from it when it comes, and needs nothing of later steps.
std::optional<Value> windowFromFirst(Translation& translation, const Value& value, size_t axis, int64_t past) {
  const auto found = translation.time.paddedWithFirst.find(value.term);
  if (found == translation.time.paddedWithFirst.end() || lengthOf(value).rate() > 1) return std::nullopt;
  const auto& [unpadded, head] = found->second;
  if (head != value.head || past < 1 || value.order.lag + past < unpadded.order.lag) return std::nullopt;
  Value late = value;
  late.term = unpadded.term;
  late.order.lag = unpadded.order.lag + 1;
  const Value now = framesOf(late, axis);
  const Axes axes = withSize(value.axes, axis, past);
  checkGrowth(axes);
  const Value zeros = translation.conform(translation.valueOf(translation.number(0), {}), axes);
  const auto [state, old] = startedState(translation, translation.hint + "_past", zeros, true);
  const Value before = translation.elementwise({"where($0, $1, $2)"},
                                               {hasBegun(translation, late), old, repeated(now, axes)}, value.type);
  Value window = joined({before, now}, axis);
  translation.cell.setNext(state, translation.termOf(sliced(window, axis, 1, past), translation.cell.shape(state)));
  return window;
}

/// How many frames of the inputs have come after the end of the stream, with those of this step.
Value framesPastEnd(Translation& translation) {
  CellWriter& cell = translation.cell;
  std::optional<Timeline::Flush>& flush = translation.time.flush;
  if (!flush) {
    const TermId input = cell.declare("flush", {1}, {"input", ": [1]"}), state = cell.declareState("flushed", {1});
    translation.addFeed(input, {Feed::Kind::Flush, "", 0, {}, {1}, true});
    flush = {input, cell.setNext(state, translation.compute({1}, {"#0 + %1", Binds::Sum}, {state, input}))};
  }
  return translation.valueOf(flush->total, {});
}

Value hasEnded(Translation& translation, const Value& value) {
  const Integer& length = lengthOf(value);
  const auto counts = std::views::iota(int64_t{1}, kMaxGrownElements);
  Floats firstCounts;
  for (int64_t frame = 0; frame < length.rate(); ++frame) {
    const auto first = std::ranges::partition_point(counts, [&](int64_t pastEnd) {
      return frame - value.order.lag < length.at(translation.paces().period() - pastEnd);
    });
    if (first == counts.end()) fail<Fallback>("it looks too far ahead");
    firstCounts.push_back(static_cast<float>(*first));
  }
  Value limits = Value::of({{length.rate()}}, std::move(firstCounts), Type::Float);
  limits.name = "ends_at";
  return alongTimeOf(value,
                     translation.elementwise({"%0 >= %1", Binds::Comparison}, {framesPastEnd(translation), limits}));
}

/// Keeps the head and the lag.
Value chosen(Translation& translation, const Value& condition, const Value& a, const Value& b, const Value& like) {
  Value result = like;
  result.term = translation.elementwise({"where($0, $1, $2)"}, {condition, a, b}).term;
  return result;
}

Value withoutFirstFrames(Translation& translation, const Value& given, size_t axis, int64_t count) {
  if (!given.isComputed()) return shifted(translation, given, axis, lengthOf(given).plus(-count), 0);
  Value value = unflipped(translation, given);
  const int64_t lag = value.order.lag + count;
  if (lag < 0) value.head = std::make_shared<const Value>(sliced(headOf(value), axis, count, -lag));
  if (value.order.unpadded) value.order.unpadded = value.order.unpadded->plus(-count);
  return shifted(translation, value, axis, lengthOf(value).plus(-count), lag);
}

}  // namespace

const Integer& lengthOf(const Value& value) { return value.axes[*timeAxisOf(value.axes)].length; }

int64_t tailOf(const Value& value) { return value.order.lag + lengthOf(value).offset; }

void needTail(Translation& translation, const Value& value) {
  Timeline& time = translation.time;
  if (tailOf(value) <= 0 && !value.order.unpadded) return;
  if (!time.mayLag) {
    fail<Fallback>("{} looks ahead by {}{}; with 'stream' it streams with that latency", quote(value.name),
                   rnnc::countOf(std::max<int64_t>(tailOf(value), 1), "step"),
                   time.paddedBy ? ", after " + time.paddedBy->describe() : std::string());
  }
  const Integer& length = lengthOf(value);
  const int64_t mostDue = length.at(translation.paces().period() - 1) + value.order.lag;
  time.latency = std::max({time.latency, ceilDivided(mostDue, length.rate()), int64_t{1}});
}

void needPlainSteps(const Translation& translation, const Value& value) {
  if (value.order.lag != 0 || lengthOf(value) != kSteps || translation.forms.flushes)
    fail<Fallback>("it needs all the steps of {}, which are shifted or strided in time", quote(value.name));
}

void needOutsideOfLoops(Translation& translation, const Value& value) {
  if (value.isComputed() && translation.cell.depth(value.term) > 0)
    fail<Fallback>("it works along the steps T of {} inside a loop", quote(value.name));
}

std::pair<TermId, Value> startedState(Translation& translation, std::string_view name, const Value& start,
                                      bool isCarried) {
  CellWriter& cell = translation.cell;
  Timeline& time = translation.time;
  const Dims shape = squeezed(dimsOf(start.axes));
  const std::optional<double> number = start.uniformNumber();
  const bool isFill = number && isLiteral(static_cast<float>(*number)) && !start.counted;
  const bool isZero = start.isComputed() && originsOf(cell, start.term) == std::vector{translation.number(0)};
  const TermId state = cell.declareState(name, shape, isFill ? static_cast<float>(*number) : 0);
  cell.reads(state).input = cell.reads(state).stepInput = true;
  const Value old = translation.valueOf(state, start.axes, start.type);
  if (isFill || isZero) return {state, old};

  const TermId begun = cell.declareState(std::string(name) + "_begun", {1});
  if (!isCarried) time.statesOfOneCall.insert(time.statesOfOneCall.end(), {state, begun});
  // The start is read only at the first step, where first(v) is v. So an object can run the cell step by step.
  const TermId now = withOrigins(cell, translation.termOf(start), [&](TermId origin) {
    const auto found = time.made.find({kFirstOf, origin});
    return found == time.made.end() ? origin : found->second;
  });
  const Value started = translation.elementwise(
      {"where($0, $1, $2)"}, {translation.valueOf(begun, {}), old, translation.valueOf(now, start.axes)}, start.type);
  cell.reads(started.term).first = false;
  cell.setNext(begun, translation.number(1));
  return {state, started};
}

Value framesOf(const Value& value, size_t axis) {
  return withAxes(value, withSize(value.axes, axis, value.axes[axis].size));
}

Value firstStepOf(Translation& translation, const Value& value) {
  const Value first = translation.elementwise({"first($0)"}, {value}, value.type);
  const TermId term = originOf(translation.cell, {first.term, 0}).term;
  translation.time.made[{kFirstOf, term}] = translation.cell.operands(term)[0];
  translation.cell.reads(term).first = translation.cell.reads(first.term).first = true;
  return first;
}

Value prependedInTime(Translation& translation, const Value& frames, const Value& value, size_t axis) {
  const int64_t count = frames.axes[axis].size;
  if (count == 0) return value;
  Value result = unflipped(translation, value);
  const int64_t lag = result.order.lag;
  Value head = translation.conform(frames, withSize(value.axes, axis, count));
  if (lag > 0) {
    if (!head.isUniform() && unrepeated(head).axes[axis].size > 1)
      fail<Fallback>("it puts several steps before {}, which is shifted in time", quote(value.name));
    result = chosen(translation, hasBegun(translation, result), result, sliced(head, axis, 0, 1), result);
    head = sliced(head, axis, 0, std::max<int64_t>(count - lag, 0));
  } else if (lag < 0) {
    head = concatenated(translation, {head, headOf(result)}, axis);
  }
  result.head = std::make_shared<const Value>(std::move(head));
  if (result.order.unpadded) result.order.unpadded = result.order.unpadded->plus(count);
  return shifted(translation, result, axis, lengthOf(value).plus(count), lag - count);
}

Value withLength(Translation& translation, const Value& value, size_t axis, const Integer& length, const Value& fill) {
  const Integer old = lengthOf(value);
  if (length == old) return value;
  if (!length.grows() || length.rate() != old.rate()) refuseAcross("changes the length of", value, axis);
  const bool onlyCuts = translation.paces().lesserOf(old, length) == length;
  if (onlyCuts && !value.isComputed()) return shifted(translation, value, axis, length, 0);
  Value result = unflipped(translation, value);
  if (!onlyCuts) {
    result = delayedTo(translation, result, std::max(result.order.lag, -old.offset));
    if (translation.forms.flushes)
      result = chosen(translation, hasEnded(translation, result), withAxes(fill, {}), result, result);
    if (translation.paces().period() > 1 && !result.order.unpadded) result.order.unpadded = old;
    translation.time.paddedBy = translation.node;
  }
  return shifted(translation, result, axis, length, result.order.lag);
}

Value paddedInTime(Translation& translation, const Value& value, size_t axis, int64_t before, int64_t after,
                   const Value& fill) {
  checkShift(before);
  checkShift(after);
  Value result = before < 0 ? withoutFirstFrames(translation, value, axis, -before) : value;
  result = withLength(translation, result, axis, lengthOf(result).plus(after), fill);
  if (before <= 0) return result;
  const Value filling = translation.conform(withAxes(fill, {}), withSize(value.axes, axis, before));
  return prependedInTime(translation, filling, result, axis);
}

Value overWindows(Translation& translation, const Value& value, size_t axis, const Sliding& sliding,
                  const std::function<Value(const Value&)>& op) {
  const auto [span, stride, copies] = sliding;
  const auto resultsOf = [&](const Integer& frames) {
    const std::optional<Integer> further = translation.paces().quotientOf(frames.plus(-span), stride);
    if (!further) refuseAcross("takes strides along", value, axis);
    return further->plus(1).times(copies);
  };
  const Integer length = resultsOf(lengthOf(value));
  const Value frames =
      span == 1 && stride == 1 && copies == 1 ? translation.inCell(value) : unflipped(translation, value);
  const int64_t windows = length.rate() / copies, lag = ceilDivided(frames.order.lag + span, stride) - 1;
  const int64_t past = lag * stride - frames.order.lag;
  const std::optional<Value> fromFirst = windowFromFirst(translation, frames, axis, past);
  Value result = translation.inCell(
      op(fromFirst ? *fromFirst : windowOf(translation, frames, axis, past, (windows - 1) * stride + span)));
  if (axis >= result.axes.size() || result.axes[axis] != Axis{length.rate()}) refuseAcross("works on", value, axis);
  if (lag < 0)
    result.head = std::make_shared<const Value>(op(sliced(headOf(frames), axis, 0, (-lag - 1) * stride + span)));
  result.order = frames.order;
  if (result.order.unpadded) result.order.unpadded = resultsOf(*result.order.unpadded);
  return shifted(translation, result, axis, length, lag * copies);
}

Value lastFrames(Translation& translation, const Value& value, size_t axis, int64_t count) {
  Value frames = unflipped(translation, value);
  frames = delayedTo(translation, frames, std::max(frames.order.lag, -lengthOf(frames).offset));
  if (tailOf(frames) > 0 || translation.forms.flushes || translation.paces().period() > 1)
    refuseAcross("slices", value, axis);
  translation.time.readsAllSteps = true;
  return lastStepOf(translation, windowOf(translation, frames, axis, count - lengthOf(frames).rate(), count));
}

Value delayedTo(Translation& translation, const Value& value, int64_t lag) {
  const int64_t past = lag - value.order.lag, rate = lengthOf(value).rate();
  translation.order.lag = lag;
  if (past == 0) return value;
  checkShift(lag);
  size_t axis = *timeAxisOf(value.axes);
  Value frames = unflipped(translation, value);
  if (const Axis& merged = value.axes[axis]; !merged.is(kTime)) {
    int64_t outer = countOf(Axes(value.axes.begin(), value.axes.begin() + axis));
    if (merged.roles.find(kFixed) < merged.roles.find(kTime)) outer *= merged.size / rate;
    frames = withAxes(frames, {{outer}, Axis::along(merged.length), {value.count() / outer / rate}});
    axis = 1;
  }
  Value result = value;
  result.term = windowOf(translation, frames, axis, past, rate).term;
  result.head = lag < 0 ? std::make_shared<const Value>(sliced(headOf(frames), axis, 0, -lag)) : nullptr;
  result.order.lag = lag;
  return result;
}

Value withoutHead(Translation& translation, const Value& value) {
  return delayedTo(translation, value, std::max({value.order.lag, -lengthOf(value).offset, int64_t{0}}));
}

std::optional<Value> presenceOf(Translation& translation, const Value& value, End end) {
  std::optional<Value> presence;
  if (value.order.lag > 0) presence = hasBegun(translation, value);
  const bool mayEndWithinStep = translation.isCalledAsGraph && translation.paces().period() > 1;
  if (translation.forms.flushes || (mayEndWithinStep && end == End::Counts)) {
    const Value ended = hasEnded(translation, value);
    presence = presence ? translation.elementwise({"%0 > %1", Binds::Comparison}, {*presence, ended})
                        : translation.elementwise({"1 - %0", Binds::Sum}, {ended});
  }
  translation.time.readsAllSteps |= presence.has_value();
  return presence;
}

}  // namespace rnnc::onnx
