// Additions to gradients on a GPU. They use no atomics, so every run gives the same bits.
#pragma once

#include "passes/lower/gpu/library_products.h"

namespace rnnc::lower {

/// The memory that an addition needs while it runs.
int64_t additionBytes(mlir::Operation* addition);

/// A job's additions of rows, with those that take the same sum together.
llvm::SmallVector<llvm::SmallVector<kernel::AddRowsOp>> rowSumsOf(kernel::JobOp job);

/// For some that are together, adds `rows` rows, from those of step `time` on.
void emitAddRows(Emitter& plan, llvm::ArrayRef<kernel::AddRowsOp> alike, const GpuProgram& program, const Frame& frame,
                 Int time, Int rows, Int memory);

void emitAddOuter(Emitter& plan, kernel::AddOuterOp outer, const GpuProgram& program, const Frame& frame,
                  OperandRows left, OperandRows right, Int rows, Int memory);

}  // namespace rnnc::lower
