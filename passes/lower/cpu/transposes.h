// Tasks that only transpose go a square at a time, so that every load and store takes a whole vector.
#pragma once

#include "passes/lower/cpu/job_view.h"

namespace rnnc::lower {

/// Writes one member's share of the tasks for the rows in hand, and gives true, if that is all they do.
bool emitCpuTransposes(JobView& view, kernel::TasksOp tasks);

}  // namespace rnnc::lower
