#include "passes/rnn/chunks/affine_step.h"

#include "passes/rnn/chunks/linear_ops.h"

using namespace mlir;

namespace rnnc::rnn::chunks {
namespace {

/// Follows each element of the states through their recurrence.
class SourceFinder {
 public:
  /// Gives what stands in the way, or null.
  const char* follow(Operation* op) {
    constexpr const char* kMixes = "mixes its elements in {}";
    Sources sources;
    if (auto state = dyn_cast<StateOp>(op); state && !state.getAlong()) {
      sources = llvm::to_vector<0>(llvm::seq(widthOf(state)));
    } else if (auto next = dyn_cast<NextOp>(op)) {
      sources = sources_.at(next.getState());
      return merge(sources, next.getValue()) ? nullptr : "mixes its elements";
    } else if (auto slice = dyn_cast<SliceOp>(op)) {
      llvm::append_range(sources, ArrayRef(sources_.at(slice.getInput())).slice(slice.getOffset(), slice.getWidth()));
    } else if (isa<ConcatOp>(op)) {
      for (const Value part : op->getOperands()) llvm::append_range(sources, sourcesOf(part, widthOf(part)));
    } else if (auto apply = dyn_cast<ApplyOp>(op)) {
      const auto varies = [&](Value value) { return sources_.contains(value); };
      if (apply.getFunction() != Function::StopGrad && !isLinear(apply, varies)) return "passes through {}";
      sources.assign(widthOf(apply), kNone);
      if (!llvm::all_of(op->getOperands(), [&](Value operand) { return merge(sources, operand); })) return kMixes;
    } else {
      return kMixes;
    }
    sources_[op->getResult(0)] = std::move(sources);
    return nullptr;
  }

 private:
  /// For each element of a value, the one element of the states that it reads.
  using Sources = SmallVector<int64_t, 0>;
  static constexpr int64_t kNone = -1;

  Sources sourcesOf(Value value, int64_t width) const {
    const Sources known = sources_.lookup(value);
    return known.size() > 1 ? known : Sources(width, known.empty() ? kNone : known.front());
  }

  bool merge(Sources& sources, Value value) const {
    for (auto [source, other] : llvm::zip(sources, sourcesOf(value, std::ssize(sources)))) {
      if (source != kNone && other != kNone && source != other) return false;
      source = std::max(source, other);
    }
    return true;
  }

  DenseMap<Value, Sources> sources_;
};

class Evaluator {
 public:
  Evaluator(const Dependences::Component& recurrence, SparseAlgebra& algebra)
      : a_(algebra), states_(statesOf(recurrence)) {
    for (const auto [number, state] : llvm::enumerate(states_)) {
      Affine itself = of(nullptr);
      itself.slopes[number].lead = a_.number(1);
      known_[state] = itself;
    }
    for (Operation* op : recurrence) {
      if (isa<StateOp, NextOp>(op)) continue;
      const Affine result = isa<ApplyOp>(op) ? ofApply(cast<ApplyOp>(op)) : ofMove(op);
      known_[op->getResult(0)] = result;
    }
  }

  AffineStep step() const {
    return llvm::map_to_vector<2>(states_, [&](StateOp state) { return of(state.getNext().getValue()); });
  }

 private:
  Affine of(Value value) const { return known_.lookup_or(value, {SmallVector<Slope, 2>(states_.size()), value}); }

  Affine scaled(Affine affine, Value factor) {
    for (Slope& slope : affine.slopes)
      slope = {a_.times(slope.lead, factor), a_.times(slope.rest, factor), slope.keep, slope.factors + 1};
    affine.offset = a_.times(affine.offset, factor);
    return affine;
  }

  /// The rounding of a quotient near 1 would have the same sign at every step, so there the rest takes the difference.
  Affine divided(Affine affine, Value divisor) {
    const auto divide = [&](Value value) { return value ? a_.apply(Function::Div, {value, divisor}) : value; };
    const Value gap = a_.apply(Function::Sub, {a_.number(1), divisor});
    const Value isNear = a_.apply(Function::Less, {a_.apply(Function::Abs, gap), a_.number(0.5)});
    for (Slope& slope : affine.slopes) {
      slope.rest = divide(a_.plus(slope.rest, a_.where(isNear, a_.times(slope.lead, gap), {})));
      slope.lead = a_.where(isNear, slope.lead, divide(slope.lead));
      ++slope.factors;
    }
    affine.offset = divide(affine.offset);
    return affine;
  }

  Affine added(Affine left, Affine right) {
    for (auto [one, other] : llvm::zip(left.slopes, right.slopes)) {
      if (!one.lead || (other.lead && other.factors < one.factors)) std::swap(one, other);
      if (!other.lead) continue;
      one.rest = a_.plus(one.rest, a_.plus(other.lead, other.rest));
      one.keep = one.keep && other.keep ? a_.apply(Function::Max, {one.keep, other.keep}) : Value();
    }
    left.offset = a_.plus(left.offset, right.offset);
    return left;
  }

