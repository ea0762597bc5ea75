// Chooses what the forward model saves for the backward one.
#pragma once

#include "passes/autodiff/adjoints.h"

namespace rnnc::autodiff {

struct Choice {
  llvm::DenseSet<mlir::Value> saved;
  /// The states that run again, of which only checkpoints are saved.
  llvm::DenseSet<mlir::Value> replayed;
};

/// The fewest floats from which, with the inputs and params, element-wise work alone gives all that is demanded.
/// Among equal choices it takes the one that leaves the least to compute again.
Choice chooseSavedValues(const Demands& demands, bool withCheckpoints);

}  // namespace rnnc::autodiff
