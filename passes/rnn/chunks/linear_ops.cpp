#include "passes/rnn/chunks/linear_ops.h"

using namespace mlir;

namespace rnnc::rnn::chunks {
namespace {

[[noreturn]] void refuse(Operation* op, std::string_view what) {
  throw Obstacle{fmt::format(fmt::runtime(what), describe(op))};
}

/// All that depends on a state, at this step or a later one.
DenseSet<Value> dependentsOf(StateOp state) {
  DenseSet<Value> found;
  for (SmallVector<Value> pending{state}; !pending.empty();) {
    const Value value = pending.pop_back_val();
    if (!found.insert(value).second) continue;
    for (Operation* user : value.getUsers()) {
      llvm::append_range(pending, user->getResults());
      if (auto next = dyn_cast<NextOp>(user)) pending.push_back(next.getState());
    }
  }
  return found;
}

class Follower {
 public:
  Follower(LinearOps& found, StateOp state, Tensors& tensors)
      : found_(found), state_(state), tensors_(tensors), axes_(tensors.axes), dependents_(dependentsOf(state)) {
    found_.layouts[state] = {axes_.add(widthOf(state))};
    found_.ops.push_back(state);
    whole_.insert(state);
  }

  bool readsWhole(Operation* op) const {
    return llvm::any_of(op->getOperands(), [&](Value operand) { return whole_.contains(operand); });
  }

  void follow(Operation* op, bool isOnCycle) {
    if (op == state_.getNext()) return finish();
    if (isa<OutputOp>(op)) throw Obstacle{"is an output, and not only read through products"};
    if (auto other = isa<NextOp>(op) ? op->getOperand(0).getDefiningOp() : op; isa<StateOp>(other))
      throw Obstacle{fmt::format("goes into the state '{}'", nameOf(cast<StateOp>(other)).str())};
    const auto varies = [&](Value operand) { return dependents_.contains(operand); };
    auto apply = dyn_cast<ApplyOp>(op);
    const std::optional<PlainSum> sum = PlainSum::of(op, axes_);
    if (apply ? !isLinear(apply, varies) : !sum) refuse(op, "passes through {}");
    for (const Value operand : op->getOperands()) {
      if ((varies(operand) && !found_.layouts.contains(operand)) ||
          (sum && llvm::count_if(op->getOperands(), varies) > 1))
        refuse(op, "meets a value that depends on it in {}");
    }
    const Value result = op->getResult(0);
    const Layout layout = sum ? sum->result : Layout{axes_.add(widthOf(result))};
    for (const auto [index, operand] : llvm::enumerate(op->getOperands())) {
      if (!varies(operand) || widthOf(operand) == 1) continue;
      if (!axes_.unify(sum ? sum->operands[index] : layout, found_.layouts.at(operand)))
        refuse(op, "is cut into other axes by {}");
    }
    found_.layouts[result] = layout;
    found_.ops.push_back(op);
    if (sum) found_.sums[op] = *sum;
    if (!readsWhole(op)) return;
    const bool isSquare = isOnCycle && op->getNumOperands() == 2 && widthOf(result) == widthOf(state_);
    if (sum && !sum->over.empty() && isSquare) found_.transitions.insert(op);
    if (!sum || sum->over.empty() || isSquare) whole_.insert(result);
  }

  /// The axes are only known once all the ops have been followed.
  void checkAxes() {
    const auto repeats = [&](const Layout& layout) {
      const Layout leaves = axes_.leavesOf(layout);
      return DenseSet<Axis>(llvm::from_range, leaves).size() < leaves.size();
    };
    for (Operation* op : found_.ops) {
      Layout all = found_.layouts.at(op->getResult(0));
      const Layout over = found_.sums.lookup(op).over;
      const bool isTransition = found_.transitions.contains(op) && tensors_.without(over, all).empty();
      if (!isTransition) all.append(over);
      if (repeats(all) || isTransition != found_.transitions.contains(op))
        throw Obstacle{"mixes its own axes, as a sum with its transpose does"};
      if (over.empty()) continue;
      if (found_.keys.empty()) found_.keys = over;
      if (!tensors_.without(over, found_.keys).empty() || !tensors_.without(found_.keys, over).empty() ||
          !tensors_.without(over, found_.layouts.at(state_)).empty()) {
        refuse(op, "is summed along a second axis by {}");
      }
    }
    if (found_.keys.empty()) throw Obstacle{"is read through no product"};
  }

