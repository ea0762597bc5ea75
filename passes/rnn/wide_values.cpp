#include "passes/rnn/wide_values.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

bool isPerStep(Operation* op) { return op->getNumResults() == 1 && rateOf(op->getResult(0)) == Rate::Step; }

/// Broadcasts and outer products, and the element-wise work on them: all are larger than what they are made from.
DenseSet<Operation*> findExpansions(ModelOp model) {
  DenseSet<Operation*> found;
  for (Operation& op : *model.getBody()) {
    if (!isElementWise(&op)) continue;
    const auto isSmaller = [&](Value operand) { return widthOf(operand) < widthOf(op.getResult(0)); };
    const auto isExpanded = [&](Value operand) { return found.contains(operand.getDefiningOp()); };
    if ((isa<ContractOp>(op) && llvm::all_of(op.getOperands(), isSmaller)) ||
        llvm::any_of(op.getOperands(), isExpanded)) {
      found.insert(&op);
    }
  }
  return found;
}

class Planner {
 public:
  Planner(ModelOp model, ScanPlan& plan) : model_(model), plan_(plan), expansions_(findExpansions(model)) {
    for (Operation& op : *model.getBody()) {
      if (!plan.contains(&op)) continue;
      Scan& scan = scans_[plan.at(&op)];
      scan.ops.push_back(&op);
      if (auto state = dyn_cast<StateOp>(op); state && !state.getAlong()) scan.state = state;
      scan.expands |= expansions_.contains(&op);
    }
  }

  void plan() {
    if (model_.getOps<ContractOp>().empty()) return;
    for (Operation& op : *model_.getBody()) {
      if (plan_.contains(&op)) {
        if (isa<NextOp>(op)) mergeSum(plan_.at(&op));
      } else if (isPerStep(&op) && isa<ContractOp, ReduceOp, ApplyOp>(op)) {
        follow(&op);
      }
    }
    for (Operation& op : llvm::make_early_inc_range(llvm::reverse(*model_.getBody()))) {
      // It followed its operand in the hope of a fold, and would only be stored in that one's place.
      const auto isInside = [&](Operation* user) { return scanOf(user) == scanOf(&op); };
      if (hopeful_.contains(&op) && llvm::none_of(op.getUsers(), isInside)) plan_.erase(&op);
      if (!plan_.contains(&op) && expansions_.contains(&op) && isPerStep(&op)) copyIntoReaders(&op);
    }
  }

 private:
  struct Scan {
    SmallVector<Operation*> ops;
    StateOp state;
    /// Whether its recurrence has an expansion.
    bool expands = false;
  };

  static constexpr size_t kNone = SIZE_MAX;

  size_t scanOf(Operation* op) const { return plan_.lookup_or(op, kNone); }
  size_t scanOf(Value value) const { return rateOf(value) == Rate::Step ? scanOf(value.getDefiningOp()) : kNone; }

  /// Whether a scan can have a value: it is its own, or does not need it to have run.
  bool isAtHand(Value value, size_t scan) {
    if (scanOf(value) == scan) return true;
    bool needsScan = false;
    DenseSet<Operation*> seen;
    DenseSet<size_t> scans;
    for (SmallVector<Operation*> roots = {value.getDefiningOp()}; !roots.empty() && !needsScan;) {
      visitNeeded(roots.pop_back_val(), [&](Operation* op) {
        if (const size_t its = scanOf(op); its != kNone && scans.insert(its).second) {
          needsScan |= its == scan;
          roots.append(scans_[its].ops);
        }
        return !needsScan && seen.insert(op).second;
      });
    }
    return !needsScan;
  }

  /// Puts an op in the scan of a widest operand.
  void follow(Operation* op) {
    int64_t widest = 0;
    for (const Value operand : op->getOperands()) widest = std::max(widest, widthOf(operand));
    const bool folds = !isElementWise(op);
    if (folds ? widthOf(op->getResult(0)) >= widest : !isa<ApplyOp>(op)) return;
    SmallVector<size_t, 3> choices;
    for (const Value operand : op->getOperands()) {
      const size_t scan = widthOf(operand) == widest ? scanOf(operand) : kNone;
      if (scan == kNone) continue;
      const bool multiplies = folds && op->getNumOperands() == 2;
      if (widest < widthOf(scans_[scan].state) || !(scans_[scan].expands || multiplies)) continue;
      // A scan that replays runs ahead of the one that needs it, so it is the last choice.
      choices.insert(isCheckpoint(scans_[scan].state.getInitial()) ? choices.end() : choices.begin(), scan);
    }
    for (const size_t scan : choices) {
      if (!llvm::all_of(op->getOperands(), [&](Value operand) { return isAtHand(operand, scan); })) continue;
      plan_[op] = scan;
      scans_[scan].ops.push_back(op);
      if (!folds) hopeful_.insert(op);
      return;
    }
  }

  /// Merges a sum over time with the scan that makes its terms.
  void mergeSum(size_t sum) {
    Scan& own = scans_[sum];
    if (!model_.getBackward() || !own.state.getInitial().getDefiningOp<RepeatOp>()) return;
    SetVector<Value> terms;
    for (Operation* op : own.ops) {
      for (const Value operand : op->getOperands()) {
        if (rateOf(operand) == Rate::Step && scanOf(operand) != sum) terms.insert(operand);
      }
    }
    const size_t scan = terms.size() == 1 ? scanOf(terms.front()) : kNone;
    if (scan == kNone) return;
    Scan& other = scans_.find(scan)->second;
    if (!other.expands || other.state.getDirection() != own.state.getDirection() ||
        isCheckpoint(other.state.getInitial()) || widthOf(other.state) != widthOf(own.state)) {
      return;
    }
    for (Operation* op : own.ops) plan_[op] = scan;
    other.ops.append(own.ops);
  }

  void copyIntoReaders(Operation* op) {
    const auto isNarrowOrCopied = [&](Value operand) {
      Operation* source = operand.getDefiningOp();
      return widthOf(operand) < widthOf(op->getResult(0)) || rateOf(operand) != Rate::Step ||
             (expansions_.contains(source) && !plan_.contains(source));
    };
    const std::optional<size_t> only = scanOfUsers(op, plan_);
    if (only) plan_[op] = *only;
    if (only || !llvm::all_of(op->getOperands(), isNarrowOrCopied)) return;
    DenseMap<size_t, Operation*> copies;
    for (OpOperand& use : llvm::make_early_inc_range(op->getUses())) {
      const size_t scan = scanOf(use.getOwner());
      if (scan == kNone) continue;
      Operation*& copy = copies[scan];
      if (!copy) {
        OpBuilder builder(op->getNextNode());
        plan_[copy = builder.clone(*op)] = scan;
      }
      use.set(copy->getResult(0));
    }
    if (op->use_empty()) op->erase();
  }

  ModelOp model_;
  ScanPlan& plan_;
  const DenseSet<Operation*> expansions_;
  std::map<size_t, Scan> scans_;
  DenseSet<Operation*> hopeful_;
};

}  // namespace

std::optional<size_t> scanOfUsers(Operation* op, const ScanPlan& plan) {
  std::optional<size_t> scan;
  for (Operation* user : op->getUsers()) {
    const auto planned = plan.find(user);
    if (planned == plan.end() || (scan && *scan != planned->second)) return std::nullopt;
    scan = planned->second;
  }
  return scan;
}

void keepWideValuesInScans(ModelOp model, ScanPlan& plan) { Planner(model, plan).plan(); }

}  // namespace rnnc::rnn
