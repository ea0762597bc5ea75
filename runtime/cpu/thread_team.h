// Threads for generated code whose workers wait for each other.
#pragma once

#include <chrono>

namespace rnnc {

/// How long a thread of a team waits for the next call before it sleeps.
inline constexpr std::chrono::microseconds kSpinTime(200);

using WorkerTask = void (*)(const void* context, int worker) noexcept;

/// Runs task(context, 0) on this thread and the other workers on threads of their own, all at once and with denormals
/// flushed. Each calling thread keeps its own team, so calls never wait for each other; a forked child starts a new
/// one.
void runOnTeam(int workers, WorkerTask task, const void* context);

template <class Task>
void runOnTeam(int workers, const Task& task) {
  runOnTeam(
      workers, [](const void* context, int worker) noexcept { (*static_cast<const Task*>(context))(worker); }, &task);
}

}  // namespace rnnc
