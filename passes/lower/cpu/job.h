// Writes one job as CPU code.
#pragma once

#include "passes/lower/frame.h"

namespace rnnc::lower {

constexpr int64_t kFloatsPerLine = 16;

/// The threads that work on the same sequences, and their scratch memory.
struct CpuTeam {
  Int member, size;
  /// The flags of the barrier.
  Int flags;
  Int sharedMemory;
  /// Member m's own memory is at ownMemory + m * ownBytes.
  Int ownMemory;
  int64_t ownBytes = 0;
  /// The team's own copies of the gradients, or 0 if it adds to the caller's.
  Int gradients = 0;
  /// Where long sums in the gradients move to: see runtime/cpu/tasks/totals.h.
  Int totals = 0;
  /// 1 if the call begins by sweeping the weights backwards, else 0.
  Int sweep = 0;

  /// Waits for the other members.
  void meet(Emitter& emit) const;
};

/// What a member's table says of each row in hand. `kPlace` is the row's place in the scratch memory.
enum RowTableColumn : int64_t { kTime, kSequence, kLength, kPlace, kRowTableColumns };

/// Does the job for the frame's sequences and chunk. Every member of the team must run this code.
void emitCpuJob(Emitter& emit, kernel::JobOp job, const ArrayMemory& arrays, const Frame& frame, const CpuTeam& team);

}  // namespace rnnc::lower
