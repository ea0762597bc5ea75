#include "frontend/onnx/scans.h"

#include <algorithm>

#include "frontend/onnx/ops.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

Axes withoutFirst(Axes axes) {
  axes.erase(axes.begin());
  return axes;
}

Axes withFirst(const Axis& first, Axes axes) {
  axes.insert(axes.begin(), first);
  return axes;
}

void checkTensors(const Values& values) {
  for (const Value& value : values) {
    if (value.items) fail("it carries {}, which is a sequence of tensors", quote(value.name));
    if (value.order != Order() || value.rowIndex != RowIndex::None)
      fail<Fallback>("it loops over {}, whose steps or sequences were moved", quote(value.name));
  }
}

/// The value with another term and other axes.
Value like(Translation& translation, const Value& value, TermId term, Axes axes) {
  Value result = translation.valueOf(term, std::move(axes), value.type);
  result.name = value.name;
  result.format = value.format;
  return result;
}

/// What the two kinds of loop share.
class Loop {
 public:
  Loop(Translation& translation, const Axis& axis)
      : translation_(translation), cell_(translation.cell), axis_(axis), name_(translation.hint) {}
  Loop(const Loop&) = delete;
  virtual ~Loop() = default;

  /// None if a start had to take on time or batch, which the next try has.
  std::optional<Scanned> run(Values& starts, const Values& sequences, const Round& round) {
    const Value number = roundNumber();
    Values olds, parts;
    for (const Value& start : starts) olds.push_back(start.count() == 0 ? start : addState(start));
    for (const Value& sequence : sequences) {
      const std::optional<Value> part = sequence.rank() > 0 ? partOf(sequence) : std::nullopt;
      if (!part) fail<Fallback>("it loops over {}, of shape {}", quote(sequence.name), toString(sequence.axes));
      parts.push_back(*part);
    }
    Scanned scanned = round(olds, parts, number);
    translation_.hint = name_;
    translation_.order = {};
    if (scanned.states.size() != starts.size()) fail("its body gives {} states", scanned.states.size());
    checkTensors(scanned.states);
    checkTensors(scanned.outputs);
    if (widen(starts, scanned.states)) return std::nullopt;
    auto state = states_.begin();
    for (size_t i = 0; i < starts.size(); ++i) {
      Value& next = scanned.states[i] = translation_.conform(scanned.states[i], starts[i].axes);
      if (next.count() == 0) continue;
      const TermId own = *state++;
      next = like(translation_, next, cell_.setNext(own, translation_.termOf(next, cell_.shape(own))), next.axes);
    }
    finish(scanned);
    return scanned;
  }

 protected:
  virtual Value roundNumber() = 0;
  /// Returns its old value.
  virtual Value addState(const Value& start) = 0;
  virtual std::optional<Value> partOf(const Value& data) = 0;
  /// Turns the values of one round into those of the loop.
  virtual void finish(Scanned& scanned) = 0;

  Translation& translation_;
  CellWriter& cell_;
  const Axis axis_;
  const std::string name_;
  std::vector<TermId> states_;

 private:
  bool widen(Values& starts, const Values& nexts) {
    bool widens = false;
    for (size_t i = 0; i < starts.size(); ++i) {
      const Axes shapes[] = {nexts[i].axes, starts[i].axes};
      const auto sizesFit = [](const Axis& a, const Axis& b) { return a == b || !a.isFixed() || !b.isFixed(); };
      if (!std::ranges::equal(shapes[0], shapes[1], sizesFit)) {
        fail("its state {} changes its shape from {} to {}", quote(starts[i].name), toString(shapes[1]),
             toString(shapes[0]));
      }
      const Axes common = Translation::commonAxes(shapes);
      widens |= common != starts[i].axes;
      starts[i] = translation_.conform(starts[i], common);
    }
    return widens;
  }
};

/// A cell of its own: `along` a fixed axis, or a `reverse` layer against time.
class LoopInLayer : public Loop {
 public:
  LoopInLayer(Translation& translation, const Axis& axis) : Loop(translation, axis), depth_(cell_.beginBody()) {}
  ~LoopInLayer() override {
    if (isOpen_) cell_.abandonBody();
  }

 private:
  Value roundNumber() override {
    if (!axis_.isFixed()) {
      const TermId number = cell_.declareState("round", {1}, 0, depth_);
      cell_.setNext(number, translation_.compute({1}, {"#0 + 1", Binds::Sum}, {number}));
      return translation_.valueOf(ofOneRound(number), {}, Type::Integer);
    }
    const TermId numbers = translation_.compute({axis_.size}, {fmt::format("arange({})", axis_.size)}, {});
    return translation_.valueOf(cell_.addInput(depth_, "round", {1}, reshape(cell_, numbers, {axis_.size, 1})), {},
                                Type::Integer);
  }

