// The launch of a persistent kernel. Neighbouring blocks have one copy of the weights, and take one tile at a time:
// some sequences of one of the scan's groups. Where two scans share the launch, the copies take them in turn.
#include "passes/lower/gpu/scan_writer.h"
#include "passes/lower/gpu/schedules.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

// Scratch memory is sized before the GPU is known. One with more SMs than this leaves the rest idle.
constexpr int64_t kMostMultiprocessors = 256;

struct PersistentLaunch {
  explicit PersistentLaunch(ArrayRef<JobOp> jobs)
      : job(jobs.front()), rows(schedule::sequencesOf(job)), blocksPerTile(job.getBlocks() * std::ssize(jobs)) {
    for (JobOp scan : jobs) {
      scans.emplace_back(scan);
      sharedBytes = std::max(sharedBytes, bytesIn(scan, Space::Shared));
      groupBytes = std::max(groupBytes, schedule::tilesInHand(scan) * bytesIn(scan, Space::Grid));
    }
  }

  bool isGrid() const { return JobOp(job).getSchedule() == Schedule::Grid; }

  /// The most tiles that run at once, whatever the GPU.
  Int mostTiles(Int batch) const {
    const Int tiles = (batch + (rows - 1)) / rows * schedule::groupsAtOnce(job);
    return isGrid() ? min(tiles, std::max<int64_t>(kMostMultiprocessors / blocksPerTile, 1)) : tiles;
  }

  Int bytesFor(Int tiles) const { return tiles * (std::ssize(scans) * groupBytes); }

  std::string comment() const {
    const int64_t blocks = JobOp(job).getBlocks();
    return fmt::format("Every step of {}. {} {}{} and {} the weights on the chip.",
                       scans.size() > 1 ? "two recurrences, side by side" : "a recurrence",
                       blocks > 1 ? fmt::format("{} blocks take", blocks) : "A block takes",
                       rows > 1 ? fmt::format("{} sequences", rows) : "one sequence",
                       schedule::groupsAtOnce(job) > 1 ? " of one group" : "", blocks > 1 ? "keep" : "keeps");
  }

  JobOp job;
  int64_t rows, blocksPerTile;
  SmallVector<schedule::ScanOutline, 2> scans;
  int64_t sharedBytes = 0, groupBytes = 0;
};

}  // namespace

Int gridBytes(ArrayRef<JobOp> scans, Int batch) {
  const PersistentLaunch launch(scans);
  return launch.bytesFor(launch.mostTiles(batch));
}

void emitPersistentScans(Emitter& plan, ArrayRef<JobOp> scans, ArrayRef<Stretch> stretches, Int memory) {
  const GpuProgram& program = stretches.front().program;
  const Frame& frame = stretches.front().frame;
  PersistentLaunch launch(scans);
  JobOp job = launch.job;
  const bool takesAllSteps = job.getAlong() && job.getRate() == rnn::Rate::Step;
  Int tiles = launch.mostTiles(takesAllSteps ? (frame.end - frame.begin) * frame.batch : frame.batch);
  if (launch.isGrid()) {
    tiles = plan.named(min(tiles, plan.wrap(MultiprocessorsOp::create(plan)) / launch.blocksPerTile), "copies");
    // An earlier launch may have left any tags in the mailboxes.
    ClearOp::create(plan, plan.valueOf(memory), plan.valueOf(launch.bytesFor(tiles)));
  }
  KernelWriter kernel(plan, program, frame,
                      program.nameOf("scan_" + stringifySchedule(job.getSchedule()).str(), job.getLabel()),
                      job.getWarps() * kWarpSize, launch.comment());
  Emitter& emit = kernel.emit();
  const Int group = emit.named(kernel.block() / job.getBlocks(), "group");
  const BlockRole role{.rank = emit.named(kernel.block() % job.getBlocks(), "rank"),
                       .tile = group / std::ssize(scans),
                       .tileStep = launch.isGrid() ? kernel.scalar("copies", tiles) : 0,
                       .grid = {memory, group, launch.groupBytes}};
  auto write = [&](size_t scan) {
    kernel.turnTo(stretches[scan]);
    writeScan(kernel, launch.scans[scan], frame, role);
  };
  emit.when(emit.equal(group % std::ssize(scans), 0), [&] { write(0); }, [&] { write(scans.size() - 1); });

  func::FuncOp function = kernel.launch(tiles * launch.blocksPerTile, launch.sharedBytes);
  if (job.getSchedule() == Schedule::Cluster) function->setAttr(kClusterAttribute, job.getBlocksAttr());
  if (launch.isGrid()) function->setAttr(kCooperativeAttribute, emit.getUnitAttr());
  SmallVector<Attribute> numbers;
  for (JobOp scan : scans) {
    if (const Attribute number = scan->getAttr(kScanAttribute)) numbers.push_back(number);
  }
  function->setAttr(kScanAttribute, emit.getArrayAttr(numbers));
}

}  // namespace rnnc::lower
