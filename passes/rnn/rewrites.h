// The algebra of batch-time. Each rewrite takes equations with no dead op, and leaves none.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc::rnn {

void splitProducts(ModelOp model);
void regroupSums(ModelOp model);

/// May leave a matrix below its first use, which buildScans mends.
void mergeProducts(ModelOp model, bool keepDirectionsApart);

/// Whether `op` adds or subtracts.
inline bool isSum(mlir::Operation* op) {
  auto apply = llvm::dyn_cast_if_present<ApplyOp>(op);
  return apply && (apply.getFunction() == Function::Add || apply.getFunction() == Function::Sub);
}

inline bool hasPlainMatrix(MatmulOp product) { return product.getMatrix().getType().getBlocks() == 1; }

/// The location for a piece of what was computed at `whole`. A piece of `gates` is named `gates_part`.
inline mlir::Location locationOfPart(mlir::Location whole) {
  auto named = llvm::dyn_cast<mlir::NameLoc>(whole);
  if (!named || named.getName().getValue().ends_with("_part")) return whole;
  return mlir::NameLoc::get(mlir::StringAttr::get(whole.getContext(), named.getName().getValue() + "_part"),
                            named.getChildLoc());
}

}  // namespace rnnc::rnn
