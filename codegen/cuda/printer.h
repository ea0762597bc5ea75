// Prints lowered kernels as CUDA. It decides nothing: every op becomes one statement or expression.
#pragma once

#include "ir/mlir.h"

namespace rnnc::cuda {

/// Source that includes no header. Reports an error for an op that it cannot print.
mlir::FailureOr<std::string> printKernels(mlir::ModuleOp module);

}  // namespace rnnc::cuda
