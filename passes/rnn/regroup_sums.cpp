// Reorders a sum of products and biases so that its cheaper tiers are added first, and so less often or outside the
// recurrence.
//   Before:  ((W @ x + a) + R @ h) + b
//   After:   ((a + b) + W @ x) + R @ h
// The order within a product is already the compiler's. Any other sum keeps the order that was written, which may be
// what makes it accurate: 1 - p + 1e-8 is not (1 + 1e-8) - p. A partial sum that has another user stays whole too.
#include <array>

#include "passes/rnn/movement.h"
#include "passes/rnn/rewrites.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

struct Term {
  Value value;
  Tier tier = Tier::Constant;
  size_t position = 0;
};

/// The number of additions in each tier.
using Cost = std::array<size_t, static_cast<size_t>(Tier::Recurrent) + 1>;

bool isAddition(Operation* op) { return isSum(op) && cast<ApplyOp>(op).getFunction() == Function::Add; }

/// Whether `op` is only a step on the way to a larger sum. One that broadcasts is cheaper left at width 1.
bool isPartialSum(Operation* op) {
  if (!isAddition(op) || !op->hasOneUse()) return false;
  Operation* user = *op->user_begin();
  return isAddition(user) && widthOf(user->getResult(0)) == widthOf(op->getResult(0));
}

Operation* sourceOf(const Term& term) {
  Value value = term.value;
  while (Operation* op = value.getDefiningOp()) {
    if (isa<ConcatOp, RepeatOp>(op) || !(onlyMoves(op) || isa<ElementsOp>(op))) break;
    value = op->getOperand(0);
  }
  return value.getDefiningOp();
}

bool isFreeToReorder(ArrayRef<Term> terms) {
  const auto sources = llvm::map_range(terms, sourceOf);
  return llvm::all_of(sources, llvm::IsaPred<MatmulOp, LookupOp, GatherOp, ParamOp>) &&
         llvm::any_of(sources, llvm::IsaPred<MatmulOp>);
}

/// Lists a sum's terms from left to right, and counts its additions.
SmallVector<Term> termsOf(ApplyOp sum, const Dependences& dependences, Cost& cost) {
  SmallVector<Term> terms;
  SmallVector<Value> pending = {sum.getResult()};
  while (!pending.empty()) {
    const Value value = pending.pop_back_val();
    const Tier tier = dependences.tierOf(value, sum);
    auto op = value.getDefiningOp<ApplyOp>();
    if (op != sum && !isPartialSum(op)) {
      terms.push_back({value, tier, terms.size()});
      continue;
    }
    ++cost[static_cast<size_t>(tier)];
    pending.append({op.getInputs()[1], op.getInputs()[0]});
  }
  return terms;
}

}  // namespace

LogicalResult RegroupSum::matchAndRewrite(ApplyOp sum, PatternRewriter& rewriter) const {
  if (!isAddition(sum) || isPartialSum(sum)) return failure();
  Cost before = {};
  SmallVector<Term> terms = termsOf(sum, dependences, before);
  if (!isFreeToReorder(terms)) return rewriter.notifyMatchFailure(sum, "not regrouped: not just products and biases");
  llvm::sort(terms,
             [](const Term& a, const Term& b) { return std::tie(a.tier, a.position) < std::tie(b.tier, b.position); });
  Cost after = {};
  for (const Term& term : llvm::drop_begin(terms)) ++after[static_cast<size_t>(term.tier)];
  if (after == before) return rewriter.notifyMatchFailure(sum, "not regrouped: no order is cheaper");

  Value total = terms.front().value;
  for (const Term& term : ArrayRef(terms).drop_front().drop_back()) {
    total = ApplyOp::create(rewriter, locationOfPart(sum.getLoc()), Function::Add, ValueRange{total, term.value});
  }
  // `sum` takes over the last step, and so stays an op that `dependences` knows when a later sum has it as a term.
  rewriter.modifyOpInPlace(sum, [&] { sum->setOperands({total, terms.back().value}); });
  return success();
}

}  // namespace rnnc::rnn
