// A recurrence first becomes a scan of its own ops, which have all the parts, and is then narrowed to one.
#include "passes/rnn/along.h"

#include "ir/rnn/algebra.h"
#include "ir/rnn/dependences.h"
#include "passes/rnn/groups.h"
#include "passes/rnn/scans.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

/// docs/reference/limits.md states it.
constexpr int64_t kMostWrittenOps = 200'000;

/// Moves each op after those that it reads. The tensors keep their order.
void putInOrder(ModelOp model) {
  Block& body = *model.getBody();
  const auto results = llvm::filter_to_vector(llvm::make_pointer_range(body), llvm::IsaPred<OutputOp, FinalOp>);
  const Dependences dependences(model, INT64_MAX);
  for (const Dependences::Component& component : dependences.components()) {
    if (!isa<InputOp, ParamOp, InitialOp, GradientOp>(component.front()))
      component.front()->moveBefore(&body, body.end());
  }
  for (Operation* op : results) op->moveBefore(&body, body.end());
}

/// Takes in what only the scan reads and need not be stored: views, which narrow to little or nothing, and in a
/// backward model the element-wise work that makes up for values that were not saved.
void takeInOperands(ScanOp scan, int64_t parts) {
  Block& body = *scan.getBody();
  const bool isBackward = scan->getParentOfType<ModelOp>().getBackward();
  SmallVector<Operation*> pending(llvm::make_pointer_range(body)), taken;
  while (!pending.empty()) {
    for (const Value operand : pending.pop_back_val()->getOperands()) {
      Operation* op = operand.getDefiningOp();
      if (!isa_and_present<ApplyOp, ContractOp, RepeatOp>(op) || op->getBlock() == &body || !isElementWise(op) ||
          widthOf(operand) % parts != 0) {
        continue;
      }
      const bool isView = !isa<ApplyOp>(op) && op->getNumOperands() == 1;
      const bool isRepeated = isBackward && rateOf(operand) == rateOf(body.getArgument(0));
      if (!(isView || isRepeated) || operand.isUsedOutsideOfBlock(&body)) continue;
      op->moveBefore(&body, body.begin());
      taken.push_back(op);
      const auto isAsWide = [&](Value source) { return widthOf(source) >= widthOf(operand) || widthOf(source) == 1; };
      if (llvm::all_of(op->getOperands(), isAsWide)) pending.push_back(op);
    }
  }
  if (hasGroups(scan, parts)) return;
  for (Operation* op : llvm::reverse(taken)) op->moveBefore(scan);
}

/// Replaces a scan with one copy of its body for each part.
///
/// If the body could not be narrowed, each copy works on all the parts, and makes one more of them right.
class Writer {
 public:
  Writer(ScanOp scan, int64_t parts) : scan_(scan), parts_(parts), algebra_(withName(scan.getLoc(), ""), scan) {}

  void write() {
    Block& body = *scan_.getBody();
    YieldOp yield = scan_.getYield();
    SmallVector<Value> states;
    for (auto [old, initial] : llvm::zip(body.getArguments(), scan_.getInitials())) {
      const Value start = scan_.getGroups() ? initial : shift(algebra_.filled(0, widthOf(old)), initial);
      states.push_back(atRate(start, rateOf(old)));
    }
    SmallVector<SmallVector<Value>> outputs(yield.getOutputs().size(), SmallVector<Value>(parts_));
    for (int64_t count = 0; count < parts_; ++count) {
      const int64_t part = scan_.getDirection() == Direction::Forward ? count : parts_ - 1 - count;
      const IRMapping copies = copyBody(states, part);
      for (auto [value, all] : llvm::zip(yield.getOutputs(), outputs))
        all[scan_.getGroups() ? part : 0] = copies.lookupOrDefault(value);
      for (auto [state, next, initial] : llvm::zip(states, yield.getStates(), scan_.getInitials())) {
        Value value = copies.lookupOrDefault(next);
        if (value.getType() != state.getType()) value = withTypeOf(state, value);
        state = scan_.getGroups() ? value : shift(value, initial);
      }
    }
    for (auto [result, all] : llvm::zip(scan_.getOutputs(), outputs))
      result.replaceAllUsesWith(scan_.getGroups() ? algebra_.concat(all) : all.front());
    scan_.erase();
  }

 private:
  Value withTypeOf(Value other, Value value) {
    return algebra_.apply(Function::Where, {algebra_.number(1), value, other});
  }

