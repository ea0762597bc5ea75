// Tells the launcher what happened. Each event is appended at once, so it survives a crash, and any number of
// processes can share the files.
#pragma once

#include <cstdint>
#include <string_view>

namespace gpusim {

struct KernelCounts {
  uint64_t blocks = 0;
  uint64_t barriers = 0;
  uint64_t mma = 0;
  uint64_t bankConflicts = 0;
  uint64_t globalLoadBytes = 0;
  uint64_t globalLoadSectors = 0;
  uint64_t globalStoreBytes = 0;
  uint64_t globalStoreSectors = 0;
};

/// Also prints the message.
void recordFault(std::string_view message);
void recordLaunch(std::string_view kernel, const KernelCounts& counts);
void recordCublasCall(std::string_view function, uint64_t flops);

}  // namespace gpusim
