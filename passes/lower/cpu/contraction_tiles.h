// A large sum of two operands' products, in register tiles of some rows by one panel.
#pragma once

#include "passes/lower/cpu/job_view.h"
#include "passes/schedule/tiled_contraction.h"

namespace rnnc::lower {

/// What each member needs of its own memory.
int64_t ownBytesOf(const schedule::TiledContraction& tiled, kernel::TargetAttr target);

/// One member's share of tasks that store a tiled contraction, for the rows in hand. The tiles multiply gaps as zeros,
/// so a row with gaps and a factor that is not finite is left to `termByTerm`.
void emitCpuContractionTiles(JobView& view, kernel::TasksOp tasks, const schedule::TiledContraction& tiled,
                             Emitter::Body termByTerm);

}  // namespace rnnc::lower
