// In which type and order a CPU keeps a matrix of weights.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::schedule {

/// A tile of AMX has this many rows, and as many words in each.
constexpr int64_t kAmxRows = 16;

/// All of a layout but its form and its panel.
struct CpuWeights {
  CpuWeights(kernel::PackOp pack, kernel::TargetAttr target);

  mlir::Type element;
  int64_t interleave = 1, depth;
};

/// Of one set, without any padding.
int64_t weightsOf(kernel::PackOp pack);

/// Whether the matrix is large enough for AMX, on a target that has it.
bool suitsAmx(kernel::PackOp pack, kernel::TargetAttr target);

/// Whether the matrix, as f32, would not stay in L2 from one use to the next.
bool outgrowsCache(kernel::PackOp pack);

/// Whether a product of bytes takes several instructions, and so registers for their results.
bool multipliesInParts(kernel::TargetAttr target);

/// Takes the rounding out of contractions with weights, where it would be repeated for every term or row. The weights
/// are then kept rounded, the other operand is rounded once a row, and the contraction is that of f32.
void roundOperandsApart(rnn::ModelOp model, kernel::TargetAttr target);

}  // namespace rnnc::schedule
