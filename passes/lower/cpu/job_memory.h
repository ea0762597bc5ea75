// The scratch memory of one CPU job.
#pragma once

#include "passes/lower/phases.h"

namespace rnnc::lower {

struct CpuJobMemory {
  CpuJobMemory(kernel::JobOp job, kernel::TargetAttr target);

  /// The floats from one row of a buffer to the next.
  static int64_t pitchOf(kernel::BufferOp buffer);

  /// The read that an operand merely copies, if its products can take the array's rows where they lie. Then nothing
  /// writes the buffer, and it has no memory.
  static kernel::ReadOp sourceInPlace(kernel::BufferOp operand, kernel::TargetAttr target);

  /// The rows that the job has in hand at a time.
  int64_t rows = 1;

  /// What a team shares: the buffers.
  Arena shared{128};
  /// What each member has for itself: a product's sums, a reduction's partial results and then its totals, and for
  /// each row its time, sequence, length and place in the scratch memory.
  Arena own{128};
  llvm::DenseMap<mlir::Operation*, int64_t> offsets;
  /// In int8, each member also quantises every product's operand for itself.
  llvm::DenseMap<mlir::Operation*, int64_t> quantized;
  int64_t rowTable = 0;
};

}  // namespace rnnc::lower
