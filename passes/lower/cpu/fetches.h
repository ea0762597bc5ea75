// The prefetches of arrays that a CPU's products hide under their arithmetic.
#pragma once

#include "passes/lower/cpu/job_view.h"

namespace rnnc::lower {

/// The lines that the tasks will read and write for a span. A tile touches a few lines of each row of an array, which
/// is no pattern that the hardware foresees.
void fetchArrays(JobView& view, kernel::TasksOp tasks, const Span& span);

/// Tasks without a product have no arithmetic to hide a wait for memory, and a product's first strip has too little. So
/// each tile of the job's widest product fetches a part of the rows that they will touch next, in the caller's tensors.
void fetchNextRows(JobView& view, kernel::TasksOp tasks, Span span, Int tile);

}  // namespace rnnc::lower
