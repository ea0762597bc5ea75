// The kernels that only pass over a product's weights. weights.h says how those are stored.
#pragma once

#include "passes/lower/gpu/kernel_writer.h"

namespace rnnc::lower {

/// Launches what fills a pack from its params.
void emitPack(Emitter& plan, kernel::PackOp pack, const GpuProgram& program, const Frame& frame);

/// Launches a copy of quantised weights to `address`, widened for cuBLAS, with no gaps between the sets.
void emitWiden(Emitter& plan, kernel::PackOp pack, const GpuProgram& program, const Frame& frame, Int address);

}  // namespace rnnc::lower
