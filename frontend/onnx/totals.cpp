#include "frontend/onnx/totals.h"

#include "frontend/onnx/ops.h"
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
  const auto [found, isNew] = translation.overSteps.try_emplace({sums ? "sum" : "max", term});
  if (isNew) {
    const TermId layer = translation.cell.declare(term == translation.number(1) ? "counter"
                                                  : sums                        ? "running_sum"
                                                                                : "running_max",
                                                  {},
                                                  {"layer",
                                                   fmt::format(" = Running{}({})", sums ? "Sum" : "Max", shape[0]),
                                                   {std::string(sums ? kRunningSum : kRunningMax)}});
    translation.runningLayers[layer] = sums ? Names{".total", ".lost"} : Names{".peak", ".begun"};
    found->second = translation.cell.callOnce(layer, {term}, {shape}, {"_y"})[0];
  }
  return translation.valueOf(found->second, value.axes, value.type);
}

/// The value, but `otherwise` at the cell's steps that are none of its own.
Value present(Translation& translation, const Value& value, std::string_view otherwise) {
  const std::optional<Value> presence = presenceOf(translation, value);
  if (!presence) return value;
  return translation.elementwise({fmt::format("where($0, $1, {})", otherwise)}, {*presence, value}, value.type);
}

/// The first or the last of the steps at which `presence` is 1.
Value held(Translation& translation, OverTime end, const Value& value, const Value& presence) {
  Value takes = presence;
  if (end == OverTime::First) {
    const Value seen = running(translation, OverTime::Sum, presence);
    takes = translation.elementwise({"#0 * (%1 == 1)", Binds::Product}, {presence, seen});
  }
  const auto [state, old] =
      startedState(translation, translation.hint + "_held", translation.conform(Value::scalar(0), value.axes), true);
  const Value next = translation.elementwise({"where($0, $1, $2)"}, {takes, value, old}, value.type);
  translation.cell.setNext(state, translation.termOf(next, translation.cell.shape(state)));
  return translation.elementwise({"last($0)"}, {next}, value.type);
}

Value onesAlongTime(Translation& translation) {
  Value ones = translation.valueOf(translation.number(1), {Axis::of(kTime)}, Type::Integer);
  ones.order = {};
  return ones;
}

}  // namespace

Value overTime(Translation& translation, OverTime kind, const Value& value) {
  const size_t axis = *timeAxisOf(value.axes);
  Axes axes = value.axes;
  axes[axis] = {};
  if (!value.isComputed() && kind != OverTime::Sum) return withAxes(value, axes);
  if (kind == OverTime::First && value.head) return sliced(*value.head, axis, 0, 1);
  needOutsideOfLoops(translation, value);
  translation.readsAllSteps = true;
  const Order order = translation.order;
  const bool takesFirst = (kind == OverTime::First) != order.timeIsFlipped;
  const bool isEnd = kind == OverTime::First || kind == OverTime::Last;
  Value result;
  if (isEnd && takesFirst && value.order.lag == 0) {
    result = firstStepOf(translation, value);
  } else {
    const Value steps = withoutHead(translation, translation.inCell(value));
    needTail(translation, steps);
    if (!isEnd) {
      const Value terms = present(translation, steps, kind == OverTime::Sum ? "0" : "-1 / 0");
      result = translation.elementwise({"last($0)"}, {running(translation, kind, terms)}, value.type);
      for (TermId term : {originOf(translation.cell, {result.term, 0}).term, result.term})
        translation.cell.reads(term).total = true;
    } else if (takesFirst || translation.forms.flushes) {
      const std::optional<Value> presence = presenceOf(translation, steps);
      result = presence ? held(translation, kind, steps, *presence) : firstStepOf(translation, steps);
    } else {
      result = translation.elementwise({"last($0)"}, {steps}, value.type);
    }
  }
  translation.order = order;
  return translation.valueOf(result.term, axes, value.type);
}

Value runningSum(Translation& translation, const Value& value) {
  if (translation.order.timeIsFlipped) refuseAcross("sums", value, *timeAxisOf(value.axes));
  needOutsideOfLoops(translation, value);
  const Value steps = withoutHead(translation, translation.inCell(value));
  return running(translation, OverTime::Sum, present(translation, steps, "0"));
}

Value stepNumber(Translation& translation) {
  Value step = translation.elementwise(
      {"#0 - 1", Binds::Sum}, {running(translation, OverTime::Sum, onesAlongTime(translation))}, Type::Integer);
  translation.cell.reads(step.term).wholeCall = true;
  step.order = {};
  return step;
}

Value stepCount(Translation& translation) {
  return withAxes(overTime(translation, OverTime::Sum, onesAlongTime(translation)), {});
}

Value stepCount(Translation& translation, const Axis& time) {
  const Value count = stepCount(translation), extra = Value::scalar(static_cast<float>(time.extra));
  return time.extra == 0 ? count : translation.elementwise({"#0 + %1", Binds::Sum}, {count, extra}, Type::Integer);
}

std::optional<TermId> countedFor(Translation& translation, const Value& value) {
  if (!value.integers() || !value.isUniform()) return value.counted;
  const Integer integer = value.integers()->front();
  if (!integer.steps || integer.batch) return std::nullopt;
  const bool didRead = translation.readsAllSteps;
  TermId counted = stepCount(translation).term;
  translation.readsAllSteps = didRead;
  const auto with = [&](const Formula& formula, int64_t number) {
    return translation.compute({1}, formula, {counted, translation.number(static_cast<float>(number))});
  };
  if (integer.scale != 1) counted = with({"#0 * %1", Binds::Product}, integer.scale);
  return integer.offset == 0 ? counted : with({"#0 + %1", Binds::Sum}, integer.offset);
}

}  // namespace rnnc::onnx
