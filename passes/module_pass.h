// Makes a pass of a function on modules.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc {

class ModulePass : public mlir::PassWrapper<ModulePass, mlir::OperationPass<mlir::ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ModulePass)
  using Body = std::function<mlir::LogicalResult(mlir::ModuleOp, kernel::TargetAttr)>;

  ModulePass(llvm::StringRef argument, llvm::StringRef description, Body body)
      : argument_(argument), description_(description), body_(std::move(body)) {}

  llvm::StringRef getName() const override { return argument_; }
  llvm::StringRef getArgument() const override { return argument_; }
  llvm::StringRef getDescription() const override { return description_; }

  void getDependentDialects(mlir::DialectRegistry& registry) const override {
    registry.insert<kernel::KernelDialect, mlir::func::FuncDialect, mlir::math::MathDialect,
                    mlir::memref::MemRefDialect, mlir::scf::SCFDialect, mlir::vector::VectorDialect>();
  }

  void runOnOperation() override {
    const kernel::TargetAttr target = kernel::targetOf(getOperation());
    if (!target || mlir::failed(body_(getOperation(), target))) signalPassFailure();
  }

 private:
  llvm::StringRef argument_;
  llvm::StringRef description_;
  Body body_;
};

}  // namespace rnnc
