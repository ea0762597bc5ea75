#include "passes/schedule/gpu/tilings.h"

#include "passes/schedule/gpu/footprint.h"
#include "passes/schedule/gpu/shares.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

constexpr int64_t kRegistersPerThread = 255;
// Eight warps can each have 255 registers, which holds the most weights.
constexpr int64_t kBestWarps = 8;
constexpr int64_t kLoneWarps = 4;
constexpr int64_t kShortestSlice = 2;
// Past this, a deeper ring of inputs would keep other blocks off the SM.
constexpr int64_t kLargestDeepRing = 32 << 10;

int64_t tilesOf(TasksOp tasks, int64_t units) { return tasks.segments() * ceilDiv(tasks.getSegment(), units); }

bool anyScan(Launch scans, bool (ScanOutline::*has)() const) {
  return llvm::any_of(scans, [&](const ScanOutline* scan) { return (scan->*has)(); });
}

bool spansBlocks(Schedule schedule) { return schedule == Schedule::Cluster || schedule == Schedule::Grid; }

// Few rows spread a small batch over more SMs. Many are for weights of which the GPU holds few copies.
SmallVector<std::pair<int64_t, int64_t>> shapesFor(Schedule schedule, Launch scans, TargetAttr target) {
  if (!anyScan(scans, &ScanOutline::hasProducts)) return {{kWarpSize, 1}};
  if (!target.getTensorCores()) return {{kWarpSize, 1}, {8, 1}, {16, 2}, {8, 4}, {8, 8}, {16, 8}};
  // Tensor cores do nothing for a contraction, and eight sequences of a matrix state may not fit.
  if (anyScan(scans, &ScanOutline::hasAxes)) return {{kWarpSize, 1}, {8, 1}, {16, 8}};
  if (!spansBlocks(schedule)) return {{16, 2}, {16, 4}, {16, 8}};
  return {{16, 2}, {16, 4}, {16, 8}, {16, 16}, {16, 32}};
}

// A tile's last stages run late, in the next turn of the time loop, where the ring of inputs has no place for them.
bool canInterleave(const ScanOutline* scan) {
  return scan->job().getOps<LoopOp>().empty() && llvm::none_of(scan->tail(), std::mem_fn(&StageOutline::readsSteps));
}

int64_t fewestTiles(Launch scans, int64_t units) {
  int64_t fewest = std::numeric_limits<int32_t>::max();
  for (const ScanOutline* scan : scans) {
    for (const TasksOutline* tasks : scan->tasks()) fewest = std::min(fewest, tilesOf(tasks->op, units));
  }
  return fewest;
}

std::set<int64_t> blockCountsFor(Schedule schedule, Launch scans, int64_t units, TargetAttr target) {
  const bool hasProducts = anyScan(scans, &ScanOutline::hasProducts);
  std::set<int64_t> widths;
  for (const ScanOutline* scan : scans) {
    for (const TasksOutline* tasks : scan->tasks()) {
      if (tasks->gates > 0 || tasks->hasAxes || !hasProducts) widths.insert(tilesOf(tasks->op, units));
    }
  }
  if (schedule == Schedule::Block) return {1};
  if (schedule == Schedule::Lane) {
    return {anyScan(scans, &ScanOutline::exchanges) ? 1 : ceilDiv(*widths.rbegin(), kLoneWarps)};
  }
  // More blocks help only where they leave each one fewer tiles.
  const int64_t most =
      schedule == Schedule::Cluster ? kLargestCluster : target.getMultiprocessors() / std::ssize(scans);
  std::set<int64_t> counts = {2};
  for (const int64_t tiles : widths) {
    for (int64_t blocks = 3; blocks <= most; ++blocks) {
      if (schedule == Schedule::Cluster && clustersOf(blocks, target) == 0) break;
      if (ceilDiv(tiles, blocks) < ceilDiv(tiles, blocks - 1)) counts.insert(blocks);
    }
  }
  return counts;
}

// Tasks of one width have the same tiles and slices, so that an element has the same owner in every stage.
int64_t slicesFor(const Tiling& tiling, const ScanOutline& scan, TasksOp tasks, TargetAttr target) {
  const int64_t spare = tiling.mostWarps / ceilDiv(tilesOf(tasks, tiling.units), tiling.blocks);
  const int64_t depth = stepDepth(TileAttr::get(tasks.getContext(), tiling.units, tiling.rows, 1), target);
  int64_t steps = 0;
  for (const StageOutline& stage : scan.stages()) {
    for (const TasksOutline& other : stage.tasks) {
      if (TasksOp(other.op).getWidth() != tasks.getWidth()) continue;
      for (ProductOp product : other.products) {
        // A slice of a scattered product takes the sums of one block or more.
        steps =
            std::max(steps, isScattered(product) ? kShortestSlice * tiling.blocks : ceilDiv(product.depth(), depth));
      }
    }
  }
  if (spare < 2 || (steps > 0 && !tiling.splitsDepth)) return 1;
  // With no products to join, warps can share a tile's elements at no cost.
  const int64_t elements = ceilDiv(tiling.units * tiling.rows, kWarpSize);
  if (steps == 0) return static_cast<int64_t>(llvm::bit_floor<uint64_t>(std::min(spare, elements)));
  return ceilDiv(steps, std::max(ceilDiv(steps, spare), kShortestSlice));
}

