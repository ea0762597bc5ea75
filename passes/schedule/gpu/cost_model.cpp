#include "passes/schedule/gpu/cost_model.h"

#include "passes/schedule/gpu/footprint.h"
#include "passes/schedule/gpu/shares.h"
#include "passes/schedule/layouts.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

constexpr double kCyclesPerMicrosecond = 1600;
constexpr double kSchedulers = 4;

// Latencies, in cycles.
constexpr double kArithmetic = 4;
constexpr double kMma = 30;
constexpr double kSharedLoad = 30;
constexpr double kShuffle = 25;
constexpr double kGlobalLoad = 500;
constexpr double kBlockBarrier = 40;
// Its release is a fence of the whole GPU.
constexpr double kClusterBarrier = 800;
// Three trips to L2: the release, the acquire and the copy.
constexpr double kGridBarrier = 2000;
constexpr double kLibraryCall = 2600;
constexpr double kGraphKernel = 1600;

// Rates of one SM.
constexpr double kSharedBytesPerCycle = 128;
constexpr double kGlobalBytesPerCycle = 32;
constexpr double kCyclesPerRemoteStore = 4;
// The share of the peak that cuBLAS reaches: of arithmetic on a large batch, and of L2's bandwidth on a small one.
constexpr double kLibraryEfficiency = 0.5;

double real(int64_t number) { return static_cast<double>(number); }

/// The cycles for which a warp's instruction holds its scheduler's pipe.
double cyclesPerFma(TargetAttr target) { return target.getArch() <= 80 ? 2 : 1; }
double cyclesPerMma(TargetAttr target) { return llvm::is_contained({80, 90, 100, 103}, target.getArch()) ? 8 : 16; }

struct Cycles {
  double latency = 0, busy = 0;

  void operator+=(const Cycles& other) {
    latency += other.latency;
    busy += other.busy;
  }
};

/// Work that each of `warps` warps issues for `issued` cycles, along a chain that takes `chain`.
Cycles inParallel(int64_t warps, double issued, double chain, double sharedCycles = 0) {
  return {std::max({chain, issued * std::ceil(real(warps) / kSchedulers), sharedCycles}),
          std::max(issued * real(warps) / kSchedulers, sharedCycles)};
}

Cycles costOfProduct(ProductOp product, const TaskShare& share, int64_t warps, TargetAttr target) {
  const ProductShare work(product, target);
  const bool mma = target.getTensorCores();
  const double steps = real(work.steps * share.turns), pieces = real(work.piecesPerStep);
  const double streamed = real((work.steps - *product.getResidentSteps()) * share.turns);
  const double loads = mma ? 1 : real(share.rows);
  const double shuffles = mma || share.units == kWarpSize ? 0 : pieces * (share.rows > 1 ? 6 : 2);

  const double perPiece = mma ? cyclesPerMma(target) : 4 * real(share.rows) * cyclesPerFma(target);
  const double issued = steps * (pieces * perPiece + loads) + streamed * pieces + 4 * shuffles;
  const double chain =
      kSharedLoad + steps / real(work.chains) * (mma ? kMma : 4 * kArithmetic) + (shuffles > 0 ? 2 * kShuffle : 0);
  const double shared = 2 * steps * loads + streamed * pieces * kWarpSize * kPieceBytes / kSharedBytesPerCycle;
  return inParallel(warps, issued, chain, real(warps) * (shared + shuffles));
}

Cycles costOfTasks(const ScanOutline& scan, const TasksOutline& tasks, TargetAttr target) {
  JobOp job = scan.job();
  const TaskShare share(tasks.op);
  const int64_t warps = std::min(share.tiles * share.slices, job.getWarps());
  Cycles cycles;
  for (ProductOp product : tasks.products) cycles += costOfProduct(product, share, warps, target);
  if (share.slices > 1 && tasks.gates > 0) {
    const double accesses = 2 * real(warps * tasks.gates * share.elements);
    cycles += {kBlockBarrier + 2 * kSharedLoad + accesses, accesses};
  }
  const double instructions = real(tasks.instructions);
  cycles += inParallel(share.owners, instructions * real(share.held), instructions * kArithmetic / 2);
  if (!tasks.stepReads.empty() && job.getLookahead() == 0) cycles.latency += kGlobalLoad * real(share.turns);
  for (BufferOp fold : tasks.folds) {
    const double loads = real(BufferShape(scan, fold, target).size) / kWarpSize;
    cycles += inParallel(job.getWarps(), 2 * loads + 20, 6 * kShuffle + kArithmetic * loads);
  }
  if (job.getSchedule() == Schedule::Cluster) {
    const int64_t stores =
        (std::ssize(tasks.sharedWrites) * share.held + std::ssize(tasks.folds)) * share.owners * job.getBlocks();
    cycles += {real(stores) * kCyclesPerRemoteStore, real(stores) * kCyclesPerRemoteStore};
  }
  return cycles;
}

double costOfExchange(const ScanOutline& scan, const StageOutline& stage, TargetAttr target) {
  const Schedule schedule = scan.job().getSchedule();
  if (schedule == Schedule::Lane) return kSharedLoad;
  if (schedule == Schedule::Block) return kBlockBarrier + kSharedLoad;
  if (schedule == Schedule::Cluster) return kClusterBarrier;
  int64_t bytes = 0;
  for (BufferOp buffer : stage.completes) bytes += BufferShape(scan, buffer, target).bytes();
  // Signals reach their counter one after another.
  return kGridBarrier + real(bytes) / kGlobalBytesPerCycle + real(2 * scan.job().getBlocks());
}

