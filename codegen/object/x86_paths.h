// The code of an x86-64 object that picks SSE2, AVX2 or AVX-512 when it runs.
#pragma once

#include "codegen/cpu/vectors.h"
#include "ir/mlir.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace rnnc::object {

/// All paths have AVX2's tiles, and so agree on the weights and the scratch memory.
inline cpu::Vectors vectorsOfPaths(kernel::Precision precision) {
  return {8, 16, precision == kernel::Precision::Int8 ? kernel::Products::Magnitudes : kernel::Products::Plain};
}

/// As cpu::translateToLlvm for the baseline `machine`, but a call runs the widest code that the processor has.
std::unique_ptr<llvm::Module> translateWithPaths(mlir::ModuleOp module, llvm::LLVMContext& context,
                                                 const llvm::TargetMachine& machine, bool multipliesBytes);

}  // namespace rnnc::object
