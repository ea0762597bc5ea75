// Converts between the two forms of a recurrence: equations and scans.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc::rnn {

/// Gives a number to each op that goes into a scan. Ops with equal numbers share a scan.
using ScanPlan = llvm::DenseMap<mlir::Operation*, size_t>;

/// Erases the top-level ops that no output or state needs.
void eraseDeadOps(mlir::Block& block);
inline void eraseDeadOps(ModelOp model) { eraseDeadOps(*model.getBody()); }

/// Moves each op after those that it reads. The tensors keep their order.
void putInOrder(mlir::Block& block);

/// Turns every scan over time back into equations, and erases dead ops. Reports a model that buildScans could not then
/// order.
mlir::LogicalResult prepareEquations(ModelOp model);

/// Builds one scan from ops as buildScans takes them, at the end of their block. States deeper than `depth` stay
/// equations.
ScanOp buildScan(llvm::ArrayRef<mlir::Operation*> ops, int64_t depth = 0);

/// Builds the planned scans, and orders the model's body so that each value comes before its uses.
///
/// The plan holds every rnn.state beside its rnn.next, and otherwise only per-step ops. A scan's states have one
/// direction, its ops already stand in a valid order, and no path of dependences leaves it and comes back.
void buildScans(ModelOp model, const ScanPlan& plan);

}  // namespace rnnc::rnn
