#include "passes/schedule/tiles.h"

#include <numeric>

#include "passes/schedule/cpu_weights.h"
#include "passes/schedule/tiled_contraction.h"
#include "support/abi/task_graph.h"

using namespace mlir;

namespace rnnc::schedule {
namespace {

using namespace kernel;

// A product of bytes needs registers for its parts, which leaves room for fewer sums.
constexpr int64_t kCpuByteRows = 4;
// Enough independent vectors to hide the latency of an activation. A layer less than twice as wide stays whole.
constexpr int64_t kCpuVectors = 4;
// Longer tasks take one vector at a time, since LLVM's time grows with the square of their code.
constexpr size_t kCpuLongestWide = 200;

int64_t vectorsPerTile(TasksOp tasks, TargetAttr target) {
  if (tasks.getBody()->getOperations().size() > kCpuLongestWide) return 1;
  const auto tuned = tasks->getParentOfType<ModuleOp>()->getAttrOfType<IntegerAttr>(kernel::kTileVectorsAttribute);
  const int64_t usual = tuned ? tuned.getInt() : kCpuVectors, vectors = ceilDiv(tasks.getSegment(), target.getLanes());
  if (vectors < 2 * usual) return vectors;
  // Tiles that hold whole lines of a contraction's short last axis all shuffle its operands in the same way.
  for (ContractOp op : tasks.getOps<ContractOp>()) {
    const ArrayRef<int64_t> axes = op.getContraction().getAxes();
    if (axes.size() < 2 || axes.back() >= tasks.getSegment() || !tasks.getOps<ProductOp>().empty()) continue;
    const int64_t least = axes.back() / std::gcd(axes.back(), target.getLanes());
    if (usual % least != 0 && least < 2 * usual) return least;
  }
  // With one sum for each unit it takes twice the units to keep as many going, but threads must have tiles to share.
  SmallVector<ProductOp> products = allIn<ProductOp>(tasks);
  if (products.size() != 1 || products.front().gateCount() != 1 || vectors < 8 * usual) return usual;
  const bool isShort = 2 * usual * target.getLanes() * products.front().depth() <= tasks::kWorkPerExchange;
  return isShort || !tasks->getParentOfType<JobOp>().isScan() ? 2 * usual : usual;
}

void tileForCpu(JobOp job, TargetAttr target) {
  const int64_t rows = multipliesInParts(target) ? kCpuByteRows : tasks::kTileRows;
  const bool multiplies = !allIn<ProductOp>(job).empty();
  int64_t mostTiles = 1;
  for (TasksOp tasks : allIn<TasksOp>(job)) {
    tasks.setTileAttr(TileAttr::get(job.getContext(), vectorsPerTile(tasks, target) * target.getLanes(), rows, 1));
    // Where there are products, the other tasks are too little work to keep a member busy.
    if (!multiplies || !tasks.getOps<ProductOp>().empty()) mostTiles = std::max(mostTiles, tasks.tiles());
  }
  for (AddOuterOp outer : job.getOps<AddOuterOp>()) mostTiles = std::max(mostTiles, outer.units() / tasks::kTileRows);
  if (job.getUnfused() || job.getRate() == rnn::Rate::Constant) return;
  if (job.isScan() && job.getGroups()) {
    // Groups meet only once a chunk.
    return job.setTeam(std::clamp<int64_t>(16 * workPerRow(job) / tasks::kWorkPerExchange, 1, job.getGroups()));
  }
  // A map's exchange serves many rows at once.
  const int64_t exchanges = stagesPerRow(job);
  const int64_t work = workPerRow(job) * (job.isScan() ? 1 : 16) / exchanges / job.groupCount();
  job.setTeam(std::clamp<int64_t>(work / tasks::kWorkPerExchange, 1, mostTiles));
}

// This serves a stepwise job. `choose-schedule` tiles each persistent scan again.
void tileForGpu(JobOp job) {
  for (TasksOp tasks : allIn<TasksOp>(job)) tasks.setTileAttr(TileAttr::get(job.getContext(), kWarpSize, 1, 1));
}

}  // namespace

void chooseTiles(JobOp job, TargetAttr target) { target.isGpu() ? tileForGpu(job) : tileForCpu(job, target); }

int64_t plainStrip(ProductOp product, TargetAttr target) {
  TasksOp tasks = product.tasks();
  const int64_t tileColumns = tasks.getTile().getUnits() / target.getLanes() * product.gateCount();
  return tasks.tilesPerSegment() == 1 || tileColumns % 2 == 0 ? 2 : 1;
}

int64_t stagesPerRow(JobOp job) {
  int64_t stages = 0;
  for (StageOp stage : allIn<StageOp>(job)) stages += stage.turns();
  return std::max<int64_t>(stages, 1);
}

int64_t workPerRow(JobOp job) {
  int64_t work = 0;
  for (TasksOp tasks : allIn<TasksOp>(job)) {
    int64_t perUnit = tasks::kWorkPerOp * static_cast<int64_t>(tasks.getBody()->getOperations().size());
    for (ProductOp product : tasks.getOps<ProductOp>()) perUnit += product.gateCount() * product.depth();
    // Without tiles, these load both operands of every term.
    const int64_t perTerm = TiledContraction::in(tasks) ? 1 : 2;
    for (ContractOp contraction : tasks.getOps<ContractOp>()) perUnit += perTerm * contraction.terms();
    work += perUnit * tasks.getWidth() * cast<StageOp>(tasks->getParentOp()).turns();
  }
  for (AddOuterOp outer : job.getOps<AddOuterOp>())
    work += outer.getParts() * outer.blocks() * outer.units() * outer.columns();
  return work * job.groupCount();
}

}  // namespace rnnc::schedule
