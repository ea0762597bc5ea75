#include "passes/schedule/gpu/footprint.h"

#include "passes/schedule/gpu/shares.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

// Counters, lengths, operand fragments and the temporaries of the activations.
constexpr int64_t kWorkingRegisters = 48;
constexpr int64_t kMostHoisted = 32;
constexpr int64_t kMostDeferred = 32;

// Those that are idle while a thread polls.
constexpr int64_t kIdleRegisters = 16;

/// A thread's rows share what is constant.
int64_t fixedValues(const TasksOutline& tasks, const TaskShare& share) {
  int64_t values = 0;
  for (ReadOp read : tasks.fixedReads) {
    const bool constant = read.getMemory().getDefiningOp<ArrayOp>().getRate() == rnn::Rate::Constant;
    values += constant && share.rows > 1 ? share.turns : share.valuesOf(read);
  }
  return values;
}

int64_t sumRegisters(const TasksOutline& tasks, const TaskShare& taskShare, TargetAttr target) {
  int64_t sums = 0;
  for (FoldOp fold : tasks.axisFolds) {
    const FoldShare share(fold);
    sums += taskShare.held / share.tiles * share.sums;
  }
  for (ProductOp product : tasks.products) {
    const ProductShare share(product, target);
    sums += share.chains * share.gates * share.sumsPerGate;
  }
  return sums;
}

// Blocks send whole words, so a word of 16-bit elements must have one writer.
bool hasWholeWords(BufferOp operand) {
  const int64_t width = operand.getWidth(), depth = *operand.getDepth();
  return (depth == width || depth % 2 == 0) && llvm::all_of(operand->getUsers(), [&](Operation* user) {
           auto write = dyn_cast<WriteOp>(user);
           if (!write) return true;
           auto tasks = cast<TasksOp>(write->getParentOp());
           const bool endsRow = tasks.segments() == 1 && write.getOffset() + tasks.getWidth() == width;
           return write.getOffset() % 2 == 0 && (tasks.getSegment() % 2 == 0 || endsRow);
         });
}

}  // namespace

RegisterUse::RegisterUse(const ScanOutline& scan, TargetAttr target) {
  const Schedule schedule = scan.job().getSchedule();
  int64_t hoisted = 0, busiest = 0, addresses = 0;
  for (const StageOutline& stage : scan.stages()) {
    const bool signals = (schedule == Schedule::Cluster || schedule == Schedule::Grid) && scan.endsWithExchange(stage);
    int64_t deferred = 0, sums = 0;
    for (const TasksOutline& tasks : stage.tasks) {
      const TaskShare share(tasks.op);
      auto grant = [&](DenseSet<Operation*>& granted, int64_t& used, int64_t wanted, int64_t most) {
        if (wanted == 0 || used + wanted > most) return;
        granted.insert(tasks.op);
        used += wanted;
      };
      grant(hoisting, hoisted, fixedValues(tasks, share), kMostHoisted);
      if (signals) grant(deferring, deferred, std::ssize(tasks.results) * share.held, kMostDeferred);
      const int64_t inputs = std::min(std::ssize(tasks.stepReads) * share.held / share.turns, kWorkingRegisters / 2);
      sums = std::max(sums, sumRegisters(tasks, share, target) + inputs);
      addresses = std::max(addresses, 2 * (std::ssize(tasks.stepReads) + std::ssize(tasks.results)));
    }
    busiest = std::max({busiest, sums, deferred});
  }
  const int64_t tiles = tilesInHand(scan.job());
  int64_t places = 0;
  for (const Transfer& transfer : transfersOf(scan, target)) {
    if (isa<JobOp>(transfer.holder)) continue;
    busiest = std::max(busiest, transfer.registers - kIdleRegisters);
    // The count of its uses, and where the pieces go.
    places += tiles + 2 + (transfer.runs.empty() ? 0 : std::min(transfer.polls, kMostPolled));
  }
  registers = kWorkingRegisters + hoisted + busiest + places + std::min(addresses, kWorkingRegisters / 2);
  for (BufferOp buffer : scan.buffers()) {
    if (buffer.getOwned()) registers += tiles * TaskShare(scan.of(buffer).writer).held;
    if (buffer.getReduction()) registers += tiles * rowsOf(scan.job()) / rowLanesOf(scan.job());
  }
}

// Up to eight rows divide the banks between them, so that those which a warp reaches together do not conflict.
BufferShape::BufferShape(const ScanOutline& scan, BufferOp buffer, TargetAttr target)
    : element(Float32Type::get(buffer.getContext())) {
  const int64_t rows = rowsOf(scan.job());
  const ProductOp scattered = scatteredReaderOf(buffer);
  if (buffer.getDepth() && usesMma(TasksOp(scan.of(buffer).writer).getTile(), target) &&
      (scan.job().getBlocks() == 1 || scattered || hasWholeWords(buffer))) {
    element = target.storageType();
  }
  if (buffer.getReduction()) {
    pitch = scan.job().getBlocks() * TaskShare(scan.of(buffer).writer).owners;
  } else {
    for (ProductOp product : scan.of(buffer).products) depth = std::max(depth, paddedDepth(product, target));
    pitch = depth ? buffer.getWidth() / *buffer.getDepth() * depth : roundUp(storedWidth(buffer), 8);
    if (scattered) {
      const ScatterShare share(scattered, target);
      pitch = depth = share.parts * share.window;
    }
    const int64_t shift = kWarpSize * 4 / std::min(rows, kMmaSequences) / elementBytes();
    if (rows > 1) pitch = roundUp(pitch, 2 * shift) + shift;
  }
  size = roundUp(rows * pitch, kSectorBytes / elementBytes());
}

SharedMemory::SharedMemory(const ScanOutline& scan, TargetAttr target) {
  auto place = [&](Operation* op, int64_t size) {
    if (size > 0) parts.push_back({op, std::exchange(bytes, bytes + size), size});
  };
  for (BufferOp buffer : scan.buffers()) {
    if (!buffer.getOwned()) place(buffer, scan.copiesOf(buffer) * BufferShape(scan, buffer, target).bytes());
  }
  // What a whole warp reaches at once starts at the first bank.
  bytes = roundUp(bytes, kWarpSize * 4);
  if (scan.job().getSchedule() == Schedule::Cluster) {
    for (const Transfer& transfer : transfersOf(scan, target))
      place(transfer.holder, roundUp(transfer.bytes, kWarpSize * 4));
  }
  for (const TasksOutline* tasks : scan.tasks()) {
    const TaskShare share(tasks->op);
    const int64_t slots = share.tiles * share.slices;
    place(tasks->op, share.slices > 1 ? slots * tasks->gates * share.elements * kWarpSize * 4 : 0);
    for (ReadOp read : tasks->stepReads) {
      const int64_t ring = scan.job().getLookahead() * share.valuesOf(read) * share.owners * kWarpSize * 4;
      place(read, ring);
      ringBytes += ring;
    }
  }
  if (scan.job().getInterleaved()) {
    tileBytes = bytes;
    for (Part& part : parts) part.offset += tileBytes;
    bytes *= 2;
    ringBytes *= 2;
  }
  for (const TasksOutline* tasks : scan.tasks()) {
    for (ProductOp product : tasks->products) {
      const ProductShare work(product, target);
      place(product, (work.steps - *product.getResidentSteps()) * work.bytesPerStep());
    }
  }
}

}  // namespace rnnc::schedule
