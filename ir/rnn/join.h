// A product's vector as a view of a concatenation, whose first axis is the slowest of the matrix's columns.
#pragma once

#include "ir/rnn/contraction.h"

namespace rnnc::rnn {

struct Join {
  /// What is joined, through nested concatenations. Each part meets columns of its own.
  llvm::SmallVector<mlir::Value> parts() const;

  /// The view of one part, which is the vector for its columns. There must be a view.
  Contraction cutTo(mlir::Value part) const;
  mlir::Value viewOf(Algebra& algebra, mlir::Value part) const {
    return view ? contract(algebra, cutTo(part), part) : part;
  }

  mlir::Value whole;
  std::optional<Contraction> view = {};
  size_t axis = 0;
};

/// The matrix must be plain. Nothing if the vector has several rows, and they are not joined along the columns.
std::optional<Join> joinOf(MatmulOp product);

}  // namespace rnnc::rnn
