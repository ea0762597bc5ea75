// The cost model, in nanoseconds of a nominal core. Only its ratios matter.
#pragma once

#include "runtime/cpu/tasks/division.h"

namespace rnnc::tasks {

/// What stays in a core's own caches from one use to the next.
inline constexpr int64_t kCachedBytes = 400 << 10;

/// One task of a job, on a team whose caches hold what they can of its weights.
double taskTime(const Graph& graph, const Job& job, const Division& division, const CallShape& shape);
std::vector<double> taskTimes(const Graph& graph, const Division& division, const CallShape& shape);

/// What a task takes longer if its team has since filled those caches with other weights.
double reloadTime(const Job& job, const Division& division);

/// Reading the weights that those caches cannot hold takes as long as computing this many rows, less what a team that
/// divided them would lose in its exchanges.
double streamingInRows(const Graph& graph, const Job& job);
/// What a task takes longer if another team ran the task that it depends on.
double transferTime(const Job& job, const Dependence& dependence, const Division& division, const CallShape& shape);

/// A whole call, from its total work and its critical path. Cheap enough for every call; simulate() is closer.
double estimate(const Graph& graph, const Division& division, const CallShape& shape);

}  // namespace rnnc::tasks
