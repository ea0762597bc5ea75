// The two ways to run a job on a GPU. Each writes its kernels, and their launches for the frame's chunk into `plan`.
#pragma once

#include "passes/lower/gpu/kernel_writer.h"

namespace rnnc::lower {

/// One scan, or two side by side, as one kernel that runs every step of each one's stretch. `memory` has
/// PersistentNeeds::scratchBytes.
void emitPersistentScans(Emitter& plan, llvm::ArrayRef<kernel::JobOp> scans, llvm::ArrayRef<Stretch> stretches,
                         Int memory);

struct PersistentNeeds {
  int64_t arch, sharedBytes, multiprocessors;
  Int scratchBytes;
};

PersistentNeeds persistentNeeds(llvm::ArrayRef<kernel::JobOp> scans, kernel::TargetAttr target, Int batch);

/// Any job as library products and the fused kernels between them: once for a map, and at each step for a scan.
/// `memory` has stepwiseFixedBytes, and then stepwiseRowBytes for each row.
void emitStepwiseJob(Emitter& plan, kernel::JobOp job, const GpuProgram& program, const Frame& frame, Int memory);

int64_t stepwiseFixedBytes(kernel::JobOp job, kernel::TargetAttr target);
int64_t stepwiseRowBytes(kernel::JobOp job, kernel::TargetAttr target);

}  // namespace rnnc::lower
