// What every schedule does with a job's buffers.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// Which of a place's copies a step of this parity reads or writes.
inline Int copyOf(kernel::PlaceAttr place, Int parity, bool writing) {
  return place.getCopies() == 1 ? 0 : writing ? 1 - parity : parity;
}

/// The buffers that a stage or some tasks accumulate into.
inline llvm::SmallVector<kernel::BufferOp> foldsOf(mlir::Operation* scope) {
  return llvm::map_to_vector(kernel::allIn<kernel::AccumulateOp>(scope),
                             [](kernel::AccumulateOp op) { return op.getBuffer().getDefiningOp<kernel::BufferOp>(); });
}

inline rnn::Function functionOf(kernel::BufferOp fold) {
  return fold.getReduction() == rnn::Reduction::Sum ? rnn::Function::Add : rnn::Function::Max;
}

inline mlir::Value identityOf(Emitter& emit, kernel::BufferOp fold) {
  return emit.number(fold.getReduction() == rnn::Reduction::Sum ? 0 : -HUGE_VAL);
}

}  // namespace rnnc::lower
