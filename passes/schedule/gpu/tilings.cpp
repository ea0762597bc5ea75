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

SmallVector<std::pair<int64_t, int64_t>> shapesFor(Launch scans, TargetAttr target) {
  if (!anyScan(scans, &ScanOutline::hasProducts)) return {{kWarpSize, 1}};
  if (!target.getTensorCores()) return {{kWarpSize, 1}, {8, 1}, {8, 8}, {16, 8}};
  // Tensor cores do nothing for a contraction, and eight sequences of a matrix state may not fit.
  if (anyScan(scans, &ScanOutline::hasAxes)) return {{kWarpSize, 1}, {8, 1}, {16, 8}};
  return {{16, 8}};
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
      schedule == Schedule::Cluster ? kPortableCluster : target.getMultiprocessors() / std::ssize(scans);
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
      for (ProductOp product : other.products) steps = std::max(steps, ceilDiv(product.depth(), depth));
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

/// Returns the warps that the scan needs.
int64_t setTiles(const Tiling& tiling, const ScanOutline& scan, TargetAttr target) {
  int64_t warps = 1;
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
  auto perStep = [&](ProductOp product) { return ProductShare(product, target).piecesPerStep * kPieceBytes / 4; };
  SmallVector<ProductOp> products;
  for (const TasksOutline* tasks : scan.tasks()) llvm::append_range(products, tasks->products);
  for (ProductOp product : products) {
    wanted += perStep(product) * TaskShare(product.tasks()).turns * ProductShare(product, target).steps;
    passing = std::max(passing, perStep(product));
  }
  // Weights that come from shared memory need a step's worth of registers to pass through.
  if (wanted > spare) spare -= passing;
  for (ProductOp product : products) {
    const int64_t registers = perStep(product) * TaskShare(product.tasks()).turns;
    const int64_t steps = std::clamp<int64_t>(spare / registers, 0, ProductShare(product, target).steps);
    product.setResidentSteps(steps);
    spare -= steps * registers;
  }
  return spare;
}

/// Returns the bytes of shared memory. The shorter a step is, the more of them a read from memory takes. With only one
/// in the ring, a read has just the exchange to arrive in.
int64_t setLookahead(const ScanOutline& scan, TargetAttr target) {
  JobOp job = scan.job();
  for (int64_t steps = !scan.exchanges() ? 8 : job.getBlocks() == 1 ? 4 : 2;; steps /= 2) {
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
// many, the share is that of an H100 SXM: 120 of 132.
int64_t clustersOf(int64_t blocks, TargetAttr target) {
  if (const DenseI64ArrayAttr known = target.getClusters()) return known[blocks - 1];
  const int64_t all = target.getMultiprocessors();
  return (blocks <= 2 ? all : all - all / 11) / blocks;
}

std::optional<std::string> obstacleTo(Schedule schedule, Launch scans, TargetAttr target) {
  if (schedule == Schedule::Lane || schedule == Schedule::Block) return std::nullopt;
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
  for (const auto& [units, rows] : shapesFor(scans, target)) {
    for (const int64_t blocks : blockCountsFor(schedule, scans, units, target)) {
      if (schedule == Schedule::Lane) {
        tilings.push_back({schedule, units, rows, blocks, anyScan(scans, &ScanOutline::exchanges) ? 1 : kLoneWarps});
        continue;
      }
      for (const int64_t warps : {kBestWarps / 2, kBestWarps, kBestWarps * 2}) {
        for (const bool splits : {false, true}) tilings.push_back({schedule, units, rows, blocks, warps, splits});
      }
    }
  }
  auto rank = [](const Tiling& t) {
    return std::tuple(t.blocks, t.splitsDepth, std::abs(t.mostWarps - kBestWarps), -t.units, t.rows);
  };
  llvm::sort(tilings, [&](const Tiling& a, const Tiling& b) { return rank(a) < rank(b); });
  return tilings;
}

Shortage applyTiling(const Tiling& tiling, Launch scans, TargetAttr target, int64_t reserve) {
  int64_t warps = 1;
  for (const ScanOutline* scan : scans) warps = std::max(warps, setTiles(tiling, *scan, target));
  Shortage shortage;
  for (const ScanOutline* scan : scans) {
    JobOp job = scan->job();
    job.setSchedule(tiling.schedule);
    job.setBlocks(tiling.blocks);
    job.setWarps(warps);
    job.setBeside(scan != scans.front());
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
