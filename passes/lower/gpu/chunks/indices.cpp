#include "passes/lower/gpu/chunks/indices.h"

#include <numeric>

#include "passes/lower/emitter.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

/// A multiple of a value that lies from 0 to `most`.
struct Term {
  Value value;
  int64_t most, factor = 1;
};

struct Sum {
  SmallVector<Term, 4> terms = {};
  int64_t constant = 0;

  int64_t most() const {
    int64_t total = constant;
    for (const Term& term : terms) total += term.most * term.factor;
    return total;
  }

  Sum plus(const Sum& other, int64_t factor = 1) const {
    Sum total = {terms, constant + other.constant * factor};
    for (const Term& term : other.terms) total.terms.push_back({term.value, term.most, term.factor * factor});
    return total;
  }

  /// As `divisor` times the first, plus the second.
  std::pair<Sum, Sum> partedBy(int64_t divisor) const {
    Sum high{{}, constant / divisor}, low{{}, constant % divisor};
    for (const Term& term : terms) {
      term.factor % divisor == 0 ? high.terms.push_back({term.value, term.most, term.factor / divisor})
                                 : low.terms.push_back(term);
    }
    return {high, low};
  }
};

class Simplifier {
 public:
  explicit Simplifier(MLIRContext* context) : emit_(context) {}

  void visit(Operation* op) {
    emit_.setInsertionPoint(op);
    if (const std::optional<Sum> sum = sumOf(op)) return void(sums_[op->getResult(0)] = *sum);
    for (OpOperand& operand : op->getOpOperands()) {
      if (sums_.contains(operand.get())) operand.set(emit_.valueOf(written(sums_.at(operand.get()))));
    }
    const std::optional<int64_t> bound =
        op->getNumOperands() == 2 ? getConstantIntValue(op->getOperand(1)) : std::nullopt;
    if (bound && isa<arith::RemUIOp>(op)) sums_[op->getResult(0)] = {{{op->getResult(0), *bound - 1}}};
    if (auto loop = dyn_cast<scf::ForOp>(op)) noteCounter(loop);
  }

 private:
  void noteCounter(scf::ForOp loop) {
    const std::optional<int64_t> end = getConstantIntValue(loop.getUpperBound()),
                                 step = getConstantIntValue(loop.getStep());
    if (getConstantIntValue(loop.getLowerBound()) != 0 || !end || !step) return;
    sums_[loop.getInductionVar()] = {{{loop.getInductionVar(), (*end - 1) / *step * *step}}};
  }

  /// Nothing unless the op's operands have sums, and it keeps their factors positive.
  std::optional<Sum> sumOf(Operation* op) {
    if (auto number = dyn_cast<arith::ConstantIndexOp>(op)) return Sum{{}, number.value()};
    if (op->getNumOperands() != 2 || !sums_.contains(op->getOperand(0)) || !sums_.contains(op->getOperand(1)))
      return std::nullopt;
    const Sum a = sums_.at(op->getOperand(0)), b = sums_.at(op->getOperand(1));
    if (isa<arith::AddIOp>(op)) return a.plus(b);
    if (!b.terms.empty() || b.constant <= 0) return std::nullopt;
    if (isa<arith::MulIOp>(op)) return Sum().plus(a, b.constant);
    if (a.constant < 0 || !isa<arith::DivUIOp, arith::RemUIOp>(op)) return std::nullopt;
    return divided(a, b.constant, isa<arith::RemUIOp>(op));
  }

  Sum divided(const Sum& whole, int64_t divisor, bool wantsRest) {
    const auto [quotient, rest] = whole.partedBy(divisor);
    if (rest.most() < divisor) return wantsRest ? rest : quotient;
    // What stays below a factor of the divisor cannot carry past it.
    int64_t unit = 1;
    for (const Term& term : rest.terms) {
      const int64_t factor = std::gcd(term.factor, divisor);
      if (rest.partedBy(factor).second.most() < factor) unit = std::max(unit, factor);
    }
    const auto [high, low] = rest.partedBy(unit);
    const Int value = written(high);
    const int64_t count = divisor / unit;
    if (wantsRest) return low.plus({{{emit_.valueOf(value % count), count - 1}}}, unit);
    return quotient.plus({{{emit_.valueOf(value / count), high.most() / count}}});
  }

  // The constant comes last, where an access takes it as its offset.
  Int written(const Sum& sum) {
    Int total = 0;
    for (const Term& term : sum.terms) total = total + emit_.wrap(term.value) * term.factor;
    return total + sum.constant;
  }

  Emitter emit_;
  DenseMap<Value, Sum> sums_;
};

}  // namespace

void simplifyIndices(func::FuncOp kernel) {
  Simplifier simplifier(kernel.getContext());
  for (Operation* op : kernel::allIn<Operation*>(kernel)) simplifier.visit(op);
}

}  // namespace rnnc::lower
