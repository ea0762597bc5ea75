// A tiled contraction whose columns lie in L1 as vectors want them, so that it needs no panels.
#pragma once

#include "passes/lower/cpu/job_view.h"
#include "passes/schedule/tiled_contraction.h"

namespace rnnc::lower {

bool hasDirectTiles(const schedule::TiledContraction& tiled, kernel::TargetAttr target);

/// What each member needs of its own memory.
inline int64_t directTileBytes(kernel::TargetAttr target) { return 4 * target.getRegisters() * target.getLanes(); }

/// One member's share of tasks that store such a contraction, for the rows in hand.
void emitCpuDirectTiles(JobView& view, kernel::TasksOp tasks, const schedule::TiledContraction& tiled);

}  // namespace rnnc::lower
