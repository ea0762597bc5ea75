#include "passes/schedule/gpu/cost_model.h"

#include "passes/schedule/gpu/footprint.h"
#include "passes/schedule/gpu/shares.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

constexpr double kSharedPassBytes = 128;
// At the full rate.
constexpr double kCyclesPerMma = 8;
// To load a piece, check its tags and put it away.
constexpr int64_t kInstructionsPerPoll = 16;
// A plan does not choose by T, so a map that goes along its groups is weighed at this one.
constexpr int64_t kUsualSteps = 32;
// And what a launch does once is spread over so many.
constexpr double kStepsOfALaunch = 256;

double real(int64_t number) { return static_cast<double>(number); }

struct Work {
  Duration latency, busy;

  void operator+=(const Work& other) {
    latency += other.latency;
    busy += other.busy;
  }
};

/// Work that each of `warps` warps issues for `issued`, along a chain that takes `chain`.
Work inParallel(int64_t warps, const Duration& issued, const Duration& chain, const Duration& shared = {}) {
  return {longer(longer(chain, std::ceil(real(warps) / kWarpSchedulers) * issued), shared),
          longer(real(warps) / kWarpSchedulers * issued, shared)};
}

Work costOfProduct(ProductOp product, const TaskShare& share, int64_t warps, TargetAttr target) {
  const ProductShare work(product, target);
  const bool mma = usesMma(product.tasks().getTile(), target);
  const double steps = real(work.steps * work.turns), pieces = real(work.piecesPerStep);
  const double streamed = real((work.steps - *product.getResidentSteps()) * work.turns);
  const double loads = real(mma ? ceilDiv(share.rows, kMmaSequences) : share.rows);
  double shuffles = share.units == kWarpSize ? 0 : share.rows > 1 ? 3 * real(share.elements) : 2;
  if (mma) shuffles = share.rows >= kMmaSequences ? 2 * loads : 0;
  shuffles *= real(work.gates * work.turns);

  const Duration perPiece =
      mma ? loads * real(mmaSlowdown(target)) * kMmaIssue : real(4 * share.rows * fmaSlowdown(target)) * kIssue;
  const Duration issued = steps * pieces * perPiece + (steps * loads + streamed * pieces + 4 * shuffles) * kIssue;
  const Duration chain = kSharedLoad + steps / real(work.chains) * (mma ? kMma : 4 * kArithmetic) +
                         (shuffles == 0 ? 0
                          : mma         ? 1
                                        : 2) *
                             kShuffle;
  const double passes = 2 * steps * loads + streamed * pieces * kWarpSize * kPieceBytes / kSharedPassBytes;
  return inParallel(warps, issued, chain, real(warps) * (passes + shuffles) * kSharedPass);
}

Work costOfTasks(const ScanOutline& scan, const TasksOutline& tasks, TargetAttr target) {
  JobOp job = scan.job();
  const TaskShare share(tasks.op);
  const int64_t warps = std::min(share.tiles * share.slices, job.getWarps());
  Work work;
  for (ProductOp product : tasks.products) {
    work += costOfProduct(product, share, isScattered(product) ? job.getWarps() : warps, target);
  }
  if (share.slices > 1 && tasks.gates > 0) {
    const Duration accesses = 2 * real(warps * tasks.gates * share.elements) * kSharedPass;
    work += {kBlockBarrier + 2 * kSharedLoad + accesses, accesses};
  }
  const int64_t lanes = lanesOf(TasksOp(tasks.op).getTile());
  const double instructions = real(tasks.instructions - tasks.termInstructions + tasks.termInstructions / lanes);
  work += inParallel(share.owners, instructions * real(share.held) * kIssue, instructions / 2 * kArithmetic);
  if (!tasks.stepReads.empty() && job.getLookahead() == 0) work.latency += real(share.turns) * kMemoryLoad;
  if (tasks.termInstructions > 0) work.latency += real(llvm::Log2_64(lanes)) * kShuffle;
  if (tasks.contractsSteps) work.latency += real(share.turns) * kMemoryLoad;
  for (FoldOp op : tasks.axisFolds) {
    const FoldShare fold(op);
    const int64_t sums = share.held / fold.tiles * fold.sums;
    work += inParallel(share.owners, real(sums * (2 * fold.shuffles + 1)) * kIssue,
                       real(fold.shuffles) * kShuffle + real(fold.parts) * kArithmetic,
                       real(share.owners * sums * (fold.shuffles + 2)) * kSharedPass);
  }
  for (BufferOp fold : tasks.folds) {
    const double loads = real(BufferShape(scan, fold, target).size) / kWarpSize;
    work += inParallel(job.getWarps(), (2 * loads + 20) * kIssue, 6 * kShuffle + loads * kArithmetic);
  }
  return work;
}

