// Which weights a GPU reads straight from the caller's params.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace rnnc::lower {

/// Marks the packs that need no launch: those of persistent kernels, and those that would be a plain copy. A scan that
/// has an entry in `reserves` has spilled, and keeps its packs, whose loads take fewer registers.
void leaveGpuWeightsUnpacked(mlir::ModuleOp module, llvm::ArrayRef<int64_t> reserves);

}  // namespace rnnc::lower
