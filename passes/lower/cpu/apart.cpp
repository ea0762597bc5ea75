#include "passes/lower/cpu/apart.h"

using namespace mlir;

namespace rnnc::lower {

void emitApart(Emitter& emit, StringRef name, function_ref<void()> body) {
  func::FuncOp function;
  {
    const OpBuilder::InsertionGuard guard(emit);
    function = emit.beginFunction(emit.getInsertionBlock()->getParentOp()->getParentOfType<ModuleOp>(), name, 0);
    function.setPrivate();
    body();
    func::ReturnOp::create(emit);
  }
  SmallVector<OpOperand*> uses;
  function.walk([&](Operation* op) {
    for (OpOperand& use : op->getOpOperands()) {
      if (!function.getBody().isAncestor(use.get().getParentRegion())) uses.push_back(&use);
    }
  });
  // Numbers and views are made again, so that only addresses and indices are passed.
  OpBuilder inside = OpBuilder::atBlockBegin(&function.front());
  IRMapping own;
  SmallVector<Value> arguments;
  const std::function<Value(Value)> ownValueOf = [&](Value value) {
    if (own.contains(value)) return own.lookup(value);
    if (Operation* op = value.getDefiningOp(); isa_and_present<arith::ConstantOp, kernel::ViewOp>(op)) {
      llvm::for_each(op->getOperands(), ownValueOf);
      inside.clone(*op, own);
    } else {
      arguments.push_back(value);
      own.map(value, function.front().addArgument(value.getType(), value.getLoc()));
    }
    return own.lookup(value);
  };
  for (OpOperand* use : uses) use->set(ownValueOf(use->get()));
  function.setType(emit.getFunctionType(ValueRange(arguments).getTypes(), {}));
  func::CallOp::create(emit, function, arguments);
}

}  // namespace rnnc::lower
