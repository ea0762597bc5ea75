// One member's tiles of some tasks, for the rows in hand.
#pragma once

#include "passes/lower/cpu/job_view.h"

namespace rnnc::lower {

void emitCpuTasks(JobView& view, kernel::TasksOp tasks);

}  // namespace rnnc::lower
