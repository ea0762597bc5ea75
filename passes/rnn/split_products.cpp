// Splits a product with a concatenation by columns, so that each part is multiplied only as often as it changes.
//   Before:  W @ concat(x, h)
//   After:   W[:, :I] @ x + W[:, I:] @ h
// Neighbouring parts of one tier stay together. A matrix with blocks stays whole: its columns do not follow the parts.
// A product of several rows, or of a convolution's patches, reads its concatenation through a view, which is cut too.
#include "ir/rnn/contraction.h"
#include "passes/rnn/movement.h"
#include "passes/rnn/rewrites.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

struct Run {
  Tier tier;
  SmallVector<Value> parts;
};

/// A product's vector as a view of a concatenation, whose first axis is the slowest of the matrix's columns.
struct Join {
  Value whole;
  std::optional<Contraction> view = {};
  size_t axis = 0;

  /// The elements in one place of that axis.
  int64_t grain() const { return view ? widthOf(whole) / view->axes[axis] : 1; }

  Value viewOf(Algebra& algebra, Value part) const {
    if (!view) return part;
    Contraction cut = *view;
    cut.axes[axis] = cut.accesses[0][0].size = widthOf(part) / grain();
    return contract(algebra, cut, part);
  }
};

std::optional<Join> joinOf(MatmulOp product) {
  if (product.parts() == 1) return Join{product.getVector()};
  auto op = product.getVector().getDefiningOp<ContractOp>();
  if (!op || !onlyMoves(op)) return std::nullopt;
  const Contraction view = Contraction::of(op.getContraction());
  const Access& access = view.accesses.front();
  if (access.empty() || !view.isPlain(access.front())) return std::nullopt;
  const size_t axis = access.front().steps.begin()->first;
  if (llvm::product_of(ArrayRef(view.axes).take_front(axis)) != product.parts()) return std::nullopt;
  return Join{op.getInputs().front(), view, axis};
}

/// The parts of a product's vector, through nested concatenations, in runs of one tier.
SmallVector<Run> runsOf(MatmulOp product, const Join& join, const Dependences& dependences) {
  SmallVector<Run> runs;
  SmallVector<Value> pending = {join.whole};
  const auto isWhole = [&](Value part) { return widthOf(part) % join.grain() == 0; };
  while (!pending.empty()) {
    const Value part = pending.pop_back_val();
    if (auto concat = part.getDefiningOp<ConcatOp>(); concat && llvm::all_of(concat.getInputs(), isWhole)) {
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
