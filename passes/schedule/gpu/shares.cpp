#include "passes/schedule/gpu/shares.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

constexpr int64_t kChainsInFlight = 4;
constexpr int64_t kShortestSplitChain = 8;

}  // namespace

TaskShare::TaskShare(TasksOp tasks)
    : units(tasks.getTile().getUnits()), rows(tasks.getTile().getRows()), slices(tasks.getTile().getSlices()) {
  auto job = tasks->getParentOfType<JobOp>();
  tiles = ceilDiv(tasks.tiles(), job.getBlocks());
  turns = ceilDiv(tiles, job.getWarps());
  elements = ceilDiv(units * rows, kWarpSize);
  spread = static_cast<int64_t>(llvm::bit_floor<uint64_t>(std::min(slices, elements)));
  owners = std::min(tiles * spread, job.getWarps());
  held = turns * elements / spread;
}

ProductShare::ProductShare(ProductOp product, TargetAttr target) {
  const TileAttr tile = product.tasks().getTile();
  const int64_t unitsPerThread = tile.getUnits() == 16 ? 2 : 1, gates = product.gateCount();
  const bool mma = target.getTensorCores();
  steps = paddedDepth(product, target) / stepDepth(tile, target) / tile.getSlices();
  piecesPerStep = gates * (mma ? 1 : unitsPerThread);
  sumsPerGate = mma ? 4 : unitsPerThread * tile.getRows();
  const bool independent = !mma && tile.getRows() > 1;
  chains = independent || steps < kShortestSplitChain ? 1 : std::max<int64_t>(1, kChainsInFlight / gates);
}

int64_t stepDepth(TileAttr tile, TargetAttr target) {
  if (target.getTensorCores()) return target.getPrecision() == Precision::Tf32 ? 8 : 16;
  return tile.getUnits() == kWarpSize ? 4 : 16;
}

int64_t paddedDepth(ProductOp product, TargetAttr target) {
  const TileAttr tile = product.tasks().getTile();
  return roundUp(product.depth(), stepDepth(tile, target) * tile.getSlices());
}

int64_t rowsOf(JobOp scan) {
  StageOp stage = *scan.getOps<StageOp>().begin();
  return cast<TasksOp>(stage.getBody()->front()).getTile().getRows();
}

}  // namespace rnnc::schedule
