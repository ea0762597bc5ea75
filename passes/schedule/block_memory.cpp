#include "passes/schedule/block_memory.h"

#include "passes/schedule/layouts.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

int64_t stepsPerWarp(ProductOp product, TargetAttr target) {
  const LayoutAttr layout = layoutOf(product, target);
  return layout.getDepth() / layout.getInterleave() / product.tasks().getTile().getSlices();
}

int64_t tilesPerWarp(TasksOp tasks) { return ceilDiv(tasks.tiles(), *tasks->getParentOfType<JobOp>().getWarps()); }

int64_t elementsPerThread(TasksOp tasks) { return tasks.getTile().getUnits() * tasks.getTile().getRows() / kWarpSize; }

int64_t gateCount(TasksOp tasks) {
  int64_t gates = 0;
  for (ProductOp product : tasks.getOps<ProductOp>()) gates += product.gateCount();
  return gates;
}

int64_t rowsPerBlock(JobOp job) {
  StageOp stage = *job.getOps<StageOp>().begin();
  return cast<TasksOp>(stage.getBody()->front()).getTile().getRows();
}

// Rows are an odd number of 16-byte units apart, so that those which a warp reads together lie in different banks.
int64_t sharedPitch(BufferOp buffer, TargetAttr target) {
  if (buffer.getReduction()) return *buffer->getParentOfType<JobOp>().getWarps();
  if (!buffer.getDepth()) return roundUp(buffer.getWidth(), 8) + 4;
  const LayoutAttr layout = layoutOf(buffer, target);
  const int64_t elements = buffer.getWidth() / *buffer.getDepth() * layout.getDepth();
  return elements + (layout.getFragments() ? 16 / layout.elementBytes() : 0);
}

BlockMemory::BlockMemory(JobOp job, TargetAttr target) {
  auto place = [&](Operation* op, int64_t size) {
    offsets[op] = bytes;
    bytes += roundUp(size, 16);
  };
  for (BufferOp buffer : job.getOps<BufferOp>()) {
    if (buffer.getOwned()) continue;
    const int64_t element = buffer.getDepth() ? layoutOf(buffer, target).elementBytes() : 4;
    place(buffer, buffer.copies() * rowsPerBlock(job) * sharedPitch(buffer, target) * element);
  }
  for (TasksOp tasks : allIn<TasksOp>(job)) {
    const int64_t slices = tasks.getTile().getSlices();
    place(tasks, (slices - 1) * tasks.tiles() * gateCount(tasks) * elementsPerThread(tasks) * kWarpSize * 4);
    for (ProductOp product : tasks.getOps<ProductOp>()) {
      const int64_t steps = stepsPerWarp(product, target) - *product.getResidentSteps();
      place(product, tasks.tiles() * slices * steps * product.gateCount() * kWarpSize * 16);
    }
  }
}

}  // namespace rnnc::schedule
