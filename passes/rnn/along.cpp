// A recurrence first becomes a scan of its own ops, which have all the parts, and is then narrowed to one.
#include "passes/rnn/along.h"

#include "ir/rnn/algebra.h"
#include "ir/rnn/dependences.h"
#include "passes/rnn/groups.h"
#include "passes/rnn/scans.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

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

/// Moves the body to a new scan, with the initial values and the results that it now needs.
ScanOp remake(ScanOp scan, ValueRange initials) {
  Block& body = *scan.getBody();
  SmallVector<Type> types;
  for (const Value old : body.getArguments())
    types.push_back(VecType::get(scan.getContext(), widthOf(old) * scan.getGroups(), Rate::Sequence));
  for (const Value output : scan.getYield().getOutputs())
    types.push_back(VecType::get(scan.getContext(), widthOf(output) * scan.getGroups(), rateOf(body.getArgument(0))));
  OpBuilder builder(scan);
  auto remade = ScanOp::create(builder, scan.getLoc(), types, scan.getDirection(), initials, scan.getGroups(), true);
  remade.getRegion().takeBody(scan.getRegion());
  for (auto [old, output] : llvm::zip(scan.getOutputs(), remade.getOutputs())) old.replaceAllUsesWith(output);
  scan.erase();
  return remade;
}

/// For a body that cannot be narrowed. Each turn works on all the parts, and makes one more of the states' right. The
/// outputs then come from a copy of the body behind the loop.
void loopOverWholes(ScanOp scan, int64_t parts) {
  Block& body = *scan.getBody();
  YieldOp yield = scan.getYield();
  const SmallVector<Value> olds(body.getArguments());
  Algebra before(withName(scan.getLoc(), ""), scan), inside(before.getLoc(), yield);
  IRMapping copies;
  SmallVector<Operation*> standIns;
  for (const Value old : olds) {
    standIns.push_back(UnrealizedConversionCastOp::create(before, old.getType(), ValueRange()));
    copies.map(old, standIns.back()->getResult(0));
  }
  for (Operation& op : body.without_terminator()) before.clone(op, copies);
  for (auto [value, result] : llvm::zip(yield.getOutputs(), scan.getOutputs()))
    result.replaceAllUsesWith(copies.lookup(value));

  SmallVector<Value> initials;
  for (auto [old, next, initial] : llvm::zip(olds, yield.getStatesMutable(), scan.getInitials())) {
    const int64_t part = widthOf(initial), rest = widthOf(old) - part;
    initials.push_back(before.repeat(before.slice(initial, 0, 1), widthOf(old)));
    const Value all = widthOf(next.get()) == 1 ? inside.repeat(next.get(), widthOf(old)) : next.get();
    next.set(scan.getDirection() == Direction::Forward ? inside.concat({initial, inside.slice(all, 0, rest)})
                                                       : inside.concat({inside.slice(all, part, rest), initial}));
  }
  yield.getOutputsMutable().clear();
  scan.setGroups(parts);
  scan = withPartNumber(remake(scan, initials));
  for (const Value old : olds)
    yield.getOutputsMutable().append({GatherOp::create(inside, old, body.getArguments().back(), widthOf(old) / parts)});
  scan = remake(scan, llvm::to_vector(scan.getInitials()));
  for (auto [standIn, whole] : llvm::zip(standIns, scan.getOutputs().drop_front())) {
    standIn->replaceAllUsesWith(ValueRange(whole));
    standIn->erase();
  }
}

/// The least deep of a component's states, or null.
StateOp outermostOf(const Dependences::Component& component) {
  StateOp outermost;
  for (Operation* op : component) {
    auto state = dyn_cast<StateOp>(op);
    if (state && (!outermost || depthOf(state) < depthOf(outermost))) outermost = state;
  }
  return outermost;
}

/// Gives whether there was any.
bool formOutermost(Block& block) {
  const Dependences dependences(block);
  SmallVector<std::pair<StateOp, ArrayRef<Operation*>>> recurrences;
  for (const Dependences::Component& component : dependences.components()) {
    if (StateOp state = outermostOf(component); state && state.getAlong()) recurrences.emplace_back(state, component);
  }
  for (auto [state, ops] : recurrences) {
    const int64_t parts = state.getAlong();
    ScanOp scan = buildScan(ops, depthOf(state));
    scan.setAlong(true);
    if (hasGroups(scan, parts)) {
      takeInOperands(scan, parts);
      narrowToGroups(scan, parts);
    } else {
      loopOverWholes(scan, parts);
    }
  }
  return !recurrences.empty();
}

}  // namespace

ScanOp withPartNumber(ScanOp scan) {
  Block& body = *scan.getBody();
  YieldOp yield = scan.getYield();
  const bool isForward = scan.getDirection() == Direction::Forward;
  Algebra before(withName(scan.getLoc(), ""), scan), inside(before.getLoc(), yield);
  const Value number = body.addArgument(VecType::get(scan.getContext(), 1, rateOf(body.getArgument(0))),
                                        withName(scan.getLoc(), "turn"));
  yield.getStatesMutable().append(inside.apply(Function::Add, {number, inside.number(isForward ? 1 : -1)}));
  yield.getOutputsMutable().append(number);
  SmallVector<Value> initials(scan.getInitials());
  initials.push_back(before.number(isForward ? 0 : static_cast<double>(scan.getGroups() - 1)));
  return remake(scan, initials);
}

void formAlongScans(Block& block) {
  if (llvm::none_of(block.getOps<StateOp>(), [](StateOp state) { return state.getAlong(); })) return;
  do {
    putInOrder(block);
    eraseDeadOps(block);
  } while (formOutermost(block));
}

}  // namespace rnnc::rnn
