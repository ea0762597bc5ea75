//   For:     h' = z * h + (1 - z) * u
//   Writes:  slope'  = z * slope,                 from 1
//            offset' = z * offset + (1 - z) * u,  from 0
#include "passes/rnn/affine_states.h"

#include "ir/rnn/algebra.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

/// For each element of a value, the one element of the state that it reads.
using Sources = SmallVector<int64_t, 0>;
constexpr int64_t kNone = -1;

/// Whether a function is affine in the operands that `reads` marks, taken together.
bool isAffineIn(Function function, ArrayRef<bool> reads) {
  switch (function) {
    case Function::Neg:
    case Function::StopGrad:
    case Function::Add:
    case Function::Sub: return true;
    case Function::Mul: return !(reads[0] && reads[1]);
    case Function::Div: return !reads[1];
    case Function::Where: return !reads[0];
    default: return false;
  }
}

class SourceFinder {
 public:
  explicit SourceFinder(StateOp state) { sources_[state] = llvm::to_vector<0>(llvm::seq(widthOf(state))); }

  /// False if the op is not affine, or mixes elements.
  bool follow(Operation* op) {
    Sources sources;
    if (auto slice = dyn_cast<SliceOp>(op)) {
      llvm::append_range(sources, ArrayRef(sources_.at(slice.getInput())).slice(slice.getOffset(), slice.getWidth()));
    } else if (isa<ConcatOp>(op)) {
      for (const Value part : op->getOperands()) llvm::append_range(sources, sourcesOf(part, widthOf(part)));
    } else if (auto apply = dyn_cast<ApplyOp>(op)) {
      const auto reads = llvm::map_to_vector(op->getOperands(), [&](Value value) { return sources_.contains(value); });
      if (!isAffineIn(apply.getFunction(), reads)) return false;
      sources.assign(widthOf(apply), kNone);
      if (!llvm::all_of(op->getOperands(), [&](Value operand) { return merge(sources, operand); })) return false;
    } else if (auto next = dyn_cast<NextOp>(op)) {
      sources = sources_.at(next.getState());
      return merge(sources, next.getValue());
    } else {
      return false;
    }
    sources_[op->getResult(0)] = std::move(sources);
    return true;
  }

 private:
  Sources sourcesOf(Value value, int64_t width) const {
    const Sources known = sources_.lookup(value);
    return known.size() > 1 ? known : Sources(width, known.empty() ? kNone : known.front());
  }

  bool merge(Sources& sources, Value value) const {
    for (auto [source, other] : llvm::zip(sources, sourcesOf(value, std::ssize(sources)))) {
      if (source != kNone && other != kNone && source != other) return false;
      source = std::max(source, other);
    }
    return true;
  }

  DenseMap<Value, Sources> sources_;
};

/// Whether an operand that does not read the state is a term, which the slope leaves out, and not a factor or a choice.
bool isTerm(OpOperand& operand) {
  auto apply = dyn_cast<ApplyOp>(operand.getOwner());
  if (!apply) return true;
  if (apply.getFunction() == Function::Where) return operand.getOperandNumber() > 0;
  return apply.getFunction() == Function::Add || apply.getFunction() == Function::Sub;
}

/// Returns the final state of the copy.
Value copyRecurrence(OpBuilder& builder, const Dependences::Component& recurrence, double initial, bool keepsTerms) {
  auto state = cast<StateOp>(recurrence.front());
  IRMapping copies;
  copies.map(state.getInitial(), Algebra(state.getLoc(), builder).filled(initial, widthOf(state)));
  for (Operation* op : recurrence) {
    Operation* copy = builder.clone(*op, copies);
    if (keepsTerms || op == state) continue;
    Algebra before(op->getLoc(), copy);
    for (auto [old, operand] : llvm::zip(op->getOperands(), copy->getOpOperands())) {
      if (operand.get() == old && isTerm(operand)) operand.set(before.filled(0, widthOf(old)));
    }
  }
  return copies.lookup(state.getNext().getResult());
}

}  // namespace

bool isAffine(const Dependences::Component& recurrence) {
  SourceFinder finder(cast<StateOp>(recurrence.front()));
  return llvm::all_of(llvm::drop_begin(recurrence), [&](Operation* op) { return finder.follow(op); });
}

AffineMap writeAffineMap(OpBuilder& builder, const Dependences::Component& recurrence) {
  return {copyRecurrence(builder, recurrence, 1, false), copyRecurrence(builder, recurrence, 0, true)};
}

}  // namespace rnnc::rnn
