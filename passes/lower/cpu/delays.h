// A CPU's delays.
#pragma once

#include "passes/lower/cpu/job_view.h"

namespace rnnc::lower {

mlir::Value emitCpuDelayed(JobView& view, kernel::DelayedOp op, const Span& span);

/// Brings all of a job's lines to the end of the chunk.
void emitCpuShifts(JobView& view);

}  // namespace rnnc::lower
