#include "passes/autodiff/activity.h"

#include "ir/rnn/functions.h"

using namespace mlir;

namespace rnnc::autodiff {
namespace {

using namespace rnn;
using Edges = DenseMap<Value, SmallVector<Value, 2>>;

/// The values to which the gradient of an op's result flows.
SmallVector<Value, 2> sourcesOf(Operation* op) {
  if (auto next = dyn_cast<NextOp>(op)) op = next.getState().getDefiningOp();
  if (auto state = dyn_cast<StateOp>(op)) return {state.getInitial(), state.getNext().getValue()};
  auto apply = dyn_cast<ApplyOp>(op);
  SmallVector<Value, 2> sources;
  for (OpOperand& operand : op->getOpOperands()) {
    if (!apply || passesGradient(apply.getFunction(), operand.getOperandNumber())) sources.push_back(operand.get());
  }
  return sources;
}

DenseSet<Value> reachable(SmallVector<Value> pending, const Edges& edges) {
  DenseSet<Value> reached;
  while (!pending.empty()) {
    const Value value = pending.pop_back_val();
    if (reached.insert(value).second) llvm::append_range(pending, edges.lookup(value));
  }
  return reached;
}

bool compares(Function function) {
  using enum Function;
  return llvm::is_contained({Less, LessEqual, Greater, GreaterEqual, Equal, NotEqual}, function);
}

}  // namespace

bool passesGradient(Function function, unsigned operand) {
  if (function == Function::Surrogate || function == Function::Where) return operand > 0;
  return definitionOf(function).gradient != nullptr;
}

bool isDecisive(OpOperand& operand) {
  if (isa<LookupOp, GatherOp, AddEntryOp>(operand.getOwner()))
    return operand.getOperandNumber() + 1 == operand.getOwner()->getNumOperands();
  auto apply = dyn_cast<ApplyOp>(operand.getOwner());
  if (!apply) return false;
  return compares(apply.getFunction()) || (apply.getFunction() == Function::Where && operand.getOperandNumber() == 0);
}

Activity::Activity(ModelOp model, ArrayRef<std::string> frozen, ArrayRef<std::string> unused) {
  Edges toSources, toUsers;
  SmallVector<Value> wanted, seeded;
  for (Operation& op : *model.getBody()) {
    if (isa<OutputOp, FinalOp>(op)) {
      if (!llvm::is_contained(unused, tensorName(&op))) seeded.push_back(op.getOperand(0));
      continue;
    }
    const Value result = op.getResult(0);
    const bool isTensor = isa<InputOp, ParamOp, InitialOp>(op) && !holdsTokens(&op);
    if (isTensor && !llvm::is_contained(frozen, tensorName(&op))) wanted.push_back(result);
    toSources[result] = sourcesOf(&op);
    for (const Value source : toSources[result]) toUsers[source].push_back(result);
  }
  useful_ = reachable(seeded, toSources);
  // One tensor brings the gradient by a final state and returns that by the initial one, even if that is frozen.
  llvm::StringMap<Value> initials;
  for (InitialOp initial : model.getOps<InitialOp>()) initials[initial.getTensor()] = initial;
  for (FinalOp final : model.getOps<FinalOp>()) {
    const Value initial = initials.at(final.getTensor());
    if (isUseful(final.getValue()) || isUseful(initial)) toUsers[final.getValue()].push_back(initial);
  }
  varied_ = reachable(wanted, toUsers);
}

}  // namespace rnnc::autodiff
