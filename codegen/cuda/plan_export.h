// Turns the plan's IR into the form that the runtime stores and follows.
#pragma once

#include "ir/mlir.h"
#include "support/abi/plan.h"

namespace rnnc::cuda {

/// Fills in the packings and variants of `plan` from a lowered module.
mlir::LogicalResult exportPlan(mlir::ModuleOp module, bool backward, plan::Plan& plan);

}  // namespace rnnc::cuda
