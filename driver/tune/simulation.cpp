#include "driver/tune/simulation.h"

#include <limits>

#include "runtime/cpu/tasks/costs.h"

namespace rnnc::tasks {
namespace {

// Starting the other threads, and waiting for them at the end.
constexpr double kWakeTime = 30'000;
// A longer call is extrapolated.
constexpr int64_t kMostTasks = 4096, kFewestChunks = 32;
constexpr double kNever = std::numeric_limits<double>::infinity();

class Simulation {
 public:
  Simulation(const Graph& graph, const Placement& placement, const CallShape& shape, std::span<const double> factors)
      : graph_(graph),
        division_(placement.division),
        shape_(shape),
        factors_(factors),
        times_(taskTimes(graph, division_, shape)),
        teams_(division_.teams, {.lastUse = std::vector<double>(graph.size(), -kNever)}),
        results_(division_.tiles * graph.size() * division_.chunks(shape.steps)),
        totals_(graph.size()) {
    // As in a real call, the board knows only the model's times.
    board_.reset(graph, division_, shape.steps, times_, placement.homes);
  }

  Timing play() {
    for (int64_t tile = 0; tile < division_.tiles; ++tile) startAtHome(tile);
    startAnywhere(std::nullopt);
    while (true) {
      const auto next = std::ranges::min_element(teams_, {}, &Team::busyUntil);
      if (next->busyUntil == kNever) break;
      // If a team is idle then nothing is ready, but for what this task's end brings about in its own tile.
      const bool othersWait = std::ranges::find(teams_, kNever, &Team::busyUntil) != teams_.end();
      const int64_t tile = next->task.tile;
      now_ = std::exchange(next->busyUntil, kNever);
      board_.finish(next->task);
      if (othersWait) startAtHome(tile);
      startAnywhere(othersWait ? std::optional(tile) : std::nullopt);
    }
    for (int job = 0; job < graph_.size(); ++job) {
      totals_[job] /= division_.tiles * division_.chunks(graph_.jobs[job], shape_.steps);
    }
    return {now_ + (division_.workers() > 1 ? kWakeTime : 0), std::move(totals_)};
  }

 private:
  struct Team {
    Task task = {};
    double busyUntil = kNever;
    /// The bytes that have passed through each member's caches, and that count when each job last ran.
    double traffic = 0;
    std::vector<double> lastUse;
  };

  /// Where a task's results were written, and that team's traffic then.
  struct Result {
    int team;
    double traffic;
  };

  Result& resultOf(int job, int64_t tile, int64_t chunk) {
    return results_[(chunk * division_.tiles + tile) * graph_.size() + job];
  }

  void startAtHome(int64_t tile) {
    for (int job = 0; job < graph_.size(); ++job) {
      const int team = board_.homeOf({job, tile, 0});
      if (teams_[team].busyUntil != kNever) continue;
      const std::optional<Task> task = board_.choose(team, tile);
      if (!task) return;
      if (board_.homeOf(*task) == team) start(*task, team);
    }
  }

  void startAnywhere(std::optional<int64_t> onlyTile) {
    for (int team = 0; team < division_.teams; ++team) {
      if (teams_[team].busyUntil != kNever) continue;
      const std::optional<Task> task = onlyTile ? board_.choose(team, *onlyTile) : board_.choose(team);
      if (!task) return;
      start(*task, team);
    }
  }

  void start(const Task& task, int number) {
    board_.claim(task);
    Team& team = teams_[number];
    const Job& job = graph_.jobs[task.job];
    const int64_t whole = job.perStep ? std::clamp<int64_t>(shape_.steps, 1, division_.chunk) : 1;
    const int64_t steps = job.perStep ? std::min(whole, shape_.steps - task.chunk * division_.chunk) : 1;
    double time = times_[task.job], bytes = job.weightBytes;
    for (const Dependence& other : job.after) {
      if (other.bytes == 0) continue;
      const Result& input = resultOf(other.job, task.tile, other.wait == Wait::SameChunk ? task.chunk : 0);
      const bool isCached =
          other.wait == Wait::SameChunk && input.team == number && team.traffic - input.traffic <= kCachedBytes;
      if (!isCached) time += transferTime(job, other, division_, shape_);
      bytes += static_cast<double>(other.bytes) * steps * division_.rows(shape_.batch);
    }
    time *= static_cast<double>(steps) / whole;
    bytes /= std::min<int64_t>(division_.members, job.team);
    if (team.traffic - team.lastUse[task.job] + bytes > kCachedBytes) time += reloadTime(job, division_);
    time *= factors_[task.job];

    team.lastUse[task.job] = team.traffic += bytes;
    resultOf(task.job, task.tile, task.chunk) = {number, team.traffic};
    team.task = task;
    team.busyUntil = now_ + time;
    totals_[task.job] += time;
  }

  const Graph& graph_;
  const Division& division_;
  const CallShape& shape_;
  std::span<const double> factors_;
  std::vector<double> times_;
  Board board_;
  std::vector<Team> teams_;
  std::vector<Result> results_;
  std::vector<double> totals_;
  double now_ = 0;
};

}  // namespace

Timing simulate(const Graph& graph, const Placement& placement, const CallShape& shape,
                std::span<const double> factors) {
  const Division& division = placement.division;
  const int64_t chunks = std::max(kMostTasks / std::max<int64_t>(division.tiles * graph.size(), 1), kFewestChunks);
  const auto playFor = [&](int64_t steps) {
    return Simulation(graph, placement, {steps, shape.batch, shape.threads}, factors).play();
  };
  if (division.chunks(shape.steps) <= chunks) return playFor(shape.steps);
  const int64_t longer = chunks * division.chunk, shorter = chunks / 2 * division.chunk;
  Timing timing = playFor(longer);
  timing.call += (timing.call - playFor(shorter).call) * (shape.steps - longer) / (longer - shorter);
  return timing;
}

}  // namespace rnnc::tasks
