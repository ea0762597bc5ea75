// Additions to gradients on a GPU. They use no atomics, so every run gives the same bits.
#pragma once

#include "passes/lower/gpu/library_products.h"

namespace rnnc::lower {

/// The memory that an addition needs while it runs.
int64_t additionBytes(mlir::Operation* addition);

/// Adds `rows` rows, from those of step `time` on.
void emitAddRows(Emitter& plan, kernel::AddRowsOp add, const GpuProgram& program, const Frame& frame, Int time,
                 Int rows, Int memory);

void emitAddOuter(Emitter& plan, kernel::AddOuterOp outer, const GpuProgram& program, const Frame& frame,
                  OperandRows left, OperandRows right, Int rows, Int memory);

}  // namespace rnnc::lower
