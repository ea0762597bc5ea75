// Lowers kernel.dot to the best instructions that a CPU has. Where it has none, plain arithmetic gives the same sums.
#pragma once

#include "ir/mlir.h"

namespace llvm {
class TargetMachine;
}

namespace mlir {
class LLVMTypeConverter;
}

namespace rnnc::cpu {

void populateDotPatterns(const mlir::LLVMTypeConverter& types, mlir::RewritePatternSet& patterns,
                         const llvm::TargetMachine& machine);

}  // namespace rnnc::cpu
