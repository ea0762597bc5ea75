// The element-wise work of a task, for several rows at once.
#pragma once

#include "passes/lower/cpu/job_view.h"

namespace rnnc::lower {

/// As emitCpuUnits() on each span, but op by op, so that a core has their independent chains in sight together.
void emitCpuUnitsOfRows(JobView& view, kernel::TasksOp tasks, llvm::ArrayRef<Span> spans, const Surroundings& around);

}  // namespace rnnc::lower
