// Translates lower-cpu's functions to LLVM IR.
#pragma once

#include "ir/mlir.h"

namespace llvm {
class LLVMContext;
class Module;
class TargetMachine;
}  // namespace llvm

namespace rnnc::cpu {

/// The one function outside that generated code calls: it lets another thread have the core.
constexpr llvm::StringLiteral kYieldSymbol = "sched_yield";

/// Consumes the contents of `module`. Returns null after reporting an error.
std::unique_ptr<llvm::Module> translateToLlvm(mlir::ModuleOp module, llvm::LLVMContext& context,
                                              const llvm::TargetMachine& machine);

}  // namespace rnnc::cpu
