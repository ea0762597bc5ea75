// Packs a product's weights on the CPU.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// `params` has the memory of each of the product's pieces.
void emitCpuPack(Emitter& emit, kernel::ProductOp product, kernel::TargetAttr target,
                 llvm::ArrayRef<mlir::Value> params, Int address);

}  // namespace rnnc::lower
