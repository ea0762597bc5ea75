// Lowers the kernel dialect's AMX ops: to the instructions, or on a machine without them to calls of their model.
#pragma once

#include "ir/mlir.h"

namespace llvm {
class TargetMachine;
}

namespace rnnc::cpu {

/// Leaves ops of the LLVM dialect in their place.
void lowerAmx(mlir::ModuleOp module, const llvm::TargetMachine& machine);

/// Asks the system to let this process use the tiles. The answer holds for all its threads, and for its forks.
bool permitsAmx();

}  // namespace rnnc::cpu
