// One step of a linear recurrence in a normal form, whatever its spelling:
//
//     S' = decay * S + the sum of outer(key, value + query @ S)
//
// Each query sums the old state along the key axes. No decay, key or query has the value axes.
#pragma once

#include "passes/rnn/chunks/linear_ops.h"

namespace rnnc::rnn::chunks {

/// A product of factors, and perhaps of the old state, or of its product with a query.
struct Term {
  enum class Kind { Free, State, Read };

  Kind kind = Kind::Free;
  llvm::SmallVector<Tensor, 2> factors = {};
  Tensor query = {};
  /// 0 where a `where` drops the state, so that a NaN in it is dropped too; else 1. Null is 1.
  Tensor keep = {};
};

using Terms = llvm::SmallVector<Term, 2>;

/// The value or the query may be null, which is 0.
struct Update {
  Tensor key, value, query, keep;
};

struct LinearStep {
  /// Writes the coefficients, at the rate of steps. Throws an Obstacle.
  LinearStep(StateOp state, const LinearOps& linear, Tensors& tensors);

  /// Of the state: as it lies, and then by their parts.
  Layout layout, groups, keys, values;
  /// Null is 1.
  Tensor decay, keep;
  llvm::SmallVector<Update, 2> updates;
  /// The values that other ops read. None has a term of kind State.
  std::vector<std::pair<Tensor, Terms>> results;
};

}  // namespace rnnc::rnn::chunks