int64_t residentBlocks(const ScanOutline& scan, TargetAttr target) {
  constexpr int64_t kMostBlocks = 16;
  int64_t registers = RegisterUse(scan, target).registers;
  for (const TasksOutline* tasks : scan.tasks()) {
    for (ProductOp product : tasks->products) {
      registers += *product.getResidentSteps() * ProductShare(product, target).piecesPerStep *
                   TaskShare(tasks->op).turns * kPieceBytes / 4;
    }
  }
  const int64_t byRegisters = kRegistersPerSm / (roundUp(registers, 8) * kWarpSize * scan.job().getWarps());
  const int64_t byMemory = target.getSharedBytes() / (SharedMemory(scan, target).bytes + 1024);
  return std::clamp<int64_t>(std::min(byRegisters, byMemory), 1, kMostBlocks);
}

}  // namespace

StepCost StepCost::persistent(Launch scans, TargetAttr target) {
  JobOp job = scans.front()->job();
  StepCost cost;
  cost.rows_ = rowsOf(job);
  cost.blocks_ = job.getBlocks() * std::ssize(scans);
  cost.resident_ = job.getSchedule() == Schedule::Grid ? 1 : std::numeric_limits<int64_t>::max();
  for (const ScanOutline* scan : scans) {
    Cycles cycles;
    for (const StageOutline& stage : scan->stages()) {
      for (const TasksOutline& tasks : stage.tasks) cycles += costOfTasks(*scan, tasks, target);
      if (scan->endsWithExchange(stage)) cycles.latency += costOfExchange(*scan, stage, target);
    }
    const int64_t lookahead = scan->job().getLookahead();
    cost.latency_ = std::max({cost.latency_, cycles.latency, lookahead > 0 ? kGlobalLoad / real(lookahead) : 0});
    cost.busy_ = std::max(cost.busy_, cycles.busy);
    cost.resident_ = std::min(cost.resident_, residentBlocks(*scan, target));
  }
  // A cluster lies within one group of SMs, which leaves some over.
  const int64_t all = target.getMultiprocessors();
  const int64_t together = job.getSchedule() == Schedule::Lane ? 1 : job.getBlocks();
  if (job.getSchedule() == Schedule::Grid) {
    cost.multiprocessors_ = std::max<int64_t>(all / cost.blocks_, 1) * cost.blocks_;
  } else {
    const int64_t usable = job.getSchedule() == Schedule::Cluster ? all - all / 32 : all;
    cost.multiprocessors_ = std::max<int64_t>(usable / together, 1) * together;
  }
  return cost;
}

StepCost StepCost::stepwise(const ScanOutline& scan, TargetAttr target) {
  const double sms = real(target.getMultiprocessors());
  const double weightBytes = real(storageType(target).getIntOrFloatBitWidth() / 8);
  const double perMma = 16 * 8 * (target.getPrecision() == Precision::Tf32 ? 8 : 16);
  const double fmasPerCycle =
      kSchedulers * (target.getTensorCores() ? perMma / cyclesPerMma(target) : kWarpSize / cyclesPerFma(target));
  StepCost cost;
  cost.rows_ = 8;
  for (const StageOutline& stage : scan.stages()) {
    bool multiplies = false;
    for (const TasksOutline& tasks : stage.tasks) {
      const int64_t width = TasksOp(tasks.op).getWidth();
      for (ProductOp product : tasks.products) {
        const double weights = real(width * product.gateCount() * product.depth());
        cost.latency_ += kLibraryCall + weights * weightBytes / (kGlobalBytesPerCycle * kLibraryEfficiency * sms);
        cost.busy_ += real(cost.rows_) * weights / (fmasPerCycle * kLibraryEfficiency * sms);
        multiplies = true;
      }
      // Sums and states pass through global memory.
      const int64_t accesses = 2 * (tasks.gates + std::ssize(tasks.sharedWrites) + 2) + std::ssize(tasks.stepReads) +
                               std::ssize(tasks.results);
      cost.busy_ += real(cost.rows_ * width) / sms *
                    (real(4 * accesses) / kGlobalBytesPerCycle + real(tasks.instructions) / (kSchedulers * kWarpSize));
    }
    cost.latency_ += multiplies || &stage == scan.stages().begin() ? kGraphKernel : kGlobalLoad;
  }
  return cost;
}

double StepCost::shareOfGpu(int64_t batch) const {
  return blocks_ == 0 ? 1 : real(ceilDiv(batch, rows_) * blocks_) / real(multiprocessors_);
}

double StepCost::microseconds(int64_t batch) const {
  const int64_t tiles = ceilDiv(batch, rows_);
  if (blocks_ == 0) return (latency_ + busy_ * real(tiles)) / kCyclesPerMicrosecond;
  const int64_t perSm = ceilDiv(tiles * blocks_, multiprocessors_), waves = ceilDiv(perSm, resident_);
  // Blocks on one SM hide some of each other's waits.
  const double shared = busy_ * real(perSm);
  return std::max(real(waves) * latency_ + (shared - busy_ * real(waves)) / 2, shared) / kCyclesPerMicrosecond;
}

}  // namespace rnnc::schedule
