// Puts an object's code in the floating-point mode of support/abi/float_mode.h, where the CPU has modes.
#pragma once

#include "llvm/IR/IRBuilder.h"
#include "llvm/Target/TargetMachine.h"

namespace rnnc::object {

/// Writes the switch, what `work` writes, and the switch back. LLVM may move arithmetic across a switch, so the work
/// must do its own in calls.
void inFlushingMode(llvm::IRBuilder<>& builder, const llvm::TargetMachine& machine, llvm::function_ref<void()> work);

}  // namespace rnnc::object
