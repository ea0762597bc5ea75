// The element-wise work of a task, on vectors of units.
#pragma once

#include "passes/lower/cpu/job_view.h"

namespace rnnc::lower {

/// The sums of its products must be in their memory.
void emitCpuUnits(JobView& view, kernel::TasksOp tasks, const Span& span);

}  // namespace rnnc::lower
