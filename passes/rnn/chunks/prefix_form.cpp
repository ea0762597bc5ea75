// Every chunk composes its steps into one, the states take that once a chunk, and every chunk then takes its steps from
// where it starts. Only the second of these is a recurrence. The steps of a chunk are written out, so that an element's
// running slope and offset stay in registers.
#include "passes/rnn/chunks/prefix_form.h"

#include "support/abi/slice_plan.h"

using namespace mlir;

namespace rnnc::rnn::chunks {
namespace {

// Compiling grows faster than the steps written, and a few times as many pass the limit on a job's operations.
constexpr int64_t kMostWrittenSteps = 128, kShortestPrefix = 8;

/// One for each state. Null is 0.
using Values = SmallVector<Value, 2>;

class PrefixWriter {
 public:
  PrefixWriter(const Dependences::Component& recurrence, int64_t length)
      : recurrence_(recurrence),
        olds_(statesOf(recurrence)),
        a_(withName(olds_.front().getLoc(), ""), olds_.front()->getBlock(), olds_.front()->getBlock()->end()),
        length_(length),
        direction_(olds_.front().getDirection()),
        steps_(length, writeAffineStep(recurrence, a_)) {
    for (size_t row = 0; row < olds_.size(); ++row) {
      cutIntoSlots([&](AffineStep& step) -> Value& { return step[row].offset; }, 0);
      for (size_t column = 0; column < olds_.size(); ++column) cutSlopeIntoSlots(row, column);
    }
  }

  Value write(bool watched) {
    Values starts;
    for (StateOp old : olds_) starts.push_back(stateOfChunks(old.getInitial(), nameOf(old)));
    const AffineStep whole = composed();
    const Values ends = advanced(whole, starts, offsetsOf(whole));
    std::vector<Values> path = {starts};
    for (const AffineStep& step : steps_) path.push_back(advanced(step, path.back(), offsetsOf(step)));

    for (auto [number, old] : llvm::enumerate(olds_)) {
      NextOp next = old.getNext();
      Value value = next.getValue();
      next.getResult().replaceAllUsesWith(NextOp::create(a_, starts[number], ends[number]));
      next.erase();
      // One step of the old ops would give the same, but needs their operands to have been kept.
      Operation* source = value.getDefiningOp();
      if (!isa<StateOp>(source) && llvm::is_contained(recurrence_, source) && widthOf(value) == widthOf(old))
        value.replaceAllUsesWith(eachStepOf(ArrayRef(path).drop_front(), number));
    }
    for (auto [number, old] : llvm::enumerate(olds_)) {
      old.getResult().replaceAllUsesWith(eachStepOf(ArrayRef(path).drop_back(), number));
      old.erase();
    }
    return watched ? growthOf(whole, ends.front()) : Value();
  }

 private:
  int64_t slotOf(int64_t turn) const { return direction_ == Direction::Forward ? turn : length_ - 1 - turn; }

  /// Gives each step its own part of a coefficient. `fill` makes a step of the padding change nothing.
  void cutIntoSlots(function_ref<Value&(AffineStep&)> coefficient, double fill) {
    const Value value = coefficient(steps_.front());
    if (!value || (fill == 1 && isOne(value))) return;
    const int64_t width = widthOf(value);
    const Value chunk = ChunkOp::create(a_, value, length_, length_, width, APFloat(fill));
    for (int64_t turn = 0; turn < length_; ++turn)
      coefficient(steps_[turn]) = a_.slice(chunk, slotOf(turn) * width, width);
  }

  void cutSlopeIntoSlots(size_t row, size_t column) {
    if (Slope& slope = steps_.front()[row].slopes[column]; row == column && !slope.lead)
      slope.lead = slope.keep = a_.number(0);
    for (Value Slope::* part : {&Slope::lead, &Slope::rest, &Slope::keep}) {
      cutIntoSlots([&](AffineStep& step) -> Value& { return step[row].slopes[column].*part; },
                   row == column && part != &Slope::rest ? 1 : 0);
    }
  }

  Value stateOfChunks(Value initial, StringRef name) {
    auto state = StateOp::create(a_, direction_, initial, 0, 1, Rate::Step, length_);
    state.getResult().setLoc(withName(a_.getLoc(), name));
    return state;
  }

  static Values offsetsOf(const AffineStep& step) {
    return llvm::map_to_vector<2>(step, [](const Affine& each) { return each.offset; });
  }

  Value kept(const Slope& slope, Value value) { return slope.keep ? a_.where(slope.keep, value, {}) : value; }

  /// The small terms are added first.
  Values advanced(const AffineStep& step, const Values& olds, Values offsets) {
    for (const auto [row, next] : llvm::enumerate(offsets)) {
      Value own;
      for (const auto [column, slope, old] : llvm::enumerate(step[row].slopes, olds)) {
        const Value taken = kept(slope, old), lead = a_.times(slope.lead, taken);
        next = a_.plus(a_.times(slope.rest, taken), next);
        column == row ? own = lead : next = a_.plus(lead, next);
      }
      next = a_.plus(own, next);
    }
    return offsets;
  }

