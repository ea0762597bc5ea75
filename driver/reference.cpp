#include "driver/reference.h"

#include "ir/interp/interpreter.h"
#include "runtime/programs.h"
#include "support/interrupts.h"

namespace rnnc {
namespace {

// The module is destroyed before its context.
struct OwnedModule {
  std::shared_ptr<mlir::MLIRContext> context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
};

}  // namespace

Program makeReferenceProgram(std::shared_ptr<mlir::MLIRContext> context, mlir::OwningOpRef<mlir::ModuleOp> module,
                             Signature signature, Precision precision) {
  const rnn::ModelOp model = *module->getOps<rnn::ModelOp>().begin();
  auto owner = std::make_shared<OwnedModule>();
  owner->context = std::move(context);
  owner->module = std::move(module);
  return makeHostProgram(
      std::move(signature), precision,
      [owner, model, precision](void* const* tensors, const int64_t* lengths, int64_t steps, int64_t batch) {
        interp::run(model, precision, tensors, lengths, steps, batch, Interruptible::checkIfDue);
      });
}

}  // namespace rnnc
