// A weight's gradient in bf16, on a CPU that has dot products for it.
#pragma once

#include "passes/lower/cpu/job.h"

namespace rnnc::lower {

/// The memory of its own that a member needs for that, or 0 if the product is left to FMA.
int64_t narrowOuterBytes(kernel::AddOuterOp outer);

/// As emitCpuOuter, with that memory at `own`.
void emitNarrowOuter(Emitter& emit, kernel::AddOuterOp outer, const CpuTeam& team, mlir::Value gradient,
                     mlir::Value left, mlir::Value right, Int rows, Int own);

}  // namespace rnnc::lower
