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

void recordFault(std::string_view message) {
  fmt::print(stderr, "gpusim: fault: {}\n", message);
  if (const char* path = std::getenv(kFaultsVariable)) append(path, message);
}

void recordLaunch(std::string_view kernel, const KernelCounts& counts) {
  const char* path = std::getenv(kCountsVariable);
  if (!path) return;
  append(path, {{"group", "kernels"},
                {"name", kernel},
                {"counts",
                 {{"launches", 1},
                  {"blocks", counts.blocks},
                  {"barriers", counts.barriers},
                  {"mma", counts.mma},
                  {"bank_conflicts", counts.bankConflicts},
                  {"global_load_bytes", counts.globalLoadBytes},
                  {"global_load_sectors", counts.globalLoadSectors},
                  {"global_store_bytes", counts.globalStoreBytes},
                  {"global_store_sectors", counts.globalStoreSectors}}}});
}

void recordCublasCall(std::string_view function, uint64_t flops) {
  const char* path = std::getenv(kCountsVariable);
  if (!path) return;
  append(path, {{"group", "cublas"}, {"name", function}, {"counts", {{"calls", 1}, {"flops", flops}}}});
}

}  // namespace gpusim