  TermId ofOneRound(TermId term) {
    cell_.reads(term).round |= !axis_.isFixed();
    return term;
  }

  /// Of the layer's argument or result, for a value of one round.
  Dims outside(Dims shape) const {
    if (axis_.isFixed()) shape.insert(shape.begin(), axis_.size);
    return shape;
  }

  Value addState(const Value& start) override {
    const std::optional<double> number = start.uniformNumber();
    const bool isFill = number && isLiteral(static_cast<float>(*number));
    states_.push_back(
        cell_.declareState("h", squeezed(dimsOf(start.axes)), isFill ? static_cast<float>(*number) : 0, depth_));
    cell_.reads(ofOneRound(states_.back())).input = true;
    Value old = like(translation_, start, states_.back(), start.axes);
    if (isFill) return old;
    if (!begun_) cell_.setNext(*(begun_ = cell_.declareState("begun", {1}, 0, depth_)), translation_.number(1));
    const Value started =
        translation_.elementwise({"where($0, $1, $2)"}, {translation_.valueOf(*begun_, {}), old, start});
    return like(translation_, start, started.term, start.axes);
  }

  std::optional<Value> partOf(const Value& data) override {
    if (data.axes[0] != axis_) return std::nullopt;
    const Axes axes = withoutFirst(data.axes);
    if (data.count() == 0) return withAxes(data, axes);
    const Dims shape = squeezed(dimsOf(axes));
    const TermId all = translation_.termOf(data, outside(shape));
    translation_.recurrences.areWithinStep |= axis_.isFixed();
    return like(translation_, data, ofOneRound(cell_.addInput(depth_, "x", shape, all)), axes);
  }

  void finish(Scanned& scanned) override {
    std::vector<TermId> outputs;
    std::vector<Dims> shapes;
    std::vector<Value*> results;
    for (Value& state : scanned.states) {
      if (state.count() == 0) continue;
      shapes.push_back(cell_.shape(state.term));
      outputs.push_back(translation_.compute(shapes.back(), {"last($0)"}, {state.term}));
      results.push_back(&state);
    }
    for (Value& output : scanned.outputs) {
      if (output.count() > 0) {
        outputs.push_back(translation_.termOf(output));
        shapes.push_back(outside(cell_.shape(outputs.back())));
        results.push_back(&output);
      }
      if (!axis_.isFixed() && hasRole(output.axes, kTime)) fail<Fallback>("each round gives all the steps T");
      output.axes = withFirst(axis_, output.axes);
      checkGrowth(output.axes);
    }
    if (outputs.empty()) return;
    isOpen_ = false;
    const std::string modifier = axis_.isFixed() ? fmt::format("along({})", axis_.size) : "reverse";
    const std::vector<TermId> terms = cell_.endBody(name_, modifier, outputs, shapes);
    for (size_t i = 0; i < terms.size(); ++i) *results[i] = like(translation_, *results[i], terms[i], results[i]->axes);
    if (axis_.isFixed()) return;
    for (Value& output : scanned.outputs) output.order.timeIsFlipped = output.isComputed();
    translation_.time.readsAllSteps = translation_.recurrences.areAlongTime = true;
  }

  const int depth_;
  bool isOpen_ = true;
  std::optional<TermId> begun_;
};

/// In its body, the values of a round have no axis of time.
class LoopOverTime : public Loop {
 public:
  using Loop::Loop;

 private:
  Value marked(const Value& value, Axes axes, bool isRound) {
    const TermId term = cell_.alias(value.term);
    cell_.reads(term).round = isRound;
    return like(translation_, value, term, std::move(axes));
  }

  Value roundNumber() override { return marked(frameNumbers(translation_, axis_.length), {}, true); }

  Value addState(const Value& start) override {
    if (hasRole(start.axes, kTime)) fail<Fallback>("its state {} has all the steps T", quote(start.name));
    needOutsideOfLoops(translation_, start);
    const bool isCarried = !start.isComputed() || !cell_.reads(start.term).input;
    const auto [state, old] = startedState(translation_, name_ + "_h", start, isCarried);
    states_.push_back(state);
    return marked(like(translation_, start, old.term, start.axes), start.axes, true);
  }

  std::optional<Value> partOf(const Value& data) override {
    if (data.axes[0] != axis_) return std::nullopt;
    needOutsideOfLoops(translation_, data);
    const Axes axes = withoutFirst(data.axes);
    return data.isComputed() ? marked(data, axes, true) : withAxes(data, axes);
  }

