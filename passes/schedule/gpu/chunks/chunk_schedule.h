// The schedule `chunk`: one block takes a group of one sequence through its chunks, with all their values on the chip.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::schedule {

/// Whether a job is a scan over chunks that multiplies the values of its steps, and has no weights.
bool suitsChunkSchedule(kernel::JobOp job);

/// Gives it that schedule, and new stages and tasks.
void scheduleChunks(kernel::JobOp scan, kernel::TargetAttr target);

}  // namespace rnnc::schedule
