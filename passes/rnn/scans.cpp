#include "passes/rnn/scans.h"

#include "ir/rnn/dependences.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

Type perStepType(Value value) { return VecType::get(value.getContext(), widthOf(value), Rate::Step); }

/// Only a scan can give a slower value the rate `step`, so one with no state and no work remains to do that.
Value repeatEachStep(OpBuilder& builder, Location location, Value value) {
  auto scan = ScanOp::create(builder, location, perStepType(value), Direction::Forward, ValueRange());
  const OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(&scan.getRegion());
  YieldOp::create(builder, location, ValueRange(), ValueRange(value));
  return scan.getResult(0);
}

void dissolve(ScanOp scan) {
  OpBuilder builder(scan);
  Block& body = *scan.getBody();
  YieldOp yield = scan.getYield();
  SmallVector<Value> states;
  for (auto [old, initial] : llvm::zip(body.getArguments(), scan.getInitials())) {
    states.push_back(
        StateOp::create(builder, old.getLoc(), scan.getDirection(), initial, 0, 1, Rate::Step, periodOf(old)));
    old.replaceAllUsesWith(states.back());
  }
  scan->getBlock()->getOperations().splice(scan->getIterator(), body.getOperations(), body.begin(),
                                           yield->getIterator());
  for (auto [state, next, final] : llvm::zip(states, yield.getStates(), scan.getFinals())) {
    final.replaceAllUsesWith(NextOp::create(builder, state.getLoc(), state, next));
  }
  for (auto [value, output] : llvm::zip(yield.getOutputs(), scan.getOutputs())) {
    if (output.use_empty()) continue;
    output.replaceAllUsesWith(rateOf(value) == Rate::Step ? value : repeatEachStep(builder, scan.getLoc(), value));
  }
  scan.erase();
}

/// A scan may need a param that stands below it. Moving that up past an output would renumber the tensors.
LogicalResult verifyOutputsComeLast(ModelOp model) {
  bool afterOutput = false;
  for (Operation* tensor : tensorsOf(model)) {
    if (afterOutput && !isa<OutputOp>(tensor)) return tensor->emitOpError("must come before every rnn.output");
    afterOutput = isa<OutputOp>(tensor);
  }
  return success();
}

Location namedLocation(StateOp state) { return withName(state.getLoc(), nameOf(state)); }

/// Fills a scan's body with `ops`, but for `nexts`, which the yield replaces. Returns the next states.
SmallVector<Value> fillBody(Block& body, ArrayRef<Operation*> ops, ArrayRef<NextOp> nexts) {
  const DenseSet<Operation*> replaced(nexts.begin(), nexts.end());
  for (Operation* op : ops) {
    if (auto state = dyn_cast<StateOp>(op); state && replaced.contains(state.getNext())) {
      state.replaceAllUsesWith(body.addArgument(state.getType(), namedLocation(state)));
    } else if (!replaced.contains(op)) {
      op->moveBefore(&body, body.end());
    }
  }
  return llvm::map_to_vector(nexts, [](NextOp next) -> Value { return next.getValue(); });
}

/// The order of ops that are ready together. Within one wave, none depends on a later kind.
enum class Kind { Constant, Sequence, Step, Pick, Scan };

Kind kindOf(Operation* op) {
  if (isa<ScanOp>(op)) return Kind::Scan;
  if (isa<PickOp, BacklogOp>(op)) return Kind::Pick;
  const Rate rate = op->getNumResults() == 0 ? Rate::Step : rateOf(op->getResult(0));
  return rate == Rate::Constant ? Kind::Constant : rate == Rate::Sequence ? Kind::Sequence : Kind::Step;
}

