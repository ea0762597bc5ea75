// The autodiff pass: joins the adjoints to the saved values, and cuts the backward model out.
#include "llvm/ADT/StringSet.h"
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

/// In the order that they stand.
SmallVector<Value> valuesToSave(ModelOp forward, const AutodiffPassOptions& options) {
  if (options.replay) return llvm::map_to_vector(forward.getOps<InitialOp>(), [](InitialOp op) -> Value { return op; });
  const Joint joint(forward, options.frozen, {});
  const DenseSet<Value> chosen = chooseSavedValues(joint.demands);
  SmallVector<Value> values;
  for (Operation& op : *forward.getBody()) {
    if (op.getNumResults() == 1 && chosen.contains(joint.copies.lookup(op.getResult(0)))) {
      values.push_back(op.getResult(0));
    }
  }
  return values;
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
  const SmallVector<Value> saved = valuesToSave(forward, options);
  Joint joint(forward, options.frozen, options.unused);
  const DenseSet<Operation*> kept(llvm::from_range,
                                  llvm::filter_to_vector(tensorsOf(*joint.model), llvm::IsaPred<InputOp, ParamOp>));

  auto outputs = OpBuilder::atBlockEnd(forward.getBody()), inputs = OpBuilder::atBlockBegin(joint.model->getBody());
  llvm::StringSet<> names;
  for (const Value value : saved) {
    std::string name = (kSavedPrefix + originOf(value)).str();
    if (names.contains(name)) name += fmt::format(":{}", names.size());
    names.insert(name);
    OutputOp::create(outputs, value.getLoc(), name, value);
    const Value input = InputOp::create(inputs, value.getLoc(), value.getType(), name);
    joint.copies.lookup(value).replaceUsesWithIf(input, std::not_fn(namesState));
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
    const bool known =
        !model.getBackward() && isa<InputOp, ParamOp, InitialOp, FinalOp, OutputOp, ConstantOp, ApplyOp, MatmulOp,
                                    LookupOp, SliceOp, ConcatOp, RepeatOp, ReduceOp, PickOp, ContractOp, ElementsOp,
                                    NumberOp, IotaOp, TransposeOp, StateOp, NextOp, DelayOp, BacklogOp>(op);
    if (!known) return op.emitOpError("is not as the front end writes it: run autodiff first, and once");
  }
  return success();
}

struct AutodiffPass : impl::AutodiffPassBase<AutodiffPass> {
  using Base::Base;

  void runOnOperation() override {
    const AutodiffPassOptions options{llvm::to_vector(frozen), llvm::to_vector(unused), replay};
    for (ModelOp model : llvm::to_vector(getOperation().getOps<ModelOp>())) {
      if (failed(checkFrontEndForm(model))) return signalPassFailure();
      differentiate(model, options);
    }
  }
};

}  // namespace
}  // namespace rnnc::autodiff
