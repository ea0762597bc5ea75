#include "runtime/cpu/tasks/costs.h"

namespace rnnc::tasks {
namespace {

// The latency of one stage of a step, and what a team's exchange adds to that.
constexpr double kStageTime = 40, kExchangeTime = 1000;
// Choosing a task, and moving a scan's states in and out.
constexpr double kTaskTime = 500;

int64_t sharers(const Job& job, const Division& division) { return std::min<int64_t>(division.members, job.team); }

int64_t stepsOf(const Job& job, const Division& division, const CallShape& shape) {
  return job.perStep ? std::min(division.chunk, shape.steps) : 1;
}

}  // namespace

double taskTime(const Graph& graph, const Job& job, const Division& division, const CallShape& shape) {
  const int64_t steps = stepsOf(job, division, shape), members = sharers(job, division);
  const int64_t rows = division.rows(shape.batch) * (job.isScan ? 1 : steps), passes = ceilDiv(rows, kRowsInHand);
  const double weights = static_cast<double>(job.weightBytes) / members;
  const double computing = static_cast<double>(job.work) * rows / members / (kWorkRate * graph.lanes);
  const double reading = passes * weights / (weights <= kCachedBytes ? kNearRate : kFarRate);
  const double waiting = passes * job.stages * (kStageTime + (members > 1 ? kExchangeTime : 0));
  return kTaskTime + (job.isScan ? steps : 1) * (std::max(computing, reading) + waiting);
}

std::vector<double> taskTimes(const Graph& graph, const Division& division, const CallShape& shape) {
  std::vector<double> times;
  times.reserve(graph.jobs.size());
  for (const Job& job : graph.jobs) times.push_back(taskTime(graph, job, division, shape));
  return times;
}

double reloadTime(const Job& job, const Division& division) {
  const int64_t weights = job.weightBytes / sharers(job, division);
  return weights <= kCachedBytes ? weights / kFarRate : 0;
}

double streamingInRows(const Graph& graph, const Job& job) {
  if (job.weightBytes <= kCachedBytes) return 0;
  // A team would stream half of them too, and wait at each stage.
  const double sparedBytes = 2 * static_cast<double>(job.stages) * kExchangeTime * kFarRate;
  // Narrower weights are taken to multiply as much faster as they stream.
  const double uncached = std::max(1 - (kCachedBytes + sparedBytes) / job.weightBytes, 0.0);
  return uncached * sizeof(float) / kFarRate * kWorkRate * graph.lanes;
}

double transferTime(const Job& job, const Dependence& dependence, const Division& division, const CallShape& shape) {
  return static_cast<double>(dependence.bytes) * division.rows(shape.batch) * stepsOf(job, division, shape) /
         kTransferRate / sharers(job, division);
}

double estimate(const Graph& graph, const Division& division, const CallShape& shape) {
  // When a job's first chunk ends, and its last, if there were teams enough.
  struct Ends {
    double first, last;
  };
  thread_local std::vector<Ends> ends;
  ends.resize(graph.jobs.size());
  const int64_t teamsPerTile = std::max<int64_t>(division.teams / division.tiles, 1);
  const bool holdsAll = division.depth >= division.chunks(shape.steps);
  double load = 0, path = 0, longest = 0;
  for (int i = 0; i < graph.size(); ++i) {
    const Job& job = graph.jobs[i];
    double time = taskTime(graph, job, division, shape) + reloadTime(job, division);
    Ends before{0, 0};
    for (const Dependence& dependence : job.after) {
      if (dependence.wait == Wait::SameChunk) {
        before = {std::max(before.first, ends[dependence.job].first), std::max(before.last, ends[dependence.job].last)};
      } else if (dependence.wait == Wait::AllChunks) {
        // The ring holds a job back to the pace of its whole phase.
        for (int other = dependence.job; other < i; ++other) {
          if (graph.jobs[other].phase != graph.jobs[dependence.job].phase) break;
          before.first = std::max(before.first, ends[other].last);
          if (holdsAll) break;
        }
      }
      if (teamsPerTile > 1) time += transferTime(job, dependence, division, shape);
    }
    const double chunks = job.perStep ? std::max(static_cast<double>(shape.steps) / division.chunk, 1.0) : 1;
    const double span = std::max(chunks / (job.inOrder ? 1 : std::min(division.depth, teamsPerTile)), 1.0) * time;
    ends[i] = {before.first + time, std::max(before.first + span, before.last + time)};
    load += chunks * time * division.tiles;
    path = std::max(path, ends[i].last);
    longest = std::max(longest, time);
  }
  // Teams that share a tile start one after another, and do not end together.
  return std::max(path, load / division.teams + (teamsPerTile > 1 ? longest : 0));
}

}  // namespace rnnc::tasks
