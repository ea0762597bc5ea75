// The ways to run a job on a GPU. Each writes its kernels, and their launches for the frame's chunk into `plan`.
#pragma once

#include "passes/lower/gpu/kernel_writer.h"

namespace rnnc::lower {

/// One scan, or two side by side, as one kernel that runs every step of each one's stretch.
void emitPersistentScans(Emitter& plan, llvm::ArrayRef<kernel::JobOp> scans, llvm::ArrayRef<Stretch> stretches,
                         Int memory);

/// The `memory` that they need if they are a grid.
Int gridBytes(llvm::ArrayRef<kernel::JobOp> scans, Int batch);

/// A scan with the schedule `chunk`. `memory` has the space `rows`.
void emitChunkScan(Emitter& plan, kernel::JobOp scan, const GpuProgram& program, const Frame& frame, Int memory);

/// Any job as library products and the fused kernels between them: once for a map, and at each step for a scan.
/// `memory` has the space `job`, and then `rows`.
void emitStepwiseJob(Emitter& plan, kernel::JobOp job, const GpuProgram& program, const Frame& frame, Int memory);

}  // namespace rnnc::lower