  Value atRate(Value constant, Rate rate) {
    if (rate == Rate::Constant) return constant;
    if (rate == Rate::Step) return withTypeOf(AtOp::create(algebra_, nullptr), constant);
    return withTypeOf(PickOp::create(algebra_, End::First, algebra_.number(0)), constant);
  }

  Value shift(Value next, Value initial) {
    if (parts_ == 1) return withTypeOf(next, initial);
    const int64_t part = widthOf(initial), rest = widthOf(next) - part;
    return scan_.getDirection() == Direction::Forward ? algebra_.concat({initial, algebra_.slice(next, 0, rest)})
                                                      : algebra_.concat({algebra_.slice(next, part, rest), initial});
  }

  IRMapping copyBody(ValueRange states, int64_t part) {
    IRMapping copies;
    copies.map(scan_.getBody()->getArguments(), states);
    for (Operation& op : scan_.getBody()->without_terminator()) {
      if (auto read = dyn_cast<PartOp>(op)) {
        const int64_t width = widthOf(read);
        copies.map(read.getResult(), algebra_.slice(read.getInput(), part / (parts_ / read.getParts()) * width, width));
      } else {
        algebra_.clone(op, copies)->setLoc(withName(op.getLoc(), ""));
      }
    }
    return copies;
  }

  ScanOp scan_;
  int64_t parts_;
  Algebra algebra_;
};

/// No op but rnn.part takes some of a matrix's blocks.
bool multipliesByBlocks(ScanOp scan) {
  return llvm::any_of(scan.getOps<MatmulOp>(), [](MatmulOp op) { return op.getMatrix().getType().getBlocks() > 1; });
}

/// The deepest come first, since they may lie in the others.
LogicalResult replaceRecurrences(ModelOp model, ArrayRef<StateOp> states, bool asScans) {
  std::map<int64_t, DenseSet<Operation*>, std::greater<>> byDepth;
  for (StateOp state : states) byDepth[depthOf(state)].insert(state);
  int64_t written = 0;
  if (!states.empty()) putInOrder(model);
  for (const auto& [depth, chosen] : byDepth) {
    const Dependences dependences(model, depth);
    const auto recurrences = llvm::filter_to_vector(
        dependences.components(), [&](const auto& component) { return chosen.contains(stateOf(component, depth)); });
    for (const Dependences::Component& recurrence : recurrences) {
      const int64_t parts = stateOf(recurrence, depth).getAlong();
      ScanOp scan = buildScan(recurrence);
      scan.setAlong(true);
      const bool narrows = parts > 1 && (asScans || !multipliesByBlocks(scan)) && hasGroups(scan, parts);
      if (narrows) {
        takeInOperands(scan, parts);
        narrowToGroups(scan, parts);
        if (asScans) continue;
      }
      written += parts * std::ssize(scan.getBody()->getOperations());
      if (written > kMostWrittenOps) {
        return emitError(scan.getLoc()) << "the state '" << nameOf(scan.getLoc()) << "' cannot have a loop of its own, "
                                        << "as inside another recurrence, and its " << parts
                                        << " parts pass the limit of " << kMostWrittenOps << " operations";
      }
      Writer(scan, parts).write();
    }
    putInOrder(model);
    eraseDeadOps(model);
  }
  return success();
}

}  // namespace

LogicalResult writeOutNestedAlongs(ModelOp model) {
  if (llvm::none_of(model.getOps<StateOp>(), [](StateOp state) { return state.getAlong(); })) return success();
  SmallVector<StateOp> nested;
  const Dependences dependences(model);
  DenseMap<size_t, int64_t> leastDepths;
  for (StateOp state : model.getOps<StateOp>()) {
    int64_t& least = leastDepths.try_emplace(dependences.componentOf(state), INT64_MAX).first->second;
    least = std::min(least, depthOf(state));
  }
  for (StateOp state : model.getOps<StateOp>()) {
    if (depthOf(state) > leastDepths.at(dependences.componentOf(state))) nested.push_back(state);
  }
  return replaceRecurrences(model, nested, false);
}

LogicalResult formAlongScans(ModelOp model) {
  return replaceRecurrences(
      model, llvm::filter_to_vector(model.getOps<StateOp>(), [](StateOp state) { return state.getAlong() > 0; }), true);
}

}  // namespace rnnc::rnn
