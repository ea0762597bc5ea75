// Writes out the operations for which LLVM would call libm, or a helper that not every compiler has.
#pragma once

#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace rnnc::cpu {

void expandLibraryCalls(llvm::Module& module, const llvm::TargetMachine& machine);

}  // namespace rnnc::cpu
