#pragma once

#include "passes/lower/cpu/job_view.h"

namespace rnnc::lower {

/// The span's elements of a contraction, or one float if it is uniform.
mlir::Value emitCpuContraction(JobView& view, kernel::ContractOp op, const Span& span);

}  // namespace rnnc::lower
