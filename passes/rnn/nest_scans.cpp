// The nest-scans pass.
#include "ir/rnn/contraction.h"
#include "mlir/Transforms/RegionUtils.h"
#include "passes/passes.h"
#include "passes/rnn/along.h"

namespace rnnc {
#define GEN_PASS_DEF_NESTSCANSPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::rnn {
namespace {

/// A loop's code is the same at every turn, so it finds its part of a value by a number that it carries.
void gatherParts(ScanOp scan) {
  const Value number = scan.getBody()->getArguments().back();
  const auto ownPart = [&](Algebra& algebra, Value whole, int64_t parts) -> Value {
    Value index = number;
    if (parts < scan.getGroups()) {
      const Value share = algebra.number(static_cast<double>(scan.getGroups()) / static_cast<double>(parts));
      index = algebra.apply(Function::Floor, algebra.apply(Function::Div, {number, share}));
    }
    return GatherOp::create(algebra, whole, index, widthOf(whole) / parts);
  };
  for (PartOp part : llvm::to_vector(scan.getOps<PartOp>())) {
    const int64_t parts = part.getParts();
    Algebra algebra(part.getLoc(), part);
    if (isa<VecType>(part.getType())) part.replaceAllUsesWith(ownPart(algebra, part.getInput(), parts));
    // Packed weights cannot be found so. Every block multiplies the vector, and one product is kept.
    for (Operation* product : llvm::to_vector(part->getUsers())) {
      algebra.setInsertionPoint(product);
      const int64_t width = widthOf(product->getOperand(1));
      const Value copies = contract(algebra, {{parts, width}, 2, {Access{{width, {{1, 1}}}}}}, product->getOperand(1));
      product->getResult(0).replaceAllUsesWith(
          ownPart(algebra, MatmulOp::create(algebra, part.getInput(), copies), parts));
      product->erase();
    }
    part.erase();
  }
  // That number has the loop's rate, and so now has all that is made from a part of a slower value.
  for (InferTypeOpInterface op : scan.getOps<InferTypeOpInterface>()) {
    SmallVector<Type> types;
    if (failed(op.inferReturnTypes(op.getContext(), std::nullopt, op->getOperands(), op->getRawDictionaryAttrs(),
                                   op->getPropertiesStorage(), op->getRegions(), types))) {
      continue;
    }
    for (auto [result, type] : llvm::zip(op->getResults(), types)) result.setType(type);
  }
}

/// Gives the body a value of its own for each that it takes from outside, and for each old state that it yields.
void isolate(ScanOp scan) {
  SetVector<Value> taken;
  getUsedValuesDefinedAbove(scan.getRegion(), taken);
  Algebra algebra(withName(scan.getLoc(), ""), scan.getBody(), scan.getBody()->begin());
  const std::function<Value(Value)> inside = [&](Value value) -> Value {
    if (auto repeat = value.getDefiningOp<RepeatOp>()) return algebra.repeat(inside(repeat.getInput()), widthOf(value));
    if (auto number = value.getDefiningOp<ConstantOp>()) return algebra.clone(*number)->getResult(0);
    return PartOp::create(algebra, value, 1);
  };
  for (const Value value : taken) {
    if (!isa<VecType>(value.getType())) continue;
    const auto uses = llvm::filter_to_vector(llvm::make_pointer_range(value.getUses()),
                                             [&](OpOperand* use) { return scan->isProperAncestor(use->getOwner()); });
    const Value own = inside(value);
    for (OpOperand* use : uses) use->set(own);
  }
  algebra.setInsertionPoint(scan.getYield());
  for (OpOperand& use : scan.getYield()->getOpOperands()) {
    if (isa<BlockArgument>(use.get())) use.set(algebra.apply(Function::StopGrad, use.get()));
  }
}

void nestScansIn(ScanOp outer) {
  if (outer.getOps<StateOp>().empty()) return;
  formAlongScans(*outer.getBody());
  for (ScanOp scan : llvm::to_vector(outer.getOps<ScanOp>())) {
    scan = withPartNumber(scan);
    gatherParts(scan);
    isolate(scan);
    nestScansIn(scan);
  }
}

struct NestScansPass : impl::NestScansPassBase<NestScansPass> {
  void runOnOperation() override {
    for (ModelOp model : getOperation().getOps<ModelOp>()) llvm::for_each(model.getOps<ScanOp>(), nestScansIn);
  }
};

}  // namespace
}  // namespace rnnc::rnn
