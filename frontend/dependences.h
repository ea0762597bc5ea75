// Refuses recurrences that no order of steps can compute.
#pragma once

#include "frontend/source.h"
#include "ir/rnn/rnn.h"

namespace rnnc::frontend {

/// For each rnn.pick, the call of `first` or `last`. For each rnn.state, the call of the layer that set its direction,
/// where there is one.
using Sites = llvm::DenseMap<mlir::Operation*, Span>;

/// Throws SourceError if a state depends on itself through an rnn.pick, or through a state that runs the other way.
void checkDependences(rnn::ModelOp model, const Sites& sites);

}  // namespace rnnc::frontend
