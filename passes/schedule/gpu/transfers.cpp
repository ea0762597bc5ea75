#include "passes/schedule/gpu/transfers.h"

#include <numeric>

#include "passes/schedule/gpu/footprint.h"
#include "passes/schedule/gpu/shares.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

bool isSharedState(BufferOp buffer) { return buffer.getState() && !buffer.getOwned(); }

/// What has written to `buffer` since it was last whole.
SmallVector<Operation*> writersOf(const ScanOutline& scan, const StageOutline& last, BufferOp buffer) {
  SmallVector<Operation*> writers;
  for (const StageOutline& stage : scan.stages()) {
    for (const TasksOutline& tasks : stage.tasks) {
      for (Operation& op : *TasksOp(tasks.op).getBody()) {
        if (isa<WriteOp, AccumulateOp, FoldOp>(op) && op.getOperand(1) == buffer.getResult()) writers.push_back(&op);
      }
    }
    if (&stage == &last) break;
    if (llvm::is_contained(stage.completes, buffer)) writers.clear();
  }
  // A reduction's terms are published together.
  if (buffer.getReduction()) writers.truncate(1);
  return writers;
}

}  // namespace

Run::Run(const ScanOutline& scan, Operation* writer, TargetAttr target)
    : buffer(writer->getOperand(1).getDefiningOp<BufferOp>()), lines(rowsOf(scan.job())), grain(kPieceBytes) {
  auto tasks = cast<TasksOp>(writer->getParentOp());
  const TaskShare share(tasks);
  const BufferShape shape(scan, buffer, target);
  const int64_t blocks = scan.job().getBlocks();
  elementBytes_ = shape.elementBytes();
  pitch = shape.pitch * elementBytes_;
  tiles_ = tasks.tiles();
  tilesPerBlock_ = share.tiles;
  tilesPerSegment_ = tasks.tilesPerSegment();
  segment_ = tasks.getSegment();
  units_ = share.units;
  int64_t turns = 1;
  if (auto write = dyn_cast<WriteOp>(writer)) {
    offset_ = write.getOffset();
    if (write.getTurn()) {
      turn = write.getTurn().getDefiningOp<BufferOp>();
      stride_ = write.getStride();
      turns = write->getParentOfType<LoopOp>().getTurns();
    }
    depth_ = buffer.getDepth().value_or(1);
    padding_ = buffer.getDepth() ? shape.depth - depth_ : 0;
  } else if (auto fold = dyn_cast<FoldOp>(writer)) {
    span_ = FoldShare(fold).span;
    inner_ = fold.getInner();
  } else {
    // A line has the parts of the rows that neighbouring lanes hold, warp after warp.
    const int64_t rowLanes = rowLanesOf(scan.job());
    lines /= rowLanes;
    pitch *= rowLanes;
    tiles_ = tilesPerSegment_ = blocks;
    tilesPerBlock_ = 1;
    units_ = share.owners * rowLanes;
    segment_ = blocks * units_;
  }
  grain = std::gcd(grain, pitch);
  int64_t shortest = std::numeric_limits<int64_t>::max();
  for (int64_t at = 0; at < turns; ++at) {
    // Turns differ only in their alignment, and in the padding that they pass.
    if (at == 2 && (padding_ == 0 || depth_ == buffer.getWidth())) at = turns - 1;
    const int64_t first = start<int64_t>(0, at);
    int64_t begin = first;
    for (int64_t rank = 1; rank <= blocks; ++rank) {
      const int64_t end = start(rank, at);
      longestPart = std::max(longestPart, end - begin);
      skipsBlocks |= end == begin;
      while ((begin | end) % grain != 0) grain /= 2;
      begin = end;
    }
    length = std::max(length, begin - first);
    shortest = std::min(shortest, begin - first);
  }
  slack = length - shortest;
  assert(grain >= 4 && "blocks cannot share a word");
}

