#pragma once

#include "test/gpusim/exec/block.h"

namespace gpusim {

/// Runs launches, one block after another, and keeps its storage between them.
class Executor {
 public:
  KernelCounts run(Launch& launch, const DeviceMemory& memory);

 private:
  Block block_;
  HistoryArena globalHistory_;
};

}  // namespace gpusim
