// Reorders a sum so that its cheaper tiers are added first, and so less often or outside the recurrence.
//   Before:  ((W @ x + a) + R @ h) + b
//   After:   ((a + b) + W @ x) + R @ h
// A partial sum that has another user stays whole. So does a sum that would gain nothing, and it keeps its rounding.
#include <array>

#include "passes/rnn/dependences.h"
#include "passes/rnn/rewrites.h"
#include "passes/rnn/scans.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

struct Term {
  Value value;
  bool negated = false;
  Tier tier = Tier::Constant;
  size_t position = 0;
};

/// The number of additions in each tier.
using Cost = std::array<size_t, static_cast<size_t>(Tier::Recurrent) + 1>;

/// Whether `op` is only a step on the way to a larger sum. One that broadcasts is cheaper left at width 1.
bool isPartialSum(Operation* op) {
  if (!isSum(op) || !op->hasOneUse()) return false;
  Operation* user = *op->user_begin();
  return isSum(user) && widthOf(user->getResult(0)) == widthOf(op->getResult(0));
}

/// Lists a sum's terms from left to right, and counts its additions.
SmallVector<Term> termsOf(ApplyOp sum, const Dependences& dependences, Cost& cost) {
  SmallVector<Term> terms;
  SmallVector<Term> pending = {{sum.getResult()}};
  while (!pending.empty()) {
    Term term = pending.pop_back_val();
    term.tier = dependences.tierOf(term.value, sum);
    auto op = term.value.getDefiningOp<ApplyOp>();
    if (op != sum && !isPartialSum(op)) {
      term.position = terms.size();
      terms.push_back(term);
      continue;
    }
    ++cost[static_cast<size_t>(term.tier)];
    pending.push_back({op.getInputs()[1], term.negated != (op.getFunction() == Function::Sub)});
    pending.push_back({op.getInputs()[0], term.negated});
  }
  return terms;
}

/// Needs no negation: two negated terms add up to a negated sum.
Term add(OpBuilder& builder, Location location, Term left, Term right) {
  if (left.negated && !right.negated) std::swap(left, right);
  const Function function = left.negated == right.negated ? Function::Add : Function::Sub;
  return {ApplyOp::create(builder, location, function, ValueRange{left.value, right.value}), left.negated};
}

void regroup(ApplyOp sum, const Dependences& dependences) {
  Cost before = {};
  SmallVector<Term> terms = termsOf(sum, dependences, before);
  llvm::sort(terms,
             [](const Term& a, const Term& b) { return std::tie(a.tier, a.position) < std::tie(b.tier, b.position); });
  Cost after = {};
  for (const Term& term : llvm::drop_begin(terms)) ++after[static_cast<size_t>(term.tier)];
  if (after == before) return;

  OpBuilder builder(sum);
  const Location location = locationOfPart(sum.getLoc());
  Term total = terms.front();
  for (const Term& term : llvm::drop_begin(terms)) total = add(builder, location, total, term);

  // The total is not negated, since the leftmost term never is. `sum` takes over its last step, and so stays an op
  // that `dependences` knows when a later sum has it as a term.
  auto last = total.value.getDefiningOp<ApplyOp>();
  sum.setFunction(last.getFunction());
  sum->setOperands(last.getInputs());
}

}  // namespace

void regroupSums(ModelOp model) {
  const Dependences dependences(model);
  SmallVector<ApplyOp> sums;
  for (ApplyOp op : model.getOps<ApplyOp>()) {
    if (isSum(op) && !isPartialSum(op)) sums.push_back(op);
  }
  for (ApplyOp sum : sums) regroup(sum, dependences);
  eraseDeadOps(model);
}

}  // namespace rnnc::rnn