// Where no product fixes the tile, spare lanes share the terms of contractions.
int64_t unitsFor(const Tiling& tiling, const ScanOutline& scan, int64_t width) {
  const auto peers = llvm::filter_to_vector(
      scan.tasks(), [&](const TasksOutline* tasks) { return TasksOp(tasks->op).getWidth() == width; });
  if (tiling.rows > 1 || !scan.hasAxes() || llvm::any_of(peers, [](auto* tasks) { return tasks->gates > 0; })) {
    return tiling.units;
  }
  int64_t lanes = 1;
  for (const TasksOutline* tasks : peers) {
    if (!tasks->axisFolds.empty()) return kWarpSize;
    lanes = std::max(lanes, lanesFor(tasks->op, tiling.blocks * tiling.mostWarps * kWarpSize));
  }
  return kWarpSize / lanes;
}

/// Whether it has all that RNNC_GPU_TILES lists, such as `rows=4,interleaved`.
bool isAskedFor(const Tiling& tiling, StringRef asked) {
  const std::string has = fmt::format(",units={},rows={},blocks={},warps={},{},{},", tiling.units, tiling.rows,
                                      tiling.blocks, tiling.mostWarps, tiling.splitsDepth ? "split" : "unsplit",
                                      tiling.interleaved ? "interleaved" : "single");
  return llvm::all_of(llvm::split(asked, ','),
                      [&](StringRef word) { return StringRef(has).contains(("," + word + ",").str()); });
}

/// Returns the warps that the scan needs.
int64_t setTiles(const Tiling& tiling, const ScanOutline& scan, TargetAttr target) {
  int64_t warps = 1;
  // Whether a product is scattered depends on its tiles, and its slices on that.
  for (const TasksOutline* outline : scan.tasks()) {
    TasksOp(outline->op).setTileAttr(TileAttr::get(target.getContext(), tiling.units, tiling.rows, 1));
  }
  DenseMap<int64_t, TileAttr> tilesByWidth;
  for (const TasksOutline* outline : scan.tasks()) {
    TasksOp tasks = outline->op;
    TileAttr& tile = tilesByWidth[tasks.getWidth()];
    if (!tile) {
      tile = TileAttr::get(tasks.getContext(), unitsFor(tiling, scan, tasks.getWidth()), tiling.rows,
                           slicesFor(tiling, scan, tasks, target));
    }
    tasks.setTileAttr(tile);
    const int64_t tiles = ceilDiv(tasks.tiles(), tiling.blocks);
    warps = std::max(warps, ceilDiv(tiles, ceilDiv(tiles, tiling.mostWarps)) * tile.getSlices());
  }
  return warps;
}

/// Returns the registers that are left.
int64_t placeWeights(const ScanOutline& scan, TargetAttr target, int64_t spare) {
  int64_t wanted = 0, passing = 0;
  SmallVector<std::pair<ProductOp, ProductShare>> products;
  for (const TasksOutline* tasks : scan.tasks()) {
    for (ProductOp product : tasks->products) products.emplace_back(product, ProductShare(product, target));
  }
  for (const auto& [product, share] : products) {
    wanted += share.registersPerStep() * share.turns * share.steps;
    passing = std::max(passing, share.registersPerStep());
  }
  // Weights that come from shared memory need a step's worth of registers to pass through.
  if (wanted > spare) spare -= passing;
  for (auto& [product, share] : products) {
    const int64_t registers = share.registersPerStep() * share.turns;
    const int64_t steps = std::clamp<int64_t>(spare / registers, 0, share.steps);
    product.setResidentSteps(steps);
    spare -= steps * registers;
  }
  return spare;
}

/// Returns the bytes of shared memory. The shorter a step is, the more of them a read from memory takes. With only one
/// in the ring, a read has just the exchange to arrive in.
int64_t setLookahead(const ScanOutline& scan, TargetAttr target) {
  JobOp job = scan.job();
  for (int64_t steps = !scan.exchanges() ? 8 : job.getSchedule() == Schedule::Grid ? 2 : 4;; steps /= 2) {
    job.setLookahead(steps);
    const SharedMemory memory(scan, target);
    if (steps == 0 ||
        (memory.bytes <= target.getSharedBytes() && (steps <= 2 || memory.ringBytes <= kLargestDeepRing))) {
      return memory.bytes;
    }
  }
}

}  // namespace

