#include "passes/autodiff/checkpoints.h"

using namespace mlir;

namespace rnnc::autodiff {
namespace {

using namespace rnn;

// A smaller state costs no more to save than the gates of a small flat cell.
constexpr int64_t kLeastWidth = 256;
// What the update reads may have to be saved in the state's place, so it must be this many times narrower.
constexpr int64_t kLeastGain = 4;

}  // namespace

bool isWorthReplaying(StateOp state) {
  const int64_t width = widthOf(state);
  if (state.getAlong() || state.getPeriod() > 1 || width < kLeastWidth) return false;
  // The large states that it reads are weighed with it.
  int64_t held = 0, read = 0;
  bool spreads = false;
  DenseSet<Value> seen;
  for (SmallVector<Value> pending{state}; !pending.empty();) {
    const Value value = pending.pop_back_val();
    if (rateOf(value) != Rate::Step || !seen.insert(value).second) continue;
    Operation* op = value.getDefiningOp();
    const bool isWide = widthOf(value) * kLeastGain > width;
    if (auto other = dyn_cast<StateOp>(op); isWide && other && !other.getAlong()) {
      held += widthOf(other);
      pending.push_back(other.getNext().getValue());
    } else if (isWide && isElementWise(op)) {
      spreads |= isa<ContractOp>(op);
      llvm::append_range(pending, op->getOperands());
    } else {
      read += widthOf(value);
    }
  }
  return spreads && read * kLeastGain <= held;
}

}  // namespace rnnc::autodiff