/// In a grid, a block's own part comes through the mailbox too.
double bytesFromOutside(JobOp job, const Transfer& transfer) {
  return real(transfer.bytesReceived) * (job.getSchedule() == Schedule::Grid ? 1 : 1 - 1 / real(job.getBlocks()));
}

/// All but the time in flight, during which a block could compute.
Work costOfTransfer(JobOp job, const Transfer& transfer) {
  const Duration reading = kBlockBarrier + 2 * kSharedLoad;
  if (job.getSchedule() == Schedule::Cluster) {
    const Duration moving = bytesFromOutside(job, transfer) / kSectorBytes * kRemoteSector;
    return {reading + moving, moving};
  }
  const Duration moving = real(transfer.bytesMoved) / kSectorBytes * kSector;
  const Duration polling = real(transfer.trips) * kCachedLoad + real(kInstructionsPerPoll * transfer.polls) * kIssue;
  return {reading + (transfer.runs.empty() ? Duration() : kBlockBarrier) + moving + polling, moving};
}

Work costOfStep(const ScanOutline& scan, ArrayRef<Transfer> transfers, TargetAttr target) {
  JobOp job = scan.job();
  const int64_t lookahead = job.getLookahead();
  // A grid's trip includes the last poll.
  const Duration flight = job.getSchedule() == Schedule::Grid ? kGridTrip + -1 * kCachedLoad : kClusterTrip;
  Work step;
  Duration fetching, flying;
  for (const StageOutline& stage : scan.stages()) {
    const double turns = real(StageOp(stage.op).turns());
    Work work;
    for (const TasksOutline& tasks : stage.tasks) work += costOfTasks(scan, tasks, target);
    // A slot of the ring is fetched again only once its stage has arrived, and is awaited before that stage begins.
    if (lookahead > 0 && stage.readsSteps()) fetching = longer(fetching, work.latency + kMemoryLoad);
    const auto* transfer = llvm::find_if(transfers, [&](const Transfer& some) { return some.holder == stage.op; });
    if (transfer != transfers.end()) {
      work += costOfTransfer(job, *transfer);
      flying += turns * flight;
    } else if (scan.endsWithExchange(stage)) {
      work.latency += job.getSchedule() == Schedule::Lane ? kSharedLoad : kBlockBarrier + kSharedLoad;
    }
    step += {turns * work.latency, turns * work.busy};
  }
  const double tiles = real(tilesInHand(job));
  step = {longer(step.latency + flying, tiles * step.latency), tiles * step.busy};
  if (lookahead > 0) step.latency = longer(step.latency, 1 / real(lookahead) * fetching);
  return step;
}

// For each SM, an A100 or an H100 has about 384 KiB of L2, and an RTX 3080 a fifth of that.
int64_t cacheBytesOf(TargetAttr target) {
  return target.getMultiprocessors() * (target.getArch() == 86 ? 76 : 384) << 10;
}

