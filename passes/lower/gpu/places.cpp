// Where a GPU keeps a job's values.
#include "passes/lower/frame.h"
#include "passes/lower/gpu/additions.h"
#include "passes/lower/stages.h"
#include "passes/schedule/gpu/chunks/memory.h"
#include "passes/schedule/gpu/footprint.h"
#include "passes/schedule/gpu/shares.h"
#include "passes/schedule/tiles.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

void placeRegisters(Operation* op, TasksOp tasks) {
  Arena(Space::Registers, 1).place(op, 4 * schedule::TaskShare(tasks).held);
}

void placePersistent(JobOp job, TargetAttr target) {
  const schedule::ScanOutline scan(job);
  Arena grid(Space::Grid, kGpuLineBytes);
  if (job.getSchedule() == Schedule::Grid) {
    for (const schedule::Transfer& transfer : schedule::transfersOf(scan, target))
      grid.place(transfer.holder, transfer.bytes);
  }
  for (const auto& [op, offset, bytes] : schedule::SharedMemory(scan, target).parts) {
    auto buffer = dyn_cast<BufferOp>(op);
    if (!buffer) {
      addPlace(op, PlaceAttr::get(job.getContext(), Space::Shared, offset, bytes, nullptr, 0, 0, 1));
      continue;
    }
    const schedule::BufferShape shape(scan, buffer, target);
    addPlace(op, PlaceAttr::get(job.getContext(), Space::Shared, offset, bytes, shape.element, shape.pitch, shape.depth,
                                scan.copiesOf(buffer)));
  }
  for (BufferOp buffer : scan.buffers()) {
    if (buffer.getOwned()) placeRegisters(buffer, scan.of(buffer).writer);
  }
  const schedule::RegisterUse use(scan, target);
  for (const schedule::TasksOutline* tasks : scan.tasks()) {
    if (!use.hoisting.contains(tasks->op)) continue;
    for (ReadOp read : tasks->fixedReads) placeRegisters(read, tasks->op);
  }
}

void placeChunks(JobOp scan, TargetAttr target) {
  const auto memory = schedule::ChunkMemory::of(scan, target);
  Arena finals(Space::Rows, kGpuLineBytes);
  for (const auto& [buffer, place] : memory.places) {
    addPlace(buffer, place);
    // With it, several blocks can share a sequence's chunks.
    if (memory.globalBytes == 0 && cast<BufferOp>(buffer).getState()) finals.place(buffer, place.getBytes());
  }
}

void spreadStepwise(JobOp job) {
  const int64_t most = schedule::stepwiseWarps(job), blocks = schedule::stepwiseBlocks(job);
  job.setBlocks(blocks);
  for (TasksOp tasks : allIn<TasksOp>(job)) {
    if (!tasks.isNeeded()) continue;
    const int64_t lanes = schedule::lanesForGlobal(tasks, blocks * most * kWarpSize);
    if (lanes > 1) tasks.setTileAttr(TileAttr::get(job.getContext(), kWarpSize / lanes, 1, 1));
    job.setWarps(std::clamp(ceilDiv(tasks.getWidth() * lanes, kWarpSize), job.getWarps(), most));
  }
}

void placeStepwise(JobOp job, TargetAttr target) {
  spreadStepwise(job);
  Arena rows(Space::Rows, 16), fixed(Space::Job, kGpuAlignment);
  auto placeRows = [&](Operation* op, Type element, int64_t pitch, int64_t depth, int64_t copies) {
    rows.place(op, copies * pitch * element.getIntOrFloatBitWidth() / 8, element, pitch, depth, copies);
  };
  const Type f32 = Float32Type::get(job.getContext());
  for (BufferOp buffer : job.getOps<BufferOp>()) {
    if (!buffer.getDepth()) {
      const int64_t width = buffer.getReduction() ? schedule::kMostWarps : schedule::storedWidth(buffer);
      placeRows(buffer, f32, roundUp(width, 8), 0, copiesOf(buffer));
    } else if (!buffer.source()) {
      const int64_t depth = schedule::libraryDepth(*buffer.getDepth());
      placeRows(buffer, target.storageType(), buffer.getWidth() / *buffer.getDepth() * depth, depth, copiesOf(buffer));
    }
  }
  // A scan's ArgumentTable holds arrays, the lengths, T and the chunk's time.
  if (job.isScan()) fixed.place(job, 8 * (std::ssize(arraysReadBy(job)) + std::ssize(arraysWrittenBy(job)) + 3));
  for (ProductOp product : allIn<ProductOp>(job)) {
    const int64_t sums = product.tasks().getWidth() * product.gateCount();
    // With no gaps between them, the parts of all rows are the rows of one product.
    if (!product.destination()) placeRows(product, f32, product.parts() > 1 ? sums : roundUp(sums, 8), 0, 1);
    if (PackOp pack = product.pack(); product.layout().getQuantised())
      fixed.place(product, pack.getSets() * pack.elements() * product.layout().elementBytes());
  }
  // Additions run one after another, so they can use the same memory.
  for (Operation& op : *job.getBody()) {
    if (isa<AddOuterOp, AddRowsOp>(op)) Arena(fixed).place(&op, additionBytes(&op));
  }
}

}  // namespace

int64_t placeGpuJob(JobOp job, TargetAttr target) {
  if (job.getSchedule() == Schedule::Chunk) {
    placeChunks(job, target);
  } else {
    job.isPersistent() ? placePersistent(job, target) : placeStepwise(job, target);
  }
  return bytesIn(job, Space::Job) + bytesIn(job, Space::Rows);
}

}  // namespace rnnc::lower
