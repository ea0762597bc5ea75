// The estimate for the schedule `chunk`.
#include "passes/schedule/gpu/chunks/matrix_shape.h"
#include "passes/schedule/gpu/chunks/memory.h"
#include "passes/schedule/gpu/cost_model.h"
#include "passes/schedule/gpu/shares.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

// For each element of an operand: its load, and any rounding.
constexpr int64_t kPlainLoad = 1, kRoundedLoad = 5;
constexpr int64_t kMostResident = 2;

/// What all the warps issue.
Duration workOf(const TasksOutline& outline, TargetAttr target) {
  TasksOp tasks = outline.op;
  const auto products = MatrixProduct::allIn(tasks);
  const int64_t warps = ceilDiv(tasks.getWidth(), kWarpSize);
  if (products.empty()) {
    const int64_t shared = outline.termInstructions, lanes = lanesOf(tasks.getTile());
    return static_cast<double>(warps * (lanes * (outline.instructions - shared) + shared)) * kIssue;
  }
  const WarpShare share(tasks, tasks->getParentOfType<JobOp>().getWarps());
  int64_t steps = 0;
  for (MatrixProduct product : products) steps += share.tiles * ceilDiv(product.op.terms(), kMmaDepth);
  const int64_t instructions = warps * (outline.instructions - outline.termInstructions) +
                               steps * (4 * share.down + 2 * share.across) *
                                   (target.productPrecision() == Precision::Bf16 ? kPlainLoad : kRoundedLoad);
  const int64_t mmas = steps * share.down * share.across * (splitsOperands(target) ? 3 : 1) * mmaSlowdown(target);
  return static_cast<double>(instructions) * kIssue + static_cast<double>(mmas) * kMmaIssue;
}

}  // namespace

StepCost StepCost::chunks(JobOp scan, TargetAttr target) {
  const ChunkMemory memory = ChunkMemory::of(scan, target);
  const auto isFar = [&](Value operand) {
    const PlaceAttr place = memory.places.lookup(operand.getDefiningOp());
    return place ? place.getSpace() != Space::Shared : isa<ArrayType>(operand.getType());
  };
  StepCost cost(scan);
  for (const ScanOutline outline(scan); const StageOutline& stage : outline.stages()) {
    bool waits = false;
    for (const TasksOutline& tasks : stage.tasks) {
      cost.busy_ += 1 / kWarpSchedulers * workOf(tasks, target);
      for (Operation& op : *TasksOp(tasks.op).getBody())
        waits |= !isa<WriteOp>(op) && llvm::any_of(op.getOperands(), isFar);
    }
    cost.latency_ += kBlockBarrier + (waits ? kMemoryLoad : kSharedLoad);
  }
  cost.latency_ += cost.busy_;
  cost.groups_ = scan.groupCount();
  cost.blocks_ = 1;
  cost.multiprocessors_ = target.getMultiprocessors();
  cost.resident_ = std::clamp<int64_t>(target.getSharedBytes() / (memory.sharedBytes + 1), 1, kMostResident);
  return cost;
}

}  // namespace rnnc::schedule
