#include "passes/lower/cpu/fetches.h"

#include "passes/lower/cpu/products.h"
#include "passes/lower/units.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

// More lines than this for each row of a tile would hold up its products.
constexpr int64_t kMostLinesFetched = 32;

/// As LLVM numbers them.
enum class Cache { L2 = 2, L1 = 3 };

void prefetch(JobView& view, ArrayOp array, Int index, Cache cache) {
  memref::PrefetchOp::create(view.emitter(), view.viewOf(array), view.emitter().valueOf(index), /*isWrite=*/false,
                             static_cast<uint32_t>(cache), /*isDataCache=*/true);
}

/// A machine with no vectors has little cache to fill.
bool hasCaches(const JobView& view) { return view.target().getLanes() > 1; }

TasksOp widestProductOf(JobOp job) {
  TasksOp widest;
  for (TasksOp tasks : allIn<TasksOp>(job)) {
    if (hasProducts(tasks) && (!widest || tasks.tiles() > widest.tiles())) widest = tasks;
  }
  return widest;
}

/// What the job touches with little arithmetic beside it.
SetVector<Value> streamedBy(JobOp job) {
  SetVector<Value> memories;
  for (TasksOp tasks : allIn<TasksOp>(job)) {
    for (ProductOp product : tasks.getOps<ProductOp>()) {
      if (ReadOp source = product.buffer().source()) memories.insert(source.getMemory());
    }
    if (hasProducts(tasks) || !tasks.isNeeded()) continue;
    for (ReadOp read : tasks.getOps<ReadOp>()) memories.insert(read.getMemory());
    for (WriteOp write : tasks.getOps<WriteOp>()) memories.insert(write.getMemory());
  }
  return memories;
}

}  // namespace

void fetchArrays(JobView& view, TasksOp tasks, const Span& span) {
  if (!hasCaches(view)) return;
  const int64_t units = span.type.getNumElements();
  auto fetch = [&](Value memory, Start start, bool writing) {
    auto array = memory.getDefiningOp<ArrayOp>();
    if (!array || array.getRate() != rnn::Rate::Step) return;
    // A map that takes whole rows walks straight through memory.
    if (!view.job().isScan() && units >= array.getWidth()) return;
    const Int first = view.indexIn(array, span, writing) + span.unit + offsetOf(start, view.group());
    const bool startsLine =
        (array.getWidth() | start.offset | start.stride | units | tasks.getSegment()) % kFloatsPerLine == 0;
    for (int64_t at = 0; at < units + (startsLine ? 0 : kFloatsPerLine / 2); at += kFloatsPerLine)
      prefetch(view, array, first + at, Cache::L1);
  };
  for (ReadOp read : tasks.getOps<ReadOp>()) {
    if (!read.getUniform()) fetch(read.getMemory(), {read.getOffset(), read.getStride(), read.getShare()}, false);
  }
  for (WriteOp write : tasks.getOps<WriteOp>()) fetch(write.getMemory(), {write.getOffset(), write.getStride()}, true);
}

void fetchNextRows(JobView& view, TasksOp tasks, Span span, Int tile) {
  JobOp job = view.job();
  auto phase = job->getParentOfType<PhaseOp>();
  if (!phase || job.getGroups() || job.getRate() != rnn::Rate::Step || !hasCaches(view)) return;
  if (tasks != widestProductOf(job)) return;
  const Int ahead = job.isScan() ? 1 : view.frame().chunk;
  span.time = phase.getDirection() == rnn::Direction::Reverse ? span.time - ahead : span.time + ahead;
  for (const Value memory : streamedBy(job)) {
    auto array = memory.getDefiningOp<ArrayOp>();
    if (!array || !array.getSlot() || array.getRate() != rnn::Rate::Step || array.getPeriod() || array.getToken())
      continue;
    const int64_t lines = ceilDiv(array.getWidth(), kFloatsPerLine), share = ceilDiv(lines, tasks.tiles());
    if (share > kMostLinesFetched) continue;
    const Int first = view.indexIn(array, span, false) + min(tile * share, lines - share) * kFloatsPerLine;
    for (int64_t line = 0; line < share; ++line) prefetch(view, array, first + line * kFloatsPerLine, Cache::L2);
  }
}

}  // namespace rnnc::lower
