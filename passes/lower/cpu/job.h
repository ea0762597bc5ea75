// Writes one job as CPU code.
#pragma once

#include "passes/lower/cpu/job_memory.h"

namespace rnnc::lower {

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

  /// Waits for the other members.
  void meet(Emitter& emit) const;
};

struct CpuProgram {
  kernel::TargetAttr target;
  const Phases& phases;
  /// The offset of each product's packed weights, and of each gradient among a team's copies or totals.
  const llvm::DenseMap<mlir::Operation*, int64_t>& offsets;
};

/// Does the job for the frame's sequences and chunk. Every member of the team must run this code.
void emitCpuJob(Emitter& emit, kernel::JobOp job, const CpuProgram& program, const Frame& frame, const CpuTeam& team);

}  // namespace rnnc::lower
