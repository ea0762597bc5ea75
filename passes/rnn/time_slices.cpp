// A slice runs as a sequence of its own. That is right if only the named states carry anything from step to step, and
// each per-sequence result needs only one end of its sequence. A backward model's other states are sums over time, in
// which its results are linear, so the slices' results add up.
//
// An exact model runs in stages. Stage k finds the affine maps of the states of level k, which read only states of
// lower levels. Those run in the first stage that needs them, by when their slices' starts are known. Each per-step op
// is in one stage, and later ones read its value as a tensor, so no product is computed twice.
//   Before:   a = f(W @ x);  h' = a * h + x;  y = V @ h'
//   Stage 0:  link:0 = f(W @ x);  slope:h, offset:h = the affine map of h
//   Stage 1:  h' = link:0 * h + x;  y = V @ h'
#include "passes/rnn/time_slices.h"

#include "llvm/ADT/SmallSet.h"
#include "passes/rnn/affine_states.h"
#include "passes/rnn/scans.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

/// Null unless the component is a recurrence that starts from a tensor.
InitialOp initialOf(const Dependences::Component& component) {
  StateOp state = stateOf(component);
  return state ? state.getInitial().getDefiningOp<InitialOp>() : nullptr;
}

/// For each component, the most named recurrences on any path to it.
SmallVector<int64_t> levelsOf(const Dependences& dependences) {
  SmallVector<int64_t> levels(dependences.components().size());
  for (auto [index, component] : llvm::enumerate(dependences.components())) {
    const int64_t next = levels[index] + (initialOf(component) ? 1 : 0);
    dependences.forEachUse(index, [&](Operation*, size_t user) { levels[user] = std::max(levels[user], next); });
  }
  return levels;
}

int64_t countStages(const Dependences& dependences) { return *llvm::max_element(levelsOf(dependences)) + 1; }

/// Gives each per-sequence output its end. Returns why that cannot be done, or "".
std::string_view findEnds(ModelOp model, slices::Plan& plan) {
  constexpr unsigned kFirst = 1, kLast = 2;
  DenseMap<Value, unsigned> endsOf;
  for (Operation& op : *model.getBody()) {
    unsigned ends = 0;
    for (const Value operand : op.getOperands()) ends |= endsOf.lookup(operand);
    if (auto pick = dyn_cast<PickOp>(op)) ends |= pick.getEnd() == End::First ? kFirst : kLast;
    if (ends && (isa<NextOp>(op) || fastestRate(op.getResults()) == Rate::Step)) {
      return "each step reads a value of 'first' or 'last'";
    }
    if (ends == (kFirst | kLast)) return "a value needs both 'first' and 'last'";
    if (op.getNumResults() == 1) endsOf[op.getResult(0)] = ends;
    if (auto output = dyn_cast<OutputOp>(op); output && rateOf(output.getValue()) != Rate::Step) {
      plan.ends[output.getTensor().str()] = ends == kLast ? slices::End::Last : slices::End::First;
    }
  }
  return {};
}

/// Each stage that needs one of these has its own.
bool isShared(Operation* op) {
  return op->getNumResults() == 1 && (op->getNumOperands() == 0 || rateOf(op->getResult(0)) == Rate::Constant);
}

class StageCutter {
 public:
  explicit StageCutter(ModelOp model) : body_(*model.getBody()), builder_(OpBuilder::atBlockEnd(&body_)) {
    const auto old = llvm::to_vector(llvm::make_pointer_range(body_));
    const Dependences dependences(model);
    const SmallVector<int64_t> levels = levelsOf(dependences);
    const int64_t last = countStages(dependences) - 1;
    for (int64_t stage = 0; stage < last; ++stage) {
      for (auto [component, level] : llvm::zip(dependences.components(), levels)) {
        const InitialOp initial = initialOf(component);
        if (initial && level == stage) addAffineMap(component, initial, stage);
      }
    }
    // Additions to gradients come last, when every state has its starts.
    for (Operation* op : old) {
      if (isa<OutputOp, FinalOp>(op) || addsToGradient(op)) claim(op, last);
    }
    for (Operation* op : old) {
      if (!isa<OutputOp, FinalOp>(op)) continue;
      stageOf_[op] = stageOf_.lookup_or(op->getOperand(0).getDefiningOp(), last);
      // A later stage reads floats, so it cannot read a tensor of tokens.
      if (auto output = dyn_cast<OutputOp>(op); output && !output.getToken())
        tensorOf_.try_emplace(output.getValue(), output.getTensor());
    }
  }