int64_t residentBlocks(const ScanOutline& scan, TargetAttr target) {
  constexpr int64_t kMostBlocks = 16;
  int64_t registers = RegisterUse(scan, target).registers;
  for (const TasksOutline* tasks : scan.tasks()) {
    for (ProductOp product : tasks->products) {
      const ProductShare share(product, target);
      registers += *product.getResidentSteps() * share.registersPerStep() * share.turns;
    }
  }
  const int64_t byRegisters = kRegistersPerSm / (roundUp(registers, 8) * kWarpSize * scan.job().getWarps());
  const int64_t byMemory = target.getSharedBytes() / (SharedMemory(scan, target).bytes + 1024);
  return std::clamp<int64_t>(std::min(byRegisters, byMemory), 1, kMostBlocks);
}

}  // namespace

int64_t fmaSlowdown(TargetAttr target) { return target.getArch() <= 80 ? 2 : 1; }
int64_t mmaSlowdown(TargetAttr target) { return llvm::is_contained({80, 90, 100, 103}, target.getArch()) ? 1 : 2; }

StepCost::StepCost(JobOp job) : repeats_(1 / real(job.getPeriod())) {
  if (job.isScan()) return;
  if (job.getRate() == rnn::Rate::Step) rowsPerSequence_ = kUsualSteps;
  repeats_ = real(job.groupCount()) / kUsualSteps;
}

StepCost StepCost::persistent(Launch scans, TargetAttr target) {
  JobOp job = scans.front()->job();
  StepCost cost(job);
  cost.rows_ = sequencesOf(job);
  cost.groups_ = groupsAtOnce(job);
  cost.blocks_ = job.getBlocks() * std::ssize(scans);
  cost.resident_ = job.getSchedule() == Schedule::Grid ? 1 : std::numeric_limits<int64_t>::max();
  for (const ScanOutline* scan : scans) {
    const SmallVector<Transfer, 2> transfers = transfersOf(*scan, target);
    double received = 0;
    for (const Transfer& transfer : transfers) {
      if (job.getSchedule() == Schedule::Grid) cost.mailboxBytes_ += tilesInHand(job) * transfer.bytes;
      if (auto stage = dyn_cast<StageOp>(transfer.holder))
        received += real(stage.turns()) * bytesFromOutside(job, transfer);
    }
    cost.bytesReceived_ = std::max(cost.bytesReceived_, real(tilesInHand(job)) * received);
    const Work step = costOfStep(*scan, transfers, target);
    cost.latency_ = longer(cost.latency_, step.latency);
    cost.busy_ = longer(cost.busy_, step.busy);
    cost.resident_ = std::min(cost.resident_, residentBlocks(*scan, target));
  }
  cost.multiprocessors_ = target.getMultiprocessors();
  if (job.getSchedule() == Schedule::Grid) {
    cost.multiprocessors_ = std::max<int64_t>(cost.multiprocessors_ / cost.blocks_, 1) * cost.blocks_;
    cost.cacheBytes_ = cacheBytesOf(target);
  } else if (job.getSchedule() == Schedule::Cluster) {
    cost.multiprocessors_ = std::max<int64_t>(clustersOf(job.getBlocks(), target), 1) * job.getBlocks();
  }
  return cost;
}

