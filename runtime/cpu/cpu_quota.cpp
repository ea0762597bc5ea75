#include "runtime/cpu/cpu_quota.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>

#include "runtime/programs.h"

namespace rnnc {
namespace {

namespace fs = std::filesystem;

/// cgroup v2 writes "max" for no quota, and v1 writes -1.
std::optional<double> quotaOfGroup(const fs::path& group) {
  double quota = 0, period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

int allowedCpus() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace

std::optional<double> cpuQuota(const fs::path& root) {
  std::optional<double> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number, controllers, path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path)) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const fs::path mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    // In a container the mount's root is often the process's own group, whatever the path says.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const auto quota = quotaOfGroup(mount / group)) tightest = std::min(*quota, tightest.value_or(*quota));
      if (group.empty()) break;
    }
  }
  return tightest;
}

int threadsFor(int cpus, std::optional<double> quota) {
  // Rounded down: workers wait for each other, so one that is throttled stops them all.
  return std::max(1, static_cast<int>(std::min<double>(cpus, quota.value_or(cpus))));
}

int defaultThreads() {
  static const std::optional<double> quota = cpuQuota();
  return threadsFor(allowedCpus(), quota);
}

}  // namespace rnnc
