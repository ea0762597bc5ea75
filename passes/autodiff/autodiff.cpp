// The autodiff pass: joins the adjoints to the saved values, and cuts the backward model out.
#include "llvm/ADT/StringSet.h"
#include "passes/autodiff/checkpoints.h"
#include "passes/autodiff/saved_values.h"
#include "passes/passes.h"
#include "rnnc/signature.h"

namespace rnnc {
#define GEN_PASS_DEF_AUTODIFFPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::autodiff {
namespace {

using namespace rnn;

/// A copy of a model with its adjoints added.
struct Joint {
  Joint(ModelOp forward, ArrayRef<std::string> frozen, ArrayRef<std::string> unused)
      : model(cast<ModelOp>(forward->clone(copies))),
        demands(addAdjoints(*model, Activity(*model, frozen, unused), unused)) {}

  IRMapping copies;
  OwningOpRef<ModelOp> model;
  Demands demands;
};

struct Saved {
  Value value;
  bool isCheckpoint = false;
};

/// In the order that they stand.
SmallVector<Saved> valuesToSave(ModelOp forward, const AutodiffPassOptions& options) {
  if (options.replay) return llvm::map_to_vector(forward.getOps<InitialOp>(), [](InitialOp op) { return Saved{op}; });
  const Joint joint(forward, options.frozen, {});
  const Choice choice = chooseSavedValues(joint.demands, !options.noCheckpoints);
  SmallVector<Saved> values;
  for (Operation& op : *forward.getBody()) {
    if (op.getNumResults() != 1) continue;
    const Value copy = joint.copies.lookup(op.getResult(0));
    const bool isReplayed = choice.replayed.contains(copy);
    if (isReplayed || choice.saved.contains(copy)) values.push_back({op.getResult(0), isReplayed});
  }
  return values;
}

/// Keeps only the value that a state has as it enters each run of steps, and starts it again from there.
void replay(StateOp state, OutputOp output, InputOp input) {
  output.setPeriod(kPeriod);
  output.setEnd(state.getDirection() == Direction::Forward ? End::First : End::Last);
  input.setPeriod(kPeriod);
  state.getInitialMutable().assign(input);
}

/// The name of a value, or else of the nearest named one that it was made from.
StringRef originOf(Value value) {
  while (nameOf(value.getLoc()).empty() && isa<ApplyOp, SliceOp>(value.getDefiningOp())) {
    value = value.getDefiningOp()->getOperand(0);
  }
  return nameOf(value.getLoc()).empty() ? "value" : nameOf(value.getLoc());
}

/// Erases what no gradient needs. Unlike other dead ops, a recurrence keeps itself in use.
void sweep(ModelOp backward, const DenseSet<Operation*>& kept) {
  DenseSet<Operation*> live;
  for (Operation& op : *backward.getBody()) {
    if (isa<OutputOp, FinalOp, GradientOp, InitialOp>(op) || addsToGradient(&op) || kept.contains(&op)) {
      visitNeeded(&op, [&](Operation* needed) { return live.insert(needed).second; });
    }
  }
  for (Operation& op : llvm::make_early_inc_range(llvm::reverse(*backward.getBody()))) {
    if (!live.contains(&op)) op.erase();
  }
}

void differentiate(ModelOp forward, const AutodiffPassOptions& options) {
  const SmallVector<Saved> saved = valuesToSave(forward, options);
  Joint joint(forward, options.frozen, options.unused);
  const DenseSet<Operation*> kept(llvm::from_range,
                                  llvm::filter_to_vector(tensorsOf(*joint.model), llvm::IsaPred<InputOp, ParamOp>));

  auto outputs = OpBuilder::atBlockEnd(forward.getBody()), inputs = OpBuilder::atBlockBegin(joint.model->getBody());
  llvm::StringSet<> names;
  for (const auto [value, isCheckpoint] : saved) {
    std::string name = (kSavedPrefix + originOf(value)).str();
    if (names.contains(name)) name += fmt::format(":{}", names.size());
    names.insert(name);
    auto output = OutputOp::create(outputs, value.getLoc(), name, value);
    auto input = InputOp::create(inputs, value.getLoc(), value.getType(), name);
    Value copy = joint.copies.lookup(value);
    if (isCheckpoint) {
      replay(copy.getDefiningOp<StateOp>(), output, input);
    } else {
      copy.replaceUsesWithIf(input, std::not_fn(namesState));
    }
  }
  // An initial state is no tensor of the backward model. If one is still read here, that is by a dead state.
  for (InitialOp initial : forward.getOps<InitialOp>()) {
    Operation* copy = joint.copies.lookup(initial.getOperation());
    copy->replaceAllUsesWith(InputOp::create(inputs, copy->getLoc(), initial.getType(), initial.getTensor()));
    copy->erase();
  }
  sweep(*joint.model, kept);
  joint.model->setBackward(true);
  outputs.setInsertionPointAfter(forward);
  outputs.insert(joint.model.release());
}

LogicalResult checkFrontEndForm(ModelOp model) {
  for (Operation& op : *model.getBody()) {
    const bool known = !model.getBackward() &&
                       isa<InputOp, ParamOp, InitialOp, FinalOp, OutputOp, ConstantOp, ApplyOp, MatmulOp, LookupOp,
                           GatherOp, SliceOp, ConcatOp, RepeatOp, ReduceOp, PickOp, ContractOp, ElementsOp, NumberOp,
                           IotaOp, TransposeOp, StateOp, NextOp, DelayOp, BacklogOp, ChunkOp, UnchunkOp>(op);
    if (!known) return op.emitOpError("is not as the front end writes it: run autodiff first, and once");
  }
  return success();
}

struct AutodiffPass : impl::AutodiffPassBase<AutodiffPass> {
  using Base::Base;

  void runOnOperation() override {
    const AutodiffPassOptions options{llvm::to_vector(frozen), llvm::to_vector(unused), replay, noCheckpoints};
    for (ModelOp model : llvm::to_vector(getOperation().getOps<ModelOp>())) {
      if (failed(checkFrontEndForm(model))) return signalPassFailure();
      differentiate(model, options);
    }
  }
};

}  // namespace
}  // namespace rnnc::autodiff
