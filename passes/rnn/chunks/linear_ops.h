// The ops that are linear in a state, and which of its axes each of their values has.
#pragma once

#include "ir/rnn/dependences.h"
#include "passes/rnn/chunks/tensors.h"

namespace rnnc::rnn::chunks {

/// Why a state has no chunked form: the end of a sentence whose subject is the state.
struct Obstacle {
  std::string reason;
};

/// Whether an element-wise op is linear in those of its operands.
bool isLinear(ApplyOp op, llvm::function_ref<bool(mlir::Value)> varies);

/// An op as a message names it.
std::string describe(mlir::Operation* op);

/// A sum whose operands are read whole, with an axis for each of its own.
struct PlainSum {
  /// Nothing for any other op.
  static std::optional<PlainSum> of(mlir::Operation* op, Axes& axes);

  Layout result, over;
  llvm::SmallVector<Layout, 2> operands;
};

struct LinearOps {
  /// Those of the recurrence, and those after it up to the products that read the state. Throws an Obstacle.
  LinearOps(StateOp state, const Dependences& dependences, Tensors& tensors);

  /// In the order they stand, from the state on.
  llvm::SmallVector<mlir::Operation*> ops;
  llvm::DenseMap<mlir::Value, Layout> layouts;
  llvm::DenseMap<mlir::Operation*, PlainSum> sums;
  /// The sums by a square matrix, whose result has again the axes that they sum along.
  llvm::DenseSet<mlir::Operation*> transitions;
  /// The axes of the state along which they all sum.
  Layout keys;
};

}  // namespace rnnc::rnn::chunks