  void keep(int64_t stage) {
    for (auto [number, op] : llvm::enumerate(llvm::to_vector(llvm::make_pointer_range(body_)))) {
      if (stageOf_.contains(op) && op->getNumResults() == 1) link(op->getResult(0), number, stage);
    }
    for (Operation& op : llvm::make_early_inc_range(llvm::reverse(body_))) {
      // The inputs stay, since a program needs at least one, and so does a constant `along`, which is shared.
      const bool stays = isa<InputOp>(op) || (isa<NextOp>(op) && isShared(op.getOperand(0).getDefiningOp()));
      if (stageOf_.contains(&op) ? stageOf_.at(&op) != stage : op.use_empty() && !stays) op.erase();
    }
  }

 private:
  void addAffineMap(const Dependences::Component& recurrence, InitialOp initial, int64_t stage) {
    const auto [slope, offset] = writeAffineMap(builder_, recurrence);
    for (const auto& [prefix, value] : {std::pair(slices::kSlopePrefix, slope), {slices::kOffsetPrefix, offset}}) {
      claim(OutputOp::create(builder_, initial.getLoc(), (prefix + initial.getTensor()).str(), value), stage);
    }
  }

  /// Puts an op in a stage, with all that it needs and no earlier stage has.
  void claim(Operation* root, int64_t stage) {
    visitNeeded(root, [&](Operation* op) { return !isShared(op) && stageOf_.try_emplace(op, stage).second; });
  }

  /// Makes a value a tensor if it passes into or out of the stage. One that is an output already is not stored twice.
  void link(Value value, size_t number, int64_t stage) {
    const int64_t home = stageOf_.at(value.getDefiningOp());
    const bool isOutput = tensorOf_.contains(value);
    const std::string name = isOutput ? tensorOf_.at(value).str() : "link:" + std::to_string(number);
    const auto isInStage = [&](OpOperand& use) { return stageOf_.lookup_or(use.getOwner(), -1) == stage; };
    const auto isLater = [&](Operation* user) { return stageOf_.lookup_or(user, -1) > stage; };
    if (home == stage && !isOutput && llvm::any_of(value.getUsers(), isLater)) {
      stageOf_[OutputOp::create(builder_, value.getLoc(), name, value)] = stage;
    } else if (home < stage && llvm::any_of(value.getUses(), isInStage)) {
      OpBuilder inputs = OpBuilder::atBlockBegin(&body_);
      value.replaceUsesWithIf(InputOp::create(inputs, value.getLoc(), value.getType(), name), isInStage);
    }
  }

  Block& body_;
  OpBuilder builder_;
  /// Lacks the shared ops, and the dead.
  DenseMap<Operation*, int64_t> stageOf_;
  DenseMap<Value, StringRef> tensorOf_;
};

}  // namespace

Slicing planSlices(ModelOp model, const Slicing* forward) {
  Slicing slicing;
  slices::Plan& plan = slicing.plan;
  eraseDeadOps(model);
  const Dependences dependences(model);
  llvm::SmallSet<Direction, 2> directions;
  for (const Dependences::Component& component : dependences.components()) {
    if (!initialOf(component)) continue;
    const bool exact = isAffine(component);
    for (Operation* op : component) {
      auto state = dyn_cast<StateOp>(op);
      if (!state || state.getAlong()) continue;
      const std::string name = state.getInitial().getDefiningOp<InitialOp>().getTensor().str();
      plan.ends[name] = state.getDirection() == Direction::Forward ? slices::End::Last : slices::End::First;
      directions.insert(state.getDirection());
      if (!exact) slicing.inexact.push_back(name);
    }
  }

  if (forward) {
    plan.whySerial = forward->plan.whySerial;
    for (const auto& [name, end] : forward->plan.ends) plan.ends[std::string(kSeedPrefix) + name] = end;
  } else {
    plan.whySerial = findEnds(model, plan);
  }
  if (directions.empty()) plan.whySerial = "there is no recurrence, so all steps run at once already";
  if (!slicing.inexact.empty() && forward) plan.whySerial = "the gradients' scans are not exact";
  if (!slicing.inexact.empty() && directions.size() > 1) plan.whySerial = "states run both ways, and not all are exact";
  if (!plan.whySerial.empty()) return slicing;

  plan.method = slicing.inexact.empty() ? slices::Method::Exact : slices::Method::Guess;
  if (slicing.inexact.empty()) slicing.stages = countStages(dependences);
  return slicing;
}

void keepSliceStage(ModelOp model, int64_t stage) {
  eraseDeadOps(model);
  StageCutter(model).keep(stage);
}

}  // namespace rnnc::rnn
