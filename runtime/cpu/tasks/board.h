// Which tasks of a call are ready, and which one a team should take next. The scheduler and its simulation share it.
#pragma once

#include <array>
#include <limits>
#include <optional>
#include <span>

#include "runtime/cpu/tasks/division.h"

namespace rnnc::tasks {

/// Chunks are numbered in the order in which the job takes them.
struct Task {
  int job = 0;
  int64_t tile = 0, chunk = 0;
};

/// For each tile and then each job, the team that is home to its tasks, and so keeps its weights and states cached.
using Homes = std::vector<int>;

/// List scheduling: the longest chains of tasks choose first, each the least loaded of its tile's teams.
void placeByCriticalPath(const Graph& graph, const Division& division, int64_t steps, std::span<const double> times,
                         Homes& homes);

/// No call but reset() takes a lock or memory, and any number of threads may make the others at once.
class Board {
 public:
  /// `times` has the time of one task of each job. Empty `homes` are placed by the critical path.
  void reset(const Graph& graph, const Division& division, int64_t steps, std::span<const double> times,
             std::span<const int> homes);

  /// The team's own ready task with the longest path to the end of the call; or another team's, if that is far more
  /// urgent or there is no other.
  std::optional<Task> choose(int team) const;
  /// The same, for a caller who knows that no other tile has a ready task.
  std::optional<Task> choose(int team, int64_t tile) const;
  int homeOf(const Task& task) const { return homes_[indexOf(task.job, task.tile)]; }
  /// False if another team was first.
  bool claim(const Task& task);
  void finish(const Task& task);

  /// Whether every job of the task's phase has finished as many chunks of its tile as come before it.
  bool hasPhaseCaughtUp(const Task& task) const;

  bool isAllClaimed() const { return isAll(&Strand::claimed); }
  bool isAllFinished() const { return isAll(&Strand::finished); }

 private:
  static constexpr int64_t kMostAtOnce = 30;

  /// The tasks of one job on one tile, which are claimed in order. All is accessed atomically.
  struct alignas(128) Strand {
    int64_t claimed, finished;
    /// At chunk % window, one more than the last such chunk that has finished.
    std::array<int64_t, kMostAtOnce> after;
  };

  struct JobFacts {
    int64_t chunks;
    /// How many of its chunks may run at once.
    int64_t window;
    /// The path from a task's start to the end of the call is `tail`, and `pace` for each later chunk.
    double pace, tail;
  };

  struct Choice {
    std::optional<Task> task = {};
    double urgency = std::numeric_limits<double>::lowest();
  };

  size_t indexOf(int job, int64_t tile) const { return tile * jobs_.size() + job; }
  void rank(const Division& division, std::span<const double> times);
  bool hasFinished(int job, int64_t tile, int64_t chunk) const;
  bool isAll(int64_t Strand::* count) const;
  bool isReady(const Task& task) const;
  void chooseIn(int64_t tile, int team, Choice& choice) const;

  const Graph* graph_ = nullptr;
  int64_t tiles_ = 0, depth_ = 0;
  std::vector<JobFacts> jobs_;
  Homes homes_;
  /// By team, the first tile in which it is a home, and the one after the last.
  std::vector<std::pair<int64_t, int64_t>> ownTiles_;
  mutable std::vector<Strand> strands_;
};

}  // namespace rnnc::tasks
