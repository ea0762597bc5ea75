// Where in its ring each chunk lies. A chunk takes the slot of the one before if that is free again, so a team that
// nobody runs ahead of stays in one slot, and in its cache.
#pragma once

#include <atomic>

#include "runtime/cpu/tasks/board.h"

namespace rnnc::tasks {

class RingSlots {
 public:
  void reset(const Graph& graph, const Division& division, int64_t steps) {
    graph_ = &graph;
    tiles_ = division.tiles;
    depth_ = division.depth;
    chunks_ = division.chunks(steps);
    if (depth_ > 1 && graph.size() > 0) slots_.assign((graph.jobs.back().phase + 1) * tiles_ * chunks_, kOpen);
  }

  /// Comes before a task is claimed. The first caller decides for all jobs of the phase. A slot is then either free, or
  /// was last taken `depth` chunks before, which is the chunk that the board has waited for.
  void settle(const Board& board, const Task& task) {
    if (depth_ == 1 || of(task) != kOpen) return;
    int64_t open = kOpen, slot = 0;
    if (task.chunk > 0) slot = (of({task.job, task.tile, task.chunk - 1}) + !board.hasPhaseCaughtUp(task)) % depth_;
    at(task).compare_exchange_strong(open, slot);
  }

  int64_t of(const Task& task) { return depth_ == 1 ? 0 : at(task).load(); }

 private:
  static constexpr int64_t kOpen = -1;

  std::atomic_ref<int64_t> at(const Task& task) {
    return std::atomic_ref(slots_[(graph_->jobs[task.job].phase * tiles_ + task.tile) * chunks_ + task.chunk]);
  }

  const Graph* graph_ = nullptr;
  int64_t tiles_ = 1, depth_ = 1, chunks_ = 1;
  std::vector<int64_t> slots_;
};

}  // namespace rnnc::tasks
