#pragma once

#include <cstddef>
#include <vector>

#include "test/gpusim/base/journal.h"
#include "test/gpusim/exec/pace.h"
#include "test/gpusim/exec/program.h"
#include "test/gpusim/exec/run_order.h"
#include "test/gpusim/memory/device_memory.h"
#include "test/gpusim/memory/history.h"
#include "test/gpusim/memory/strong_stores.h"

namespace gpusim {

struct Launch {
  const Program* program = nullptr;
  Dim3 gridSize{};
  Dim3 blockSize{};
  uint32_t dynamicSharedBytes = 0;
  Dim3 clusterSize{1, 1, 1};
  bool hasExplicitCluster = false;
  bool isCooperative = false;
  uint64_t gridWorkspace = 0;           // where cooperative groups keep the grid's barrier
  std::vector<std::byte> parameters{};  // laid out as Program::parameters says

  /// Of the block with this number. Blocks are numbered cluster by cluster, with x fastest.
  Dim3 positionOf(uint64_t block) const {
    uint64_t cluster = block / volume(clusterSize);
    uint64_t rank = block % volume(clusterSize);
    Dim3 position;
    for (size_t axis = 0; axis < position.size(); ++axis) {
      const uint32_t clusters = gridSize[axis] / clusterSize[axis];
      position[axis] = cluster % clusters * clusterSize[axis] + rank % clusterSize[axis];
      cluster /= clusters;
      rank /= clusterSize[axis];
    }
    return position;
  }
};

/// What the blocks of a running launch share.
struct Grid {
  Launch& launch;
  const DeviceMemory& memory;
  HistoryArena& globalHistory;
  RunOrder& order;
  Pace pace;
  StrongStores strongStores{};
  bool isCounted = recordsCounts();  // otherwise accesses are not counted
  KernelCounts counts{};
};

}  // namespace gpusim