int64_t oldestArchFor(Schedule schedule) {
  return schedule == Schedule::Cluster ? 90 : schedule == Schedule::Grid || schedule == Schedule::Chunk ? 80 : 75;
}

// A cluster lies within one group of SMs, which leaves some over. Groups hold whole pairs. Where no driver has said how
// many, the share is that of an H100 SXM: 120 of 132, in groups that hold one of the larger clusters each.
int64_t clustersOf(int64_t blocks, TargetAttr target) {
  if (const DenseI64ArrayAttr known = target.getClusters()) return known[blocks - 1];
  const int64_t all = target.getMultiprocessors(), reached = blocks <= 2 ? all : all - all / 11;
  if (blocks <= kPortableCluster) return reached / blocks;
  return llvm::is_contained({90, 100, 103}, target.getArch()) ? reached / kLargestCluster : 0;
}

std::optional<std::string> obstacleTo(Schedule schedule, Launch scans, TargetAttr target) {
  if (!spansBlocks(schedule)) return std::nullopt;
  const int64_t arch = oldestArchFor(schedule);
  if (target.getArch() < arch) return fmt::format("it needs sm_{} or later, not sm_{}", arch, target.getArch());
  if (!llvm::all_of(scans, [](const ScanOutline* scan) { return scan->exchanges(); })) {
    return "its units exchange nothing";
  }
  if (target.getMultiprocessors() < 2 * std::ssize(scans)) return "the GPU has too few SMs";
  return std::nullopt;
}

SmallVector<Tiling> tilingsFor(Schedule schedule, Launch scans, TargetAttr target) {
  SmallVector<Tiling> tilings;
  const bool interleaves = spansBlocks(schedule) && llvm::all_of(scans, canInterleave);
  for (const auto& [units, rows] : shapesFor(schedule, scans, target)) {
    for (const int64_t blocks : blockCountsFor(schedule, scans, units, target)) {
      if (schedule == Schedule::Lane) {
        tilings.push_back({schedule, units, rows, blocks, anyScan(scans, &ScanOutline::exchanges) ? 1 : kLoneWarps});
        continue;
      }
      for (const int64_t warps : {kBestWarps / 2, kBestWarps, kBestWarps * 2}) {
        for (const bool splits : {false, true}) {
          // There is nothing to split K for if each warp has a tile.
          if (splits && warps < 2 * ceilDiv(fewestTiles(scans, units), blocks)) continue;
          tilings.push_back({schedule, units, rows, blocks, warps, splits});
          if (interleaves && rows >= kMmaSequences / 2)
            tilings.push_back({schedule, units, rows, blocks, warps, splits, true});
        }
      }
    }
  }
  if (const char* asked = std::getenv("RNNC_GPU_TILES")) {
    auto kept = llvm::filter_to_vector(tilings, [&](const Tiling& tiling) { return isAskedFor(tiling, asked); });
    if (!kept.empty()) tilings = std::move(kept);
  }
  auto rank = [](const Tiling& t) {
    return std::tuple(t.blocks, t.interleaved, t.splitsDepth, std::abs(t.mostWarps - kBestWarps), -t.units, t.rows);
  };
  llvm::sort(tilings, [&](const Tiling& a, const Tiling& b) { return rank(a) < rank(b); });
  return tilings;
}

bool mayScatter(Schedule schedule, Launch scans) {
  return spansBlocks(schedule) && llvm::any_of(scans, [](const ScanOutline* scan) {
           return llvm::any_of(allIn<ProductOp>(scan->job()), canScatter);
         });
}

Shortage applyTiling(const Tiling& tiling, Launch scans, TargetAttr target, int64_t reserve) {
  int64_t warps = 1;
  for (const ScanOutline* scan : scans) {
    JobOp job = scan->job();
    job.setSchedule(tiling.schedule);
    job.setBlocks(tiling.blocks);
    job.setBeside(scan != scans.front());
    job.setInterleaved(tiling.interleaved);
    job.setScatters(tiling.scatters);
    warps = std::max(warps, setTiles(tiling, *scan, target));
  }
  Shortage shortage;
  for (const ScanOutline* scan : scans) {
    scan->job().setWarps(warps);
    const int64_t spare = registerLimit(warps) - RegisterUse(*scan, target).registers - reserve;
    shortage.registers = std::max(shortage.registers, -placeWeights(*scan, target, spare));
    shortage.sharedBytes = std::max(shortage.sharedBytes, setLookahead(*scan, target) - target.getSharedBytes());
  }
  return shortage;
}

// Registers are handed out to warps in fours, and to threads in eights.
int64_t registerLimit(int64_t warps) {
  return std::min(kRegistersPerSm / (roundUp(warps, 4) * kWarpSize) / 8 * 8, kRegistersPerThread);
}

}  // namespace rnnc::schedule