  /// Makes one value of several with `join`, which only moves or selects elements, and takes null for zeros.
  Affine joined(ValueRange values, function_ref<Value(ArrayRef<Value>)> join) {
    const auto parts = llvm::map_to_vector(values, [&](Value value) { return of(value); });
    const auto joinEach = [&](auto get) {
      const SmallVector<Value> all = llvm::map_to_vector(parts, [&](const Affine& part) -> Value { return get(part); });
      return llvm::count(all, Value()) == std::ssize(all) ? Value() : join(all);
    };
    Affine result = of(joinEach([](const Affine& part) { return part.offset; }));
    for (size_t state = 0; state < states_.size(); ++state) {
      Slope& slope = result.slopes[state];
      slope.lead = joinEach([&](const Affine& part) { return part.slopes[state].lead; });
      slope.rest = joinEach([&](const Affine& part) { return part.slopes[state].rest; });
      bool drops = false;
      for (const Affine& part : parts) {
        drops |= !part.slopes[state].lead || part.slopes[state].keep;
        if (part.slopes[state].lead) slope.factors = std::max(slope.factors, part.slopes[state].factors);
      }
      if (!drops) continue;
      slope.keep = joinEach([&](const Affine& part) {
        return part.slopes[state].lead && !part.slopes[state].keep ? a_.number(1) : part.slopes[state].keep;
      });
    }
    return result;
  }

  Affine ofMove(Operation* op) {
    return joined(op->getOperands(), [&](ArrayRef<Value> parts) {
      if (auto slice = dyn_cast<SliceOp>(op))
        return widthOf(parts[0]) == 1 ? parts[0] : a_.slice(parts[0], slice.getOffset(), slice.getWidth());
      SmallVector<Value> wide;
      for (const auto [part, operand] : llvm::zip(parts, op->getOperands()))
        wide.push_back(part && widthOf(part) > 1 ? part : a_.repeat(a_.orZero(part), widthOf(operand)));
      return a_.concat(wide);
    });
  }

  Affine ofApply(ApplyOp op) {
    const OperandRange in = op.getInputs();
    switch (op.getFunction()) {
      case Function::Add: return added(of(in[0]), of(in[1]));
      case Function::Sub: return added(of(in[0]), scaled(of(in[1]), a_.number(-1)));
      case Function::Neg: return scaled(of(in[0]), a_.number(-1));
      case Function::Mul: return known_.contains(in[0]) ? scaled(of(in[0]), in[1]) : scaled(of(in[1]), in[0]);
      case Function::Div: return divided(of(in[0]), in[1]);
      case Function::Where:
        return joined(in.drop_front(), [&](ArrayRef<Value> parts) { return a_.where(in[0], parts[0], parts[1]); });
      default: return of(in[0]);
    }
  }

  SparseAlgebra& a_;
  SmallVector<StateOp, 2> states_;
  DenseMap<Value, Affine> known_;
};

}  // namespace

bool isOne(Value value) {
  auto number = value ? value.getDefiningOp<ConstantOp>() : nullptr;
  return number && number.getValue().isExactlyValue(1);
}

Value SparseAlgebra::times(Value a, Value b) {
  if (!a || !b) return {};
  return isOne(a) ? b : isOne(b) ? a : apply(Function::Mul, {a, b});
}

Value SparseAlgebra::where(Value condition, Value a, Value b) {
  if (a == b || (isOne(a) && isOne(b))) return a;
  return apply(Function::Where, {condition, orZero(a), orZero(b)});
}

SmallVector<StateOp, 2> statesOf(const Dependences::Component& recurrence) {
  return llvm::map_to_vector<2>(llvm::make_filter_range(recurrence, llvm::IsaPred<StateOp>), llvm::CastTo<StateOp>);
}

std::string whyNotAffine(const Dependences::Component& recurrence, size_t mostStates) {
  SourceFinder finder;
  for (Operation* op : recurrence) {
    if (const char* obstacle = finder.follow(op)) return fmt::format(fmt::runtime(obstacle), describe(op));
  }
  const SmallVector<StateOp, 2> states = statesOf(recurrence);
  if (states.size() > mostStates) return fmt::format("is one of {} states in one recurrence", states.size());
  const auto widths = llvm::map_range(states, [](StateOp state) { return widthOf(state); });
  return llvm::all_equal(widths) ? "" : "shares its recurrence with a state of another size";
}

AffineStep writeAffineStep(const Dependences::Component& recurrence, SparseAlgebra& algebra) {
  return Evaluator(recurrence, algebra).step();
}

}  // namespace rnnc::rnn::chunks
