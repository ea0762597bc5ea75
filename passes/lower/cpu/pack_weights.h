// Packs weights on the CPU.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// `params` has the memory of each of the pack's pieces.
void emitCpuPack(Emitter& emit, kernel::PackOp pack, kernel::TargetAttr target, llvm::ArrayRef<mlir::Value> params,
                 Int address);

}  // namespace rnnc::lower
