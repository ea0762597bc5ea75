// Makes a scan persistent when its weights and states fit in one GPU block: in registers first, then in shared
// memory. Such a scan is one launch, and reads its weights once. Any other stays stepwise.
#include "passes/module_pass.h"
#include "passes/schedule/block_memory.h"
#include "passes/schedule/passes.h"

using namespace mlir;

namespace rnnc::schedule {
namespace {

using namespace kernel;

constexpr int64_t kRegistersPerBlock = 65536;
constexpr int64_t kRegistersPerThread = 255;
// Addresses, counters, operand fragments and the temporaries of the activations.
constexpr int64_t kWorkingRegisters = 64;

/// The registers that a thread has left for weights; negative if its other values do not fit.
int64_t spareRegisters(JobOp job) {
  int64_t busiest = 0;
  DenseMap<int64_t, int64_t> ownedByWidth;
  for (TasksOp tasks : allIn<TasksOp>(job)) {
    const auto readsArray = [](ReadOp read) { return isa<ArrayType>(read.getMemory().getType()); };
    const int64_t fetched = llvm::count_if(tasks.getOps<ReadOp>(), readsArray);
    busiest = std::max(busiest, (gateCount(tasks) + fetched) * elementsPerThread(tasks));
    ownedByWidth[tasks.getWidth()] = tilesPerWarp(tasks) * elementsPerThread(tasks);
  }
  int64_t owned = 0;
  for (BufferOp buffer : job.getOps<BufferOp>()) owned += buffer.getOwned() ? ownedByWidth.at(buffer.getWidth()) : 0;
  // Registers are handed out to warps in fours, and to threads in eights.
  const int64_t share = kRegistersPerBlock / (roundUp(*job.getWarps(), 4) * kWarpSize) / 8 * 8;
  return std::min(share, kRegistersPerThread) - kWorkingRegisters - busiest - owned;
}

/// Why the scan does not fit one block, or nothing once its weights are placed.
std::optional<std::string> place(JobOp job, TargetAttr target) {
  int64_t spare = spareRegisters(job);
  for (ProductOp product : allIn<ProductOp>(job)) {
    const int64_t perStep = 4 * product.gateCount() * tilesPerWarp(product.tasks());
    const int64_t all = stepsPerWarp(product, target);
    // Weights that come from shared memory need a step's worth of registers to pass through.
    const int64_t steps =
        spare >= all * perStep ? all : std::max<int64_t>(0, (spare - 4 * product.gateCount()) / perStep);
    product.setResidentSteps(steps);
    spare -= steps * perStep;
  }
  const int64_t bytes = BlockMemory(job, target).bytes;
  if (bytes > target.getSharedBytes()) {
    return fmt::format("it needs {} KiB of shared memory besides its registers, and sm_{} has {} KiB",
                       ceilDiv(bytes, 1024), target.getArch(), target.getSharedBytes() / 1024);
  }
  if (spare < 0) return fmt::format("its gates and states need {} more registers than a thread has", -spare);
  return std::nullopt;
}

LogicalResult choose(JobOp job, TargetAttr target, bool force) {
  if (job.getUnfused() && !force) {
    job.setReason("its step was not split into tasks");
    return success();
  }
  const std::optional<std::string> obstacle = place(job, target);
  if (obstacle && force) {
    return emitError(job.getLoc()) << "the recurrence of '" << job.getLabel()
                                   << "' does not fit the block schedule: " << *obstacle;
  }
  if (obstacle) {
    for (ProductOp product : allIn<ProductOp>(job)) product.removeResidentStepsAttr();
  }
  job.setPersistent(!obstacle);
  job.setReason(obstacle ? "it does not fit one block: " + *obstacle : "its weights and states fit one block");
  return success();
}

}  // namespace
}  // namespace rnnc::schedule

std::unique_ptr<Pass> rnnc::createChooseSchedulePass(bool force) {
  auto body = [force](ModuleOp module, kernel::TargetAttr target) {
    return success(!target.isGpu() || llvm::all_of(kernel::allIn<kernel::JobOp>(module), [&](kernel::JobOp job) {
      return !job.isScan() || succeeded(schedule::choose(job, target, force));
    }));
  };
  return std::make_unique<ModulePass>("choose-schedule", "Make the scans that fit a GPU block persistent", body);
}
