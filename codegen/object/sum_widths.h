// Fits the sums of products that were tiled for AVX2 to other registers. They read the same memory in the same order,
// so one copy of the weights serves all. LLVM fits the element-wise work by itself.
#pragma once

#include "ir/mlir.h"

namespace rnnc::object {

/// For registers of half the width: a loop with too many sums runs once for each half of them.
void splitSums(mlir::ModuleOp module);

/// For registers of twice the width: sums of neighbouring weights times one factor become one.
void joinSums(mlir::ModuleOp module);

}  // namespace rnnc::object
