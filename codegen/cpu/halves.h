// Lowers kernel.nearest_half: to a CPU's two conversions, or to arithmetic that gives the same numbers.
#pragma once

#include "ir/mlir.h"

namespace llvm {
class TargetMachine;
}

namespace rnnc::cpu {

void lowerHalves(mlir::ModuleOp module, const llvm::TargetMachine& machine);

}  // namespace rnnc::cpu