StepCost StepCost::stepwise(const ScanOutline& scan, TargetAttr target) {
  const double sms = real(target.getMultiprocessors());
  const double weightBytes = real(target.storageType().getIntOrFloatBitWidth() / 8);
  const double perMma = 16 * 8 * (target.getPrecision() == Precision::Tf32 ? 8 : 16);
  const double fmasPerCycle =
      kWarpSchedulers * (target.getTensorCores() ? perMma / kCyclesPerMma / real(mmaSlowdown(target))
                                                 : kWarpSize / real(fmaSlowdown(target)));
  StepCost cost(scan.job());
  cost.rows_ = 8;
  const int64_t groups = groupsAtOnce(scan.job()), blocks = stepwiseBlocks(scan.job());
  for (const StageOutline& stage : scan.stages()) {
    bool multiplies = false;
    Work work;
    for (const TasksOutline& tasks : stage.tasks) {
      const int64_t width = groups * TasksOp(tasks.op).getWidth();
      for (ProductOp product : tasks.products) {
        const int64_t perUnit = product.gateCount() * product.depth();
        const double weights = real(product.pack().getSets() * product.pack().getWidth() * perUnit);
        work.latency += kLibraryCall + weights * weightBytes / (kSectorBytes * sms) * kLibrarySector;
        work.busy += real(cost.rows_) * real(width * perUnit) / (fmasPerCycle * sms) * kLibraryIssue;
        multiplies = true;
      }
      if (tasks.hasAxes) {
        // Only a row's own blocks share its units, and each of their turns waits for global memory.
        const double perBlock = real(width) / real(groups * std::min(blocks, target.getMultiprocessors()));
        work.latency += std::ceil(perBlock / (kMostWarps * kWarpSize)) * kCachedLoad +
                        perBlock * real(tasks.instructions) / (kWarpSchedulers * kWarpSize) * kIssue;
      }
      // Sums and states pass through global memory.
      const int64_t accesses = 2 * (tasks.gates + std::ssize(tasks.sharedWrites) + 2) + std::ssize(tasks.stepReads) +
                               std::ssize(tasks.results);
      work.busy += real(cost.rows_ * width) / sms *
                   (real(4 * accesses) / kSectorBytes * kSector +
                    real(tasks.instructions) / (kWarpSchedulers * kWarpSize) * kIssue);
    }
    work.latency += multiplies || blocks > 1 || !isa_and_present<StageOp, ExchangeOp>(stage.op->getPrevNode()) ||
                            &stage == scan.stages().begin()
                        ? kGraphKernel
                        : kCachedLoad;
    const double turns = real(StageOp(stage.op).turns());
    cost.latency_ += turns * work.latency;
    cost.busy_ += turns * work.busy;
  }
  return cost;
}

StepCost StepCost::of(ArrayRef<JobOp> scans, TargetAttr target) {
  if (JobOp(scans.front()).getSchedule() == Schedule::Chunk) return chunks(scans.front(), target);
  const auto outlines = llvm::map_to_vector<2>(scans, [](JobOp job) { return ScanOutline(job); });
  if (!JobOp(scans.front()).isPersistent()) return stepwise(outlines.front(), target);
  return persistent(llvm::to_vector_of<const ScanOutline*>(llvm::make_pointer_range(outlines)), target);
}

double StepCost::shareOfGpu(int64_t batch) const {
  return blocks_ == 0 ? 1 : real(blocksFor(batch)) / real(multiprocessors_);
}

int64_t StepCost::blocksPerSm(int64_t batch) const { return ceilDiv(blocksFor(batch), multiprocessors_); }

int64_t StepCost::passes(int64_t batch) const { return blocks_ == 0 ? 1 : (blocksPerSm(batch) - 1) / resident_ + 1; }

Duration StepCost::costOfMailboxes(int64_t batch) const {
  const int64_t bytes = std::min(blocksFor(batch), multiprocessors_) / blocks_ * mailboxBytes_;
  const Duration perByte = 1 / real(kSectorBytes * multiprocessors_) * kSector;
  const Duration clearing = 1 / kStepsOfALaunch * (kGraphKernel + real(bytes) * perByte);
  if (bytes <= cacheBytes_) return clearing;
  // A step takes one of the two copies. What does not stay is written to memory, and a poll waits to have it back.
  return clearing + real(passes(batch)) * (real(bytes - cacheBytes_) * perByte + kMemoryLoad + -1 * kCachedLoad);
}

Duration StepCost::duration(int64_t batch) const {
  if (blocks_ == 0) return repeats_ * (latency_ + real(tilesFor(batch)) * busy_);
  const double perSm = real(blocksPerSm(batch)), waves = real(passes(batch));
  // Blocks on one SM hide some of each other's waits.
  const Duration step = longer(waves * latency_ + (perSm - waves) / 2 * busy_, perSm * busy_);
  return repeats_ * (mailboxBytes_ > 0 ? step + costOfMailboxes(batch) : step);
}

}  // namespace rnnc::schedule
