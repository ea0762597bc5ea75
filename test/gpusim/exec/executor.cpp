#include "test/gpusim/exec/executor.h"

namespace gpusim {

KernelCounts Executor::run(Launch& launch, const DeviceMemory& memory) {
  // The end of a launch orders all its accesses, and the allocations may be freed after it, even if it faults.
  struct ForgetAccesses {
    HistoryArena& history;
    ~ForgetAccesses() { history.clear(); }
  } const forget{globalHistory_};

  Grid grid{launch, memory, globalHistory_, {}};
  block_.prepare(grid);
  // From the last block to the first, since a program must not rely on the usual order.
  for (uint32_t z = launch.gridSize[2]; z-- > 0;) {
    for (uint32_t y = launch.gridSize[1]; y-- > 0;) {
      for (uint32_t x = launch.gridSize[0]; x-- > 0;) block_.run({x, y, z});
    }
  }
  return grid.counts;
}

}  // namespace gpusim
