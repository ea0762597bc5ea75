// A guessed slice runs as a sequence of its own. That is right if only the named states carry anything from step to
// step, and each per-sequence result needs only one end of its sequence. Exact slices are the work of chunk-scans.
#include "passes/rnn/time_slices.h"

#include "llvm/ADT/SmallSet.h"
#include "passes/rnn/chunks/affine_step.h"
#include "passes/rnn/scans.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

/// Null unless the component is a recurrence that starts from a tensor.
InitialOp initialOf(const Dependences::Component& component) {
  StateOp state = stateOf(component);
  return state ? state.getInitial().getDefiningOp<InitialOp>() : nullptr;
}

/// The most named recurrences on any path to an op.
int64_t depthOfStates(const Dependences& dependences) {
  SmallVector<int64_t> levels(dependences.components().size());
  for (auto [index, component] : llvm::enumerate(dependences.components())) {
    const int64_t next = levels[index] + (initialOf(component) ? 1 : 0);
    dependences.forEachUse(index, [&](Operation*, size_t user) { levels[user] = std::max(levels[user], next); });
  }
  return *llvm::max_element(levels);
}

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

}  // namespace

Slicing planSlices(ModelOp model, const Slicing* forward) {
  Slicing slicing;
  slices::Plan& plan = slicing.plan;
  eraseDeadOps(model);
  const Dependences dependences(model);
  llvm::SmallSet<Direction, 2> directions;
  for (const Dependences::Component& component : dependences.components()) {
    if (!initialOf(component)) continue;
    const bool exact = chunks::whyNotAffine(component, 1).empty();
    for (Operation* op : component) {
      auto state = dyn_cast<StateOp>(op);
      if (!state || state.getAlong()) continue;
      const std::string name = state.getInitial().getDefiningOp<InitialOp>().getTensor().str();
      plan.ends[name] = state.getDirection() == Direction::Forward ? slices::End::Last : slices::End::First;
      directions.insert(state.getDirection());
      if (!exact) slicing.inexact.push_back(name);
      slicing.exactStates += exact ? 1 : 0;
    }
  }

  plan.whySerial = forward ? forward->plan.whySerial : findEnds(model, plan);
  if (directions.empty()) plan.whySerial = "there is no recurrence, so all steps run at once already";
  if (!slicing.inexact.empty() && forward) plan.whySerial = "the gradients' scans are not exact";
  if (!slicing.inexact.empty() && directions.size() > 1) plan.whySerial = "states run both ways, and not all are exact";
  if (!plan.whySerial.empty()) return slicing;

  plan.method = slicing.inexact.empty() ? slices::Method::Exact : slices::Method::Guess;
  plan.rounds = depthOfStates(dependences) + 1;
  return slicing;
}

}  // namespace rnnc::rnn
