// Runs a call's tasks on threads.
#pragma once

#include <functional>

#include "runtime/core/executable.h"
#include "runtime/cpu/tasks/board.h"
#include "support/abi/cpu_entry_points.h"

namespace rnnc::tasks {

struct Code {
  CpuEntryPoints entryPoints;
  Graph graph;
};

/// One worker's part in a task, on the clock of trace::now().
struct TaskRun {
  Task task;
  int worker;
  int64_t firstStep, endStep, rows;
  int64_t began, ended;
};

/// Is called by every worker, after each of its tasks.
using Observer = std::function<void(const TaskRun&)>;

/// Writes each task to the trace.
Observer tracer(const Graph& graph);

int64_t scratchBytes(const Graph& graph, const Division& division, int64_t steps, int64_t batch);

/// The results depend on the division and the lengths, but not on the homes, on which team took a task, or on
/// `sweep`, which is 1 to begin at the far end of the weights.
void run(const Code& code, const Division& division, std::span<const int> homes, const Call& call, const void* packed,
         void* scratch, const Observer& observer = {}, int64_t sweep = 0);

}  // namespace rnnc::tasks
