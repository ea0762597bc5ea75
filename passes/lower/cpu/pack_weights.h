// Packs a product's weights on the CPU.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// `params` has the memory of each of the product's pieces.
void emitCpuPack(Emitter& emit, kernel::ProductOp product, kernel::TargetAttr target,
                 llvm::ArrayRef<mlir::Value> params, Int address);
inline void emitCpuPack(Emitter& emit, kernel::ProductOp product, kernel::TargetAttr target,
                        llvm::ArrayRef<mlir::Value> params, mlir::Value packed) {
  emitCpuPack(emit, product, target, params, emit.wrap(packed.getDefiningOp<kernel::ViewOp>().getAddress()));
}

}  // namespace rnnc::lower
