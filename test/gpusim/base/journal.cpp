#include "test/gpusim/base/journal.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "test/gpusim/base/environment.h"

namespace gpusim {
namespace {

void append(const char* path, const nlohmann::json& event) {
  const std::string line = event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  const int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
  // One write for each line keeps the lines of different processes apart.
  if (file < 0 || write(file, line.data(), line.size()) != static_cast<ssize_t>(line.size())) {
    fmt::print(stderr, "gpusim: cannot write to {}\n", path);
    std::abort();
  }
  close(file);
}

}  // namespace

bool recordsCounts() { return std::getenv(kCountsVariable) != nullptr; }

void recordFault(std::string_view message) {
  fmt::print(stderr, "gpusim: fault: {}\n", message);
  if (const char* path = std::getenv(kFaultsVariable)) append(path, message);
}

void recordLaunch(std::string_view kernel, const LaunchShape& shape, const KernelCounts& counts) {
  const char* path = std::getenv(kCountsVariable);
  if (!path) return;
  nlohmann::json named{{"launches", 1},
                       {"blocks", counts.blocks},
                       {"barriers", counts.barriers},
                       {"cluster_barriers", counts.clusterBarriers},
                       {"mbarrier_phases", counts.mbarrierPhases},
                       {"fences", counts.fences},
                       {"atomics", counts.atomics},
                       {"releases", counts.releases},
                       {"mma", counts.mma},
                       {"mma_multiply_adds", counts.mmaMultiplyAdds},
                       {"multiply_adds", counts.multiplyAdds},
                       {"multiplications", counts.multiplications},
                       {"polled_bytes", counts.polledBytes},
                       {"polled_sectors", counts.polledSectors},
                       {"trips", counts.trips},
                       {"calls", counts.calls},
                       {"slow_paths", counts.slowPaths},
                       {"bank_conflicts", counts.bankConflicts}};
  for (const auto& [kind, access] : {std::pair{"load", counts.loads}, {"store", counts.stores}}) {
    named[fmt::format("global_{}_bytes", kind)] = access.bytes;
    named[fmt::format("global_{}_used_bytes", kind)] = access.usedBytes;
    named[fmt::format("global_{}_sectors", kind)] = access.sectors;
    named[fmt::format("strong_{}_bytes", kind)] = access.strongBytes;
    named[fmt::format("strong_{}_sectors", kind)] = access.strongSectors;
    named[fmt::format("remote_{}_bytes", kind)] = access.remoteBytes;
  }
  nlohmann::json& byAllocation = named["global_load_bytes_by_allocation"] = nlohmann::json::object();
  for (const auto& [size, bytes] : counts.loadBytesByAllocation) byAllocation[std::to_string(size)] = bytes;
  append(path, {{"group", "kernels"},
                {"name", kernel},
                {"counts", named},
                {"shape",
                 {{"grid", shape.grid},
                  {"block", shape.block},
                  {"cluster", shape.cluster},
                  {"cooperative", shape.isCooperative},
                  {"registers", shape.registers},
                  {"shared_bytes", shape.sharedBytes},
                  {"local_bytes", shape.localBytes}}}});
}

void recordCublasCall(std::string_view function, uint64_t flops, uint64_t loadBytes, uint64_t storeBytes) {
  const char* path = std::getenv(kCountsVariable);
  if (!path) return;
  append(path, {{"group", "cublas"},
                {"name", function},
                {"counts", {{"calls", 1}, {"flops", flops}, {"load_bytes", loadBytes}, {"store_bytes", storeBytes}}}});
}

void recordCall(std::string_view function) {
  if (const char* path = std::getenv(kCountsVariable)) append(path, {{"group", "api"}, {"counts", {{function, 1}}}});
}

void recordInProcess(ProcessCount count, uint64_t amount) {
  const char* path = std::getenv(kCountsVariable);
  if (!path) return;
  append(path, {{"group", "process"}, {"counts", {{kProcessCountNames.at(static_cast<size_t>(count)), amount}}}});
}

}  // namespace gpusim
