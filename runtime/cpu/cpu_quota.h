// The CPU time that a container allows this process.
#pragma once

#include <filesystem>
#include <optional>

namespace rnnc {

/// The tightest quota, in CPUs, of the process's cgroup and those above it. `root` holds proc/ and sys/.
std::optional<double> cpuQuota(const std::filesystem::path& root = "/");

int threadsFor(int cpus, std::optional<double> quota);

}  // namespace rnnc
