// Work on several vectors that are in registers together.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// A loop whose body updates `sums`. Writes none where the count is known to be 0 or 1.
llvm::SmallVector<mlir::Value> foldSums(Emitter& emit, Int begin, Int end, int64_t step,
                                        llvm::ArrayRef<mlir::Value> sums,
                                        llvm::function_ref<void(Int, llvm::MutableArrayRef<mlir::Value>)> body);

}  // namespace rnnc::lower
