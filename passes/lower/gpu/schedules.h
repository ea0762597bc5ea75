// The two ways to run a job on a GPU. Each writes its kernels, and their launches for the frame's chunk into `plan`.
#pragma once

#include "passes/lower/gpu/kernel_writer.h"

namespace rnnc::lower {

/// A scan as one persistent kernel. Each block takes a tile of the batch, with its own copy of the weights.
void emitBlockScan(Emitter& plan, kernel::JobOp job, const GpuProgram& program, const Frame& frame);

/// Any job as library products and the fused kernels between them: once for a map, and at each step for a scan.
/// `memory` has stepwiseRowBytes for each row.
void emitStepwiseJob(Emitter& plan, kernel::JobOp job, const GpuProgram& program, const Frame& frame, Int memory);

int64_t stepwiseRowBytes(kernel::JobOp job, kernel::TargetAttr target);

}  // namespace rnnc::lower