 private:
  void finish() {
    const Value next = state_.getNext().getValue();
    if (!whole_.contains(next)) throw Obstacle{"keeps nothing of its old value"};
    if (!axes_.unify(found_.layouts.at(next), found_.layouts.at(state_)))
      throw Obstacle{"changes its axes in each step"};
  }

  LinearOps& found_;
  StateOp state_;
  Tensors& tensors_;
  Axes& axes_;
  const DenseSet<Value> dependents_;
  /// The values that hold the state's elements, and not only sums of them.
  DenseSet<Value> whole_;
};

}  // namespace

bool isLinear(ApplyOp op, function_ref<bool(Value)> varies) {
  switch (op.getFunction()) {
    case Function::Add:
    case Function::Sub:
    case Function::Neg: return true;
    case Function::Mul: return llvm::count_if(op.getInputs(), varies) == 1;
    case Function::Div: return !varies(op.getInputs()[1]);
    case Function::Where: return !varies(op.getInputs()[0]);
    default: return false;
  }
}

std::string describe(Operation* op) {
  std::string what = "a range, a concat or a look-up";
  if (auto apply = dyn_cast<ApplyOp>(op)) what = fmt::format("'{}'", stringifyFunction(apply.getFunction()).str());
  if (isa<MatmulOp>(op)) what = "a product with a param";
  if (isa<ContractOp, ReduceOp>(op)) what = isElementWise(op) ? "a rearrangement" : "a product or a fold";
  if (isa<PickOp>(op)) what = "'first' or 'last'";
  auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
  return place ? fmt::format("{} on line {}", what, place.getLine()) : what;
}

std::optional<PlainSum> PlainSum::of(Operation* op, Axes& axes) {
  if (isa<RepeatOp>(op)) return PlainSum{{axes.add(widthOf(op->getResult(0)))}, {}, {Layout()}};
  if (auto reduce = dyn_cast<ReduceOp>(op); reduce && reduce.getKind() == Reduction::Sum) {
    const Layout all = {axes.add(widthOf(reduce.getInput()))};
    return PlainSum{{}, all, {all}};
  }
  auto contractOp = dyn_cast<ContractOp>(op);
  if (!contractOp || contractOp.getContraction().getKind() != Reduction::Sum) return std::nullopt;
  const auto contraction = Contraction::of(contractOp.getContraction());
  const Layout all = axes.add(contraction.axes);
  PlainSum sum{
      Layout(ArrayRef(all).take_front(contraction.kept)), Layout(ArrayRef(all).drop_front(contraction.kept)), {}};
  for (const Access& access : contraction.accesses) {
    Layout& layout = sum.operands.emplace_back();
    for (const Coordinate& coordinate : access) {
      if (!contraction.isPlain(coordinate) || llvm::is_contained(layout, all[coordinate.steps.begin()->first]))
        return std::nullopt;
      layout.push_back(all[coordinate.steps.begin()->first]);
    }
  }
  return sum;
}

LinearOps::LinearOps(StateOp state, const Dependences& dependences, Tensors& tensors) {
  const size_t recurrence = dependences.componentOf(state);
  for (Operation* op : dependences.components()[recurrence]) {
    if (auto other = dyn_cast<StateOp>(op); other && other != state)
      throw Obstacle{fmt::format("shares its recurrence with '{}'", nameOf(other).str())};
  }
  const DenseSet<Operation*> members(llvm::from_range, dependences.components()[recurrence]);
  Follower follower(*this, state, tensors);
  for (Operation* op = state->getNextNode(); op; op = op->getNextNode()) {
    if (members.contains(op) || follower.readsWhole(op)) follower.follow(op, members.contains(op));
  }
  follower.checkAxes();
}

}  // namespace rnnc::rnn::chunks
