#include "test/gpusim/exec/executor.h"

#include <algorithm>

namespace gpusim {
namespace {

void runTogether(std::vector<Block*>& blocks, Grid& grid) {
  while (!blocks.empty()) {
    grid.order.shuffle(std::span(blocks));
    bool ranAny = false;
    for (Block* block : blocks) ranAny |= block->takeTurn();
    if (!ranAny && std::ranges::none_of(blocks, &Block::canRun)) blocks.front()->reportDeadlock();
    grid.pace.endRound(ranAny);
    std::erase_if(blocks, [](const Block* block) { return block->hasExited(); });
  }
}

}  // namespace

KernelCounts Executor::run(Launch& launch, const DeviceMemory& memory, uint64_t seed) {
  // The end of a launch orders all its accesses, and the allocations may be freed after it, even if it faults.
  struct ForgetAccesses {
    HistoryArena& history;
    ~ForgetAccesses() { history.clear(); }
  } const forget{globalHistory_};

  RunOrder order(seed);
  const uint64_t clusterSize = volume(launch.clusterSize);
  const uint64_t clusterCount = volume(launch.gridSize) / clusterSize;
  const uint64_t residentClusters = launch.isCooperative ? clusterCount : 1;
  Grid grid{launch, memory, globalHistory_, order, Pace(seed, residentClusters * clusterSize > 1)};
  clusters_.resize(std::max<size_t>(clusters_.size(), residentClusters));
  blocks_.resize(std::max<size_t>(blocks_.size(), residentClusters * clusterSize));
  for (uint64_t i = 0; i < residentClusters * clusterSize; ++i) blocks_[i].prepare(grid, clusters_[i / clusterSize]);

  RunOrder::Walk walk = order.walk(clusterCount);
  std::vector<Block*> resident;
  for (uint64_t done = 0; done < clusterCount; done += residentClusters) {
    for (uint64_t i = 0; i < residentClusters; ++i) {
      const uint64_t first = walk.next() * clusterSize;
      clusters_[i].reset(clusterSize);
      for (uint64_t rank = clusterSize; rank-- > 0;) {
        resident.push_back(&blocks_[i * clusterSize + rank]);
        resident.back()->start(first + rank);
      }
    }
    runTogether(resident, grid);
  }
  return grid.counts;
}

}  // namespace gpusim