Partials::Partials(ProductOp op, TargetAttr target) : product(op) {
  auto job = op->getParentOfType<JobOp>();
  const TaskShare share(op.tasks());
  const int64_t floats = op.gateCount() * share.elements, blocks = job.getBlocks();
  const bool isGrid = job.getSchedule() == Schedule::Grid;
  isTight = isGrid && target.getPrecision() != Precision::F32 && floats % 2 == 0;
  width = std::gcd<int64_t>(floats, isGrid && !isTight ? 2 : 4);
  pieces = floats / width;
  sources = ceilDiv(blocks, share.slices);
  isEven = sources * share.slices == blocks;
  sharers = lanesOf(op.tasks().getTile());
  slots = kWarpSize / sharers;
  tileBytes = floats * slots * 4;
  copyBytes = share.tiles * blocks * tileBytes * (isGrid ? blocks * (isTight ? 1 : 2) : 1);
}

Transfer::Transfer(const ScanOutline& scan, const StageOutline* stage, TargetAttr target) {
  JobOp job = scan.job();
  holder = stage ? StageOp(stage->op).getOperation() : job.getOperation();
  for (BufferOp buffer : scan.buffers()) {
    if (stage ? !llvm::is_contained(stage->completes, buffer) : !isSharedState(buffer)) continue;
    if (const ProductOp product = scatteredReaderOf(buffer)) {
      partials.emplace_back(product, target);
      continue;
    }
    const StageOutline& last = stage ? *stage : scan.stages()[scan.of(buffer).lastWrite];
    for (Operation* writer : writersOf(scan, last, buffer)) runs.emplace_back(scan, writer, target);
  }
  const int64_t blocks = job.getBlocks();
  const bool isGrid = job.getSchedule() == Schedule::Grid;
  callsRoll = partials.empty() && llvm::all_of(runs, std::mem_fn(&Run::skipsBlocks));
  int64_t ownBytes = 0;
  for (const Run& run : runs) {
    grain = std::min(grain, run.grain);
    bytesReceived += run.lines * run.length;
    ownBytes += run.lines * run.longestPart;
  }
  bytes = 2 * kMeterBytes + (callsRoll ? roundUp(2 * blocks * 4, kPieceBytes) : 0);
  if (isGrid) {
    pieces = bytesReceived / grain + (callsRoll ? blocks : 0);
    copyBytes = roundUp(2 * grain * pieces, kGpuLineBytes);
    bytes = 2 * copyBytes;
    bytesMoved = 2 * (bytesReceived + ownBytes);
    polls = ceilDiv(pieces, job.getWarps() * kWarpSize);
    registers = std::min(polls, kMostPolled) * grain / 2;
    trips = ceilDiv(polls, kMostPolled);
  }
  for (Partials& sums : partials) {
    const TaskShare share(sums.product.tasks());
    const int64_t received = share.tiles * blocks * sums.tileBytes, tags = sums.isTight ? 1 : 2;
    sums.offset = roundUp(bytes, kGpuLineBytes);
    bytes = sums.offset + 2 * sums.copyBytes;
    bytesReceived += received;
    if (!isGrid) continue;
    const int64_t count = sums.sources * sums.pieces;
    bytesMoved += 2 * tags * received;
    polls += share.turns * count;
    registers = std::max(registers, std::min(count, kMostPolled) * sums.width * tags);
    trips += share.turns * ceilDiv(count, kMostPolled);
  }
}

SmallVector<Transfer, 2> transfersOf(const ScanOutline& scan, TargetAttr target) {
  SmallVector<Transfer, 2> transfers;
  const Schedule schedule = scan.job().getSchedule();
  if (schedule != Schedule::Cluster && schedule != Schedule::Grid) return transfers;
  for (const StageOutline& stage : scan.stages()) {
    // No other block writes the shared memory of one in a grid, so its own barrier keeps writes behind reads.
    if (schedule == Schedule::Grid ? !stage.completes.empty() : scan.endsWithExchange(stage)) {
      transfers.emplace_back(scan, &stage, target);
    }
  }
  if (llvm::any_of(scan.buffers(), isSharedState)) transfers.emplace_back(scan, nullptr, target);
  return transfers;
}

}  // namespace rnnc::schedule