  /// Not 0 where a state's old value still reaches the next one, through those that it reached before.
  Values reached(const AffineStep& step, const Values& olds) {
    Values nexts(olds.size());
    for (const auto [next, affine] : llvm::zip(nexts, step)) {
      for (const auto [slope, old] : llvm::zip(affine.slopes, olds)) {
        const Value taken = slope.lead ? kept(slope, old) : Value();
        next = isOne(next) || isOne(taken) ? a_.number(1) : a_.plus(next, taken);
      }
    }
    return nexts;
  }

  /// What a step adds to each state for a 1 in one of them.
  Values gainsOf(const AffineStep& step, size_t column) {
    Values gains;
    for (const auto [row, affine] : llvm::enumerate(step)) {
      Value lead = affine.slopes[column].lead;
      if (row == column) lead = isOne(lead) ? Value() : a_.apply(Function::Sub, {lead, a_.number(1)});
      gains.push_back(a_.plus(lead, affine.slopes[column].rest));
    }
    return gains;
  }

  /// A slope near 1 is accurate only as its distance from 1, and a tiny one only as itself. So both are carried.
  AffineStep composed() {
    const Values zeros(olds_.size());
    Values offsets = zeros;
    for (const AffineStep& step : steps_) offsets = advanced(step, offsets, offsetsOf(step));
    AffineStep whole = llvm::map_to_vector<2>(offsets, [](Value offset) { return Affine{{}, offset}; });
    for (size_t column = 0; column < olds_.size(); ++column) {
      Values slopes = zeros, gains = zeros, keeps = zeros;
      slopes[column] = keeps[column] = a_.number(1);
      for (const AffineStep& step : steps_) {
        slopes = advanced(step, slopes, zeros);
        gains = advanced(step, gains, gainsOf(step, column));
        keeps = reached(step, keeps);
      }
      for (const auto [affine, slope, keep] : llvm::zip(whole, slopes, keeps))
        affine.slopes.push_back({.lead = slope, .keep = isOne(keep) ? Value() : keep});
      if (!gains[column]) continue;
      Slope& own = whole[column].slopes[column];
      const Value isNear = a_.apply(Function::Less, {a_.apply(Function::Abs, gains[column]), a_.number(0.5)});
      own.lead = a_.where(isNear, a_.number(1), own.lead);
      own.rest = a_.where(isNear, gains[column], {});
    }
    return whole;
  }

  Value eachStepOf(ArrayRef<Values> path, size_t number) {
    SmallVector<Value> slots(length_);
    for (const auto [turn, values] : llvm::enumerate(path)) slots[slotOf(static_cast<int64_t>(turn))] = values[number];
    return UnchunkOp::create(a_, a_.concat(slots), length_, widthOf(slots.front()));
  }

  Value growthOf(const AffineStep& whole, Value end) {
    const auto grown = [&](Value growth, const AffineStep& step, Value least) {
      const Slope& slope = step.front().slopes.front();
      const Value size = a_.apply(Function::Abs, a_.plus(slope.lead, slope.rest));
      return a_.apply(Function::Max, {a_.times(growth, size), least});
    };
    const auto unlessPast = [&](Value growth, Value next) {
      return a_.where(a_.apply(Function::LessEqual, {growth, a_.number(slices::kMostGrowth)}), next, growth);
    };
    Value within = a_.number(1);
    for (const AffineStep& step : steps_) within = unlessPast(within, grown(within, step, a_.number(1)));
    const Value growth = stateOfChunks(a_.filled(1, widthOf(end)), "growth");
    const Value isFinite = a_.apply(Function::Less, {a_.apply(Function::Abs, end), a_.number(HUGE_VAL)});
    return NextOp::create(a_, growth,
                          unlessPast(growth, a_.where(isFinite, grown(growth, whole, within), a_.number(HUGE_VAL))));
  }

  const Dependences::Component& recurrence_;
  SmallVector<StateOp, 2> olds_;
  SparseAlgebra a_;
  int64_t length_;
  Direction direction_;
  /// Those of a chunk, in the order that they are taken.
  std::vector<AffineStep> steps_;
};

}  // namespace

int64_t prefixLengthFor(int64_t asked, int64_t slopes) {
  return std::min(asked, std::max(kMostWrittenSteps / std::max<int64_t>(slopes, 1), kShortestPrefix));
}

Value writePrefixForm(const Dependences::Component& recurrence, int64_t length, bool watched) {
  return PrefixWriter(recurrence, length).write(watched);
}

}  // namespace rnnc::rnn::chunks