  Value ofAllRounds(const Value& value) {
    needOutsideOfLoops(translation_, value);
    const Axes axes = withFirst(axis_, value.axes);
    return value.isComputed() ? marked(value, axes, false) : withAxes(value, axes);
  }

  void finish(Scanned& scanned) override {
    for (Value& state : scanned.states) {
      if (state.count() == 0) continue;
      state = like(translation_, state, overTime(translation_, OverTime::Last, ofAllRounds(state)).term, state.axes);
    }
    for (Value& output : scanned.outputs) output = ofAllRounds(output);
    translation_.time.readsAllSteps = translation_.recurrences.areAlongTime = true;
  }
};

Scanned oneRound(const Values& starts, Values sequences, const Round& round) {
  for (Value& sequence : sequences) {
    if (sequence.rank() == 0 || sequence.axes[0] != Axis())
      fail<Fallback>("it loops over {}, of shape {}", quote(sequence.name), toString(sequence.axes));
    sequence = withAxes(sequence, withoutFirst(sequence.axes));
  }
  Scanned scanned = round(starts, sequences, withAxes(Value::list({{0}}), {}));
  for (Value& output : scanned.outputs) output = withAxes(output, withFirst({}, output.axes));
  return scanned;
}

/// A loop over the steps, whose body is a loop over the frames of one.
Scanned overFrames(Translation& translation, const Axis& time, const Values& starts, Values sequences,
                   const Round& round) {
  checkTensors(sequences);
  const Axis steps = Axis::along(*translation.paces().quotientOf(time.length, time.size));
  for (Value& sequence : sequences) {
    if (sequence.rank() == 0 || sequence.axes[0] != time)
      fail<Fallback>("it loops over {}, of shape {}", quote(sequence.name), toString(sequence.axes));
    sequence = withAxes(sequence, withFirst(steps, framesOf(sequence, 0).axes));
  }
  // A call may end at any frame, so the final states are picked from those of all the rounds.
  Scanned all =
      scan(translation, steps, starts, sequences, [&](const Values& olds, const Values& frames, const Value& step) {
        return scan(translation, {time.size}, olds, frames,
                    [&](const Values& states, const Values& parts, const Value& frame) {
                      const Formula number{fmt::format("{} * %0 + %1", time.size), Binds::Sum};
                      Scanned one = round(states, parts, translation.elementwise(number, {step, frame}, Type::Integer));
                      one.outputs.insert(one.outputs.begin(), one.states.begin(), one.states.end());
                      return one;
                    });
      });
  for (Value& output : all.outputs) output = withAxes(output, spliced(output.axes, 0, 2, {time}));
  for (size_t i = 0; i < starts.size(); ++i) {
    if (all.states[i].count() == 0) continue;
    const Value last = overTime(translation, OverTime::Last, translation.inCell(all.outputs[i]));
    all.states[i] =
        translation.conform(like(translation, all.states[i], last.term, withoutFirst(last.axes)), all.states[i].axes);
  }
  all.outputs.erase(all.outputs.begin(), all.outputs.begin() + std::ssize(starts));
  return all;
}

}  // namespace

Scanned scan(Translation& translation, const Axis& axis, const Values& starts, const Values& sequences,
             const Round& round) {
  if (axis == Axis()) return oneRound(starts, sequences, round);
  const bool isTime = axis.is(kTime) && axis.length.offset == 0 && !translation.forms.flushes;
  if (!isTime && !axis.isFixed()) fail<Fallback>("it has {} rounds", toString({axis}));
  if (isTime && axis.size > 1) return overFrames(translation, axis, starts, sequences, round);
  if (axis.size < 1 || axis.size > kMaxGrownElements) fail("it has {} rounds", axis.size);
  checkTensors(starts);
  const auto isFlipped = [](const Value& value) { return value.order.timeIsFlipped; };
  const bool isBackward = isTime && !sequences.empty() && std::ranges::all_of(sequences, isFlipped);
  Values parts = sequences;
  for (Value& part : parts) part.order.timeIsFlipped &= !isBackward;
  checkTensors(parts);
  for (const Value& start : isBackward ? starts : Values()) {
    if (hasRole(start.axes, kTime)) fail<Fallback>("its state {} has all the steps T", quote(start.name));
  }
  for (const Value& part : isBackward ? parts : Values()) needOutsideOfLoops(translation, part);
  Values widened = starts;
  for (int tries = 0; tries < 3; ++tries) {
    translation.order = {};
    std::optional<Scanned> scanned = isTime && !isBackward ? LoopOverTime(translation, axis).run(widened, parts, round)
                                                           : LoopInLayer(translation, axis).run(widened, parts, round);
    if (scanned) return std::move(*scanned);
  }
  fail<Fallback>("the shapes of its states do not settle");
}

}  // namespace rnnc::onnx
