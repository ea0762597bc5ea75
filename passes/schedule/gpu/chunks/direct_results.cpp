#include "passes/schedule/gpu/chunks/direct_results.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

/// The write that stores all of it in a tensor, with zeros in the padding, if nothing else needs it.
WriteOp copyOf(RegroupedOp read) {
  auto select = read->hasOneUse() ? dyn_cast<arith::SelectOp>(*read->user_begin()) : nullptr;
  if (!select || !select->hasOneUse() || !matchPattern(select.getFalseValue(), m_PosZeroFloat())) return nullptr;
  auto active = select.getCondition().getDefiningOp<ActiveOp>();
  auto write = dyn_cast<WriteOp>(*select->user_begin());
  auto tensor = write ? write.getMemory().getDefiningOp<ArrayOp>() : nullptr;
  if (!active || active.getOnly() || !tensor || write.getOnly() || read.getUniform()) return nullptr;
  const int64_t width = read->getParentOfType<TasksOp>().getWidth();
  const bool isWhole =
      tensor.getWidth() == width && read.getInput().getDefiningOp<ArrayOp>().getWidth() == width * read.getSlots();
  return isWhole && tensor.getSlot() && !tensor.getToken() && tensor->hasOneUse() ? write : nullptr;
}

/// Erases a write, the values that only it needed, and the tasks, stage and job that it leaves empty.
void eraseWrite(WriteOp write) {
  Operation* holder = write->getParentOp();
  write.erase();
  for (Operation& op : llvm::make_early_inc_range(llvm::reverse(holder->getRegion(0).front()))) {
    if (op.getNumResults() > 0 && op.use_empty()) op.erase();
  }
  while (holder->getRegion(0).front().empty()) std::exchange(holder, holder->getParentOp())->erase();
}

}  // namespace

void writeResultsDirectly(JobOp scan) {
  for (Operation* written : arraysWrittenBy(scan)) {
    auto array = cast<ArrayOp>(written);
    const auto others =
        llvm::filter_to_vector(array->getUsers(), [&](Operation* user) { return !scan->isAncestor(user); });
    auto read = others.size() == 1 && !array.getSlot() ? dyn_cast<RegroupedOp>(others.front()) : nullptr;
    WriteOp write = read ? copyOf(read) : nullptr;
    if (!write) continue;
    auto tensor = write.getMemory().getDefiningOp<ArrayOp>();
    array.setSlot(tensor.getSlot());
    array.setLabel(tensor.getLabel());
    array.setUnchunked(ArrayRef<int64_t>{read.getSlots(), read.getInner()});
    eraseWrite(write);
    tensor.erase();
  }
}

}  // namespace rnnc::schedule
