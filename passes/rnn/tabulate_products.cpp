// Multiplies all of a small table at once, where a recurrence would multiply one of its rows at every step.
//   Before:  W @ table[token]
//   After:   (W @ table)[token]
#include "ir/rnn/algebra.h"
#include "passes/rnn/rewrites.h"

using namespace mlir;

namespace rnnc::rnn {

// Training loads the weights at every call, which then costs as much as this many batched steps.
constexpr int64_t kMostEntries = 256;

LogicalResult TabulateProduct::matchAndRewrite(MatmulOp product, PatternRewriter& rewriter) const {
  auto lookup = product.getVector().getDefiningOp<LookupOp>();
  if (!lookup || !isa<VecType>(lookup.getToken().getType()) || !dependences.isRecurrent(product)) return failure();
  if (!hasPlainMatrix(product)) return rewriter.notifyMatchFailure(product, "not tabulated: the matrix has blocks");
  if (lookup.getTable().getType().getRows() > kMostEntries) {
    return rewriter.notifyMatchFailure(product, "not tabulated: the table is large");
  }
  Algebra algebra(locationOfPart(product.getLoc()), rewriter);
  const Value table = MatmulOp::create(algebra, product.getMatrix(), ElementsOp::create(algebra, lookup.getTable()));
  rewriter.replaceOpWithNewOp<GatherOp>(product, table, lookup.getToken(), widthOf(product));
  return success();
}

}  // namespace rnnc::rnn
