// The products of a stepwise job, as calls of cuBLAS.
#pragma once

#include "passes/lower/gpu/kernel_writer.h"

namespace rnnc::lower {

/// The rows of an operand. The pitches are in elements.
struct OperandRows {
  Int address;
  int64_t pitch, blockPitch;
};

/// Where the GPU lacks the precision's type, the operands are rounded but stored and multiplied as f32.
kernel::Precision libraryPrecision(kernel::TargetAttr target);

/// The bytes from one set of the weights that cuBLAS reads to the next.
int64_t librarySetBytes(kernel::PackOp pack);

/// In a scan, each of the `rows` is as many neighbouring ones as it has groups.
void emitLibraryProduct(Emitter& plan, kernel::ProductOp product, kernel::TargetAttr target, Int rows,
                        OperandRows input, Int weights, OperandRows sums);

}  // namespace rnnc::lower
