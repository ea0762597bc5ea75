// Chooses the entry cell's sizes: from the options, else from the shapes of tensors, else from defaults.
#pragma once

#include "frontend/ast.h"
#include "frontend/frontend.h"

namespace rnnc::frontend {

struct EntrySize {
  std::string_view name;
  int64_t value = 0;
  /// Completes "H = 32 from ...".
  std::string origin;
};

/// In the order declared. Where tensors disagree the majority wins, so that instantiate() blames the odd one out.
/// Throws SourceError.
std::vector<EntrySize> solveSizes(const Cell& entry, const Options& options);

/// The axes that a tensor has before those declared: T and B, B alone, or none.
llvm::ArrayRef<std::string> leadingAxesOf(const TensorDecl& tensor);

/// The shape given for `tensor`, whose full name is `name`, or null. Throws SourceError if its rank is wrong. A state
/// has an axis for the count of each `each` around it.
const std::vector<int64_t>* givenShapeOf(const TensorDecl& tensor, const std::string& name,
                                         llvm::ArrayRef<const Expr*> eachCounts, const Options& options);

}  // namespace rnnc::frontend
