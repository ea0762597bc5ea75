// The reference device: a program that runs on the interpreter.
#pragma once

#include "ir/interp/interpreter.h"
#include "runtime/core/executable.h"
#include "support/interrupts.h"

namespace rnnc {

class ReferenceExecutable final : public Executable {
 public:
  /// `module` holds one rnn.model and belongs to `context`.
  ReferenceExecutable(Signature signature, Precision precision, std::shared_ptr<mlir::MLIRContext> context,
                      mlir::OwningOpRef<mlir::ModuleOp> module)
      : Executable(std::move(signature), precision, Device::Reference, hostPlatform()),
        context_(std::move(context)),
        module_(std::move(module)) {}

  int64_t packedBytes(size_t) const override { return 0; }
  void pack(size_t, void* const*, void*, Stream) const override {}
  Needs needs(int64_t, int64_t, int) const override { return {}; }
  void run(const Call& call, const void*, void*) const override {
    interp::run(*module_.get().getOps<rnn::ModelOp>().begin(), precision(), call.tensors, call.lengths, call.steps,
                call.batch, Interruptible::checkIfDue);
  }

 private:
  // The module is destroyed before its context.
  std::shared_ptr<mlir::MLIRContext> context_;
  mlir::OwningOpRef<mlir::ModuleOp> module_;
};

}  // namespace rnnc
