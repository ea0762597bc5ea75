// Tells the launcher what happened. Each event is appended at once, so it survives a crash, and any number of
// processes can share the files.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string_view>

namespace gpusim {

/// Of loads, or of stores.
struct AccessCounts {
  uint64_t bytes = 0;  // these three are of weak accesses to global memory
  uint64_t usedBytes = 0;
  uint64_t sectors = 0;
  uint64_t strongBytes = 0;
  uint64_t strongSectors = 0;
  uint64_t remoteBytes = 0;  // in the shared memory of another block
};

struct KernelCounts {
  uint64_t blocks = 0;
  uint64_t barriers = 0;
  uint64_t clusterBarriers = 0;
  uint64_t mbarrierPhases = 0;
  uint64_t fences = 0;
  uint64_t atomics = 0;
  uint64_t releases = 0;
  uint64_t mma = 0;
  uint64_t mmaMultiplyAdds = 0;
  uint64_t multiplyAdds = 0;  // outside mma
  uint64_t multiplications = 0;
  uint64_t polledBytes = 0;
  uint64_t polledSectors = 0;
  uint64_t trips = 0;
  uint64_t calls = 0;
  uint64_t slowPaths = 0;
  uint64_t bankConflicts = 0;
  AccessCounts loads;
  AccessCounts stores;
  std::map<uint64_t, uint64_t> loadBytesByAllocation;  // by its size
};

struct LaunchShape {
  std::array<uint32_t, 3> grid;
  std::array<uint32_t, 3> block;
  std::array<uint32_t, 3> cluster;
  bool isCooperative;
  int registers;
  uint64_t sharedBytes;
  int localBytes;
};

enum class ProcessCount : uint8_t {
  Allocations,
  Frees,
  HostSynchronizations,
  GraphInstantiations,
  GraphLaunches,
  MemsetBytes,
  DeviceCopyBytes
};
inline constexpr std::array kProcessCountNames{"allocations",          "frees",          "host_synchronizations",
                                               "graph_instantiations", "graph_launches", "memset_bytes",
                                               "device_copy_bytes"};

/// Whether anyone reads the counts.
bool recordsCounts();
/// Also prints the message.
void recordFault(std::string_view message);
void recordLaunch(std::string_view kernel, const LaunchShape& shape, const KernelCounts& counts);
void recordCublasCall(std::string_view function, uint64_t flops, uint64_t loadBytes, uint64_t storeBytes);
void recordInProcess(ProcessCount count, uint64_t amount = 1);
void recordCall(std::string_view function);

}  // namespace gpusim
