// The algebra of batch-time, as patterns for one walk over a model's equations. They leave dead ops behind.
#pragma once

#include "ir/rnn/dependences.h"

namespace rnnc::rnn {

template <typename Op>
struct EquationPattern : mlir::OpRewritePattern<Op> {
  EquationPattern(mlir::MLIRContext* context, const Dependences& dependences)
      : mlir::OpRewritePattern<Op>(context), dependences(dependences) {}

  const Dependences& dependences;
};

struct SplitProduct : EquationPattern<MatmulOp> {
  using EquationPattern::EquationPattern;
  mlir::LogicalResult matchAndRewrite(MatmulOp product, mlir::PatternRewriter& rewriter) const override;
};

struct TabulateProduct : EquationPattern<MatmulOp> {
  using EquationPattern::EquationPattern;
  mlir::LogicalResult matchAndRewrite(MatmulOp product, mlir::PatternRewriter& rewriter) const override;
};

struct RegroupSum : EquationPattern<ApplyOp> {
  using EquationPattern::EquationPattern;
  mlir::LogicalResult matchAndRewrite(ApplyOp sum, mlir::PatternRewriter& rewriter) const override;
};

/// May leave a matrix below its first use, which buildScans mends.
struct MergeProducts : EquationPattern<MatmulOp> {
  MergeProducts(mlir::MLIRContext* context, const Dependences& dependences, bool keepDirectionsApart);
  mlir::LogicalResult matchAndRewrite(MatmulOp first, mlir::PatternRewriter& rewriter) const override;

  /// These merge only with each other.
  llvm::DenseSet<mlir::Operation*> apart;
};

/// Whether `op` adds or subtracts.
inline bool isSum(mlir::Operation* op) {
  auto apply = llvm::dyn_cast_if_present<ApplyOp>(op);
  return apply && (apply.getFunction() == Function::Add || apply.getFunction() == Function::Sub);
}

inline bool hasPlainMatrix(MatmulOp product) { return product.getMatrix().getType().getBlocks() == 1; }

/// The location for a piece of what was computed at `whole`. A piece of `gates` is named `gates_part`.
inline mlir::Location locationOfPart(mlir::Location whole) {
  const llvm::StringRef name = nameOf(whole);
  return name.empty() || name.ends_with("_part") ? whole : withName(whole, name + "_part");
}

}  // namespace rnnc::rnn
