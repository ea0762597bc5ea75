// How a team divides a grid of equal pieces of work.
#pragma once

#include "passes/lower/cpu/job.h"

namespace rnnc::lower {

/// Each member takes consecutive pieces of `lines` lines of `length`. Calls `body` for each line that it has a part of.
inline void forEachShare(Emitter& emit, const CpuTeam& team, Int lines, Int length,
                         llvm::function_ref<void(Int line, Int begin, Int end)> body) {
  if (team.size.is(1)) {
    emit.loop("line", 0, lines, 1, [&](Int line) { body(line, 0, length); });
    return;
  }
  const Int pieces = lines * length;
  const Int begin = team.member * pieces / team.size, end = (team.member + 1) * pieces / team.size;
  emit.loop("line", begin / length, (end + length - 1) / length, 1,
            [&](Int line) { body(line, max(begin - line * length, 0), min(end - line * length, length)); });
}

}  // namespace rnnc::lower
