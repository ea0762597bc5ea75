// Plays a call on the scheduler's own board, with times in place of tasks.
#pragma once

#include "runtime/cpu/cpu_program.h"

namespace rnnc::tasks {

/// In nanoseconds.
struct Timing {
  double call = 0;
  /// The mean of each job's tasks. Empty if they were not timed.
  std::vector<double> tasks = {};
};

/// `factors` multiply the cost model's time for each job's tasks.
Timing simulate(const Graph& graph, const Placement& placement, const CallShape& shape,
                std::span<const double> factors);

}  // namespace rnnc::tasks