/// Orders the work in waves: what can be done now, then the scans that this makes ready. So batched ops that could
/// share a kernel are neighbours, and so are scans that could run side by side.
void sortBody(ModelOp model) {
  Block& body = *model.getBody();
  const Dependences dependences(model);
  std::vector<size_t> waves(dependences.components().size());
  std::vector<std::tuple<size_t, Kind, size_t>> work;
  for (auto [index, component] : llvm::enumerate(dependences.components())) {
    Operation* op = component.front();
    if (isa<InputOp, ParamOp, InitialOp, GradientOp, OutputOp, FinalOp>(op)) continue;
    const Kind kind = kindOf(op);
    work.emplace_back(waves[index], kind, index);
    const size_t next = waves[index] + (kind >= Kind::Pick ? 1 : 0);
    dependences.forEachUse(index, [&](Operation*, size_t user) { waves[user] = std::max(waves[user], next); });
  }
  llvm::sort(work);

  SmallVector<Operation*> results;
  for (Operation& op : body) {
    if (isa<OutputOp, FinalOp>(op)) results.push_back(&op);
  }
  for (auto [wave, kind, index] : work) dependences.components()[index].front()->moveBefore(&body, body.end());
  for (Operation* op : results) op->moveBefore(&body, body.end());
}

}  // namespace

void eraseDeadOps(Block& block) {
  for (Operation& op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (isOpTriviallyDead(&op)) op.erase();
  }
}

void putInOrder(Block& block) {
  const auto results =
      llvm::filter_to_vector(llvm::make_pointer_range(block), llvm::IsaPred<OutputOp, FinalOp, YieldOp>);
  const Dependences dependences(block, INT64_MAX);
  for (const Dependences::Component& component : dependences.components()) {
    if (!isa<InputOp, ParamOp, InitialOp, GradientOp>(component.front()))
      component.front()->moveBefore(&block, block.end());
  }
  for (Operation* op : results) op->moveBefore(&block, block.end());
}

LogicalResult prepareEquations(ModelOp model) {
  if (failed(verifyOutputsComeLast(model))) return failure();
  for (ScanOp scan : llvm::to_vector(model.getOps<ScanOp>())) {
    if (!scan.getAlong()) dissolve(scan);
  }
  eraseDeadOps(model);
  return Dependences(model).verifyRecurrences();
}

ScanOp buildScan(ArrayRef<Operation*> ops, int64_t depth) {
  SmallVector<StateOp> states;
  for (Operation* op : ops) {
    if (auto state = dyn_cast<StateOp>(op); state && depthOf(state) == depth) states.push_back(state);
  }
  const auto nexts = llvm::map_to_vector(states, [](StateOp state) { return state.getNext(); });
  const auto initials = llvm::map_to_vector(states, [](StateOp state) -> Value { return state.getInitial(); });
  const Location location = states.empty() ? ops.front()->getLoc() : namedLocation(states.front());
  const Direction direction = states.empty() ? Direction::Forward : states.front().getDirection();
  OpBuilder builder = OpBuilder::atBlockEnd(ops.front()->getBlock());

  auto body = std::make_unique<Block>();
  const SmallVector<Value> nextStates = fillBody(*body, ops, nexts);
  for (NextOp next : nexts) next->dropAllReferences();

  auto isOutside = [block = body.get()](OpOperand& use) { return use.getOwner()->getBlock() != block; };
  SmallVector<Value> outputs(body->getArguments());
  for (Operation& op : *body) llvm::append_range(outputs, op.getResults());
  llvm::erase_if(outputs, [&](Value value) { return llvm::none_of(value.getUses(), isOutside); });

  auto types = llvm::map_to_vector(nexts, [](NextOp next) -> Type { return next.getType(); });
  llvm::append_range(types, ValueRange(outputs).getTypes());
  auto scan = ScanOp::create(builder, location, types, direction, initials);
  scan.getRegion().push_back(body.release());
  builder.setInsertionPointToEnd(scan.getBody());
  YieldOp::create(builder, location, nextStates, outputs);

  for (auto [value, result] : llvm::zip(outputs, scan.getOutputs())) value.replaceUsesWithIf(result, isOutside);
  for (auto [state, next, final] : llvm::zip(states, nexts, scan.getFinals())) {
    next->replaceAllUsesWith(ValueRange(final));
    next->erase();
    state->erase();
  }
  return scan;
}

void buildScans(ModelOp model, const ScanPlan& plan) {
  llvm::MapVector<size_t, SmallVector<Operation*>> scans;
  for (Operation& op : *model.getBody()) {
    if (auto planned = plan.find(&op); planned != plan.end()) scans[planned->second].push_back(&op);
  }
  for (const auto& [number, ops] : scans) buildScan(ops);
  sortBody(model);
}

}  // namespace rnnc::rnn
