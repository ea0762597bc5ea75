// Moves the lines of a map's delays on by one chunk.
#pragma once

#include "passes/lower/gpu/kernel_writer.h"

namespace rnnc::lower {

/// One launch for all the job's shifts.
void emitShifts(Emitter& plan, kernel::JobOp job, const GpuProgram& program, const Frame& frame);

}  // namespace rnnc::lower
