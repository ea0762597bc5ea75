// Splits a product with a concatenation by columns, so that each part is multiplied only as often as it changes.
//   Before:  W @ concat(x, h)
//   After:   W[:, :I] @ x + W[:, I:] @ h
// Neighbouring parts of one tier stay together. A matrix with blocks stays whole: its columns do not follow the parts.
// A product of several rows, or of a convolution's patches, reads its concatenation through a view, which is cut too.
#include "ir/rnn/join.h"
#include "passes/rnn/rewrites.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

struct Run {
  Tier tier;
  SmallVector<Value> parts;
};

/// The parts of a product's vector, through nested concatenations, in runs of one tier.
SmallVector<Run> runsOf(MatmulOp product, const Join& join, const Dependences& dependences) {
  SmallVector<Run> runs;
  for (const Value part : join.parts()) {
    const Tier tier = dependences.tierOf(part, product);
    if (runs.empty() || runs.back().tier != tier) runs.push_back({tier, {}});
    runs.back().parts.push_back(part);
  }
  return runs;
}

}  // namespace

LogicalResult SplitProduct::matchAndRewrite(MatmulOp product, PatternRewriter& rewriter) const {
  if (!hasPlainMatrix(product)) return rewriter.notifyMatchFailure(product, "not split: the matrix has blocks");
  const std::optional<Join> join = joinOf(product);
  if (!join) return rewriter.notifyMatchFailure(product, "not split: its rows are not joined along the columns");
  const SmallVector<Run> runs = runsOf(product, *join, dependences);
  if (runs.size() == 1) return rewriter.notifyMatchFailure(product, "not split: all parts change equally often");

  const Location location = locationOfPart(product.getLoc());
  const Value matrix = product.getMatrix();
  Value sum;
  int64_t offset = 0;
  for (const Run& run : runs) {
    Algebra algebra(locationOfPart(product.getVector().getLoc()), rewriter);
    const Value vector = join->viewOf(algebra, algebra.concat(run.parts));
    const int64_t count = widthOf(vector) / product.parts();
    const Value columns = ColumnsOp::create(rewriter, locationOfPart(matrix.getLoc()), matrix, offset, count);
    const Value term = MatmulOp::create(rewriter, location, columns, vector);
    sum = sum ? ApplyOp::create(rewriter, location, Function::Add, ValueRange{sum, term}) : term;
    offset += count;
  }
  sum.setLoc(product.getLoc());
  rewriter.replaceOp(product, sum);
  return success();
}

}  // namespace rnnc::rnn
