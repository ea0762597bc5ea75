#include "passes/schedule/running_sums.h"

#include "ir/rnn/contraction.h"

using namespace mlir;

namespace rnnc::schedule {
namespace {

// The axis that vectors run along. A contraction does better on a shorter one.
constexpr int64_t kShortestRun = 4;

/// The axes in the order that an operand has them, if it has each once and whole.
std::optional<SmallVector<size_t>> orderOf(const rnn::Contraction& contraction, const rnn::Access& access) {
  llvm::SetVector<size_t> order;
  for (const rnn::Coordinate& coordinate : access) {
    if (!contraction.isPlain(coordinate) || !order.insert(coordinate.steps.begin()->first)) return std::nullopt;
  }
  return order.size() == contraction.axes.size() ? std::optional(llvm::to_vector(order)) : std::nullopt;
}

bool isFromOutside(Value operand, Operation* user) {
  return operand.getParentBlock() != user->getBlock() || operand.getDefiningOp<rnn::PartOp>();
}

std::optional<RunningSum> sumOver(rnn::ContractOp op, const rnn::Contraction& contraction, size_t operand) {
  const std::optional<SmallVector<size_t>> order = orderOf(contraction, contraction.accesses[operand]);
  if (!order || contraction.axes[order->back()] < kShortestRun) return std::nullopt;
  RunningSum sum{op.getInputs()[operand]};
  rnn::Contraction spread{{}, order->size()};
  size_t kept = 0;
  for (const size_t axis : *order) {
    const int64_t size = contraction.axes[axis];
    if (axis < contraction.kept ? axis != kept++ : sum.inner > 1) return std::nullopt;
    if (axis >= contraction.kept) sum.count *= size;
    if (axis < contraction.kept && sum.count > 1) sum.inner *= size;
    spread.axes.push_back(size);
  }
  if (op.getInputs().size() == 1) return sum;
  sum.factor = op.getInputs()[1 - operand];
  rnn::Access& access = spread.accesses.emplace_back(contraction.accesses[1 - operand]);
  if (orderOf(contraction, access) == order) return sum;
  for (rnn::Coordinate& coordinate : access) {
    for (const auto& [axis, step] : std::exchange(coordinate.steps, {})) {
      coordinate.steps[llvm::find(*order, axis) - order->begin()] = step;
    }
  }
  if (!spread.runsAlong(order->size() - 1)) return std::nullopt;
  sum.spread = spread.attribute(op.getContext());
  return sum;
}

}  // namespace

std::optional<RunningSum> RunningSum::of(rnn::ContractOp op, kernel::TargetAttr target) {
  const auto contraction = rnn::Contraction::of(op.getContraction());
  const bool rounds = contraction.rounds &&
                      !llvm::is_contained({kernel::Precision::F32, kernel::Precision::Int8}, target.getPrecision());
  if (!op.folds() || contraction.kind != rnn::Reduction::Sum || contraction.hasGaps()) return std::nullopt;
  if (rounds && !target.isGpu()) return std::nullopt;
  for (const auto& [number, operand] : llvm::enumerate(op.getInputs())) {
    // On a GPU it only gains where it keeps the terms out of shared memory.
    if (target.isGpu() && isFromOutside(operand, op)) continue;
    if (std::optional<RunningSum> sum = sumOver(op, contraction, number)) {
      sum->rounds = rounds;
      return sum;
    }
  }
  return std::nullopt;
}

}  // namespace rnnc::schedule
