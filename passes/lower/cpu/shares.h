// How a team divides equal pieces of work.
#pragma once

#include "passes/lower/cpu/job.h"

namespace rnnc::lower {

/// Each member takes consecutive pieces of `lines` lines of `length`. Calls `body` for each line that it has a part of.
void forEachShare(Emitter& emit, const CpuTeam& team, Int lines, Int length,
                  llvm::function_ref<void(Int line, Int begin, Int end)> body);

/// Each member takes consecutive pieces of `count`, backwards if `sweep` is 1.
void forEachOwnPiece(Emitter& emit, const CpuTeam& team, Int count, Int sweep, Emitter::Body body);

/// The multiply-adds of a piece that pay for claiming it, and for finding its weights in another core's cache.
constexpr int64_t kWorkPerClaim = 60'000;

/// As forEachOwnPiece(), but if `helps` is true a member then takes what its neighbour has not begun, from the other
/// end. So a slow core holds the team up less. There can be only one such loop between two barriers.
void forEachClaimedPiece(Emitter& emit, const CpuTeam& team, Int count, Int sweep, mlir::Value helps,
                         Emitter::Body body);

}  // namespace rnnc::lower
