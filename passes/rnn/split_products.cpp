// Splits a product with a concatenation by columns, so that each part is multiplied only as often as it changes.
//   Before:  W @ concat(x, h)
//   After:   W[:, :I] @ x + W[:, I:] @ h
// Neighbouring parts of one tier stay together. A matrix with blocks stays whole: its columns do not follow the parts.
#include "passes/rnn/rewrites.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

struct Run {
  Tier tier;
  SmallVector<Value> parts;
};

/// The parts of a product's vector, through nested concatenations, in runs of one tier.
SmallVector<Run> runsOf(MatmulOp product, const Dependences& dependences) {
  SmallVector<Run> runs;
  SmallVector<Value> pending = {product.getVector()};
  while (!pending.empty()) {
    const Value part = pending.pop_back_val();
    if (auto concat = part.getDefiningOp<ConcatOp>()) {
      llvm::append_range(pending, llvm::reverse(concat.getInputs()));
      continue;
    }
    const Tier tier = dependences.tierOf(part, product);
    if (runs.empty() || runs.back().tier != tier) runs.push_back({tier, {}});
    runs.back().parts.push_back(part);
  }
  return runs;
}

}  // namespace

LogicalResult SplitProduct::matchAndRewrite(MatmulOp product, PatternRewriter& rewriter) const {
  if (!hasPlainMatrix(product)) return rewriter.notifyMatchFailure(product, "not split: the matrix has blocks");
  const SmallVector<Run> runs = runsOf(product, dependences);
  if (runs.size() == 1) return rewriter.notifyMatchFailure(product, "not split: all parts change equally often");

  const Location location = locationOfPart(product.getLoc());
  const Value matrix = product.getMatrix();
  Value sum;
  int64_t offset = 0;
  for (const Run& run : runs) {
    Value vector = run.parts.front();
    if (run.parts.size() > 1) {
      vector = ConcatOp::create(rewriter, locationOfPart(product.getVector().getLoc()), ValueRange(run.parts));
    }
    const Value columns = ColumnsOp::create(rewriter, locationOfPart(matrix.getLoc()), matrix, offset, widthOf(vector));
    const Value term = MatmulOp::create(rewriter, location, columns, vector);
    sum = sum ? ApplyOp::create(rewriter, location, Function::Add, ValueRange{sum, term}) : term;
    offset += widthOf(vector);
  }
  sum.setLoc(product.getLoc());
  rewriter.replaceOp(product, sum);
  return success();
}

}  // namespace rnnc::rnn
