#include "runtime/cpu/tasks/board.h"

#include <atomic>
#include <numeric>

namespace rnnc::tasks {
namespace {

// A team leaves its own work for another's only if that is this many chunks further behind.
constexpr double kLoyalty = 4;

int64_t load(int64_t& word) { return std::atomic_ref(word).load(std::memory_order_acquire); }

}  // namespace

void placeByCriticalPath(const Graph& graph, const Division& division, int64_t steps, std::span<const double> times,
                         Homes& homes) {
  thread_local std::vector<int> order;
  thread_local std::vector<double> loads;
  const auto chainOf = [&](int job) { return times[job] * division.chunks(graph.jobs[job], steps); };
  order.resize(graph.jobs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int job) { return std::pair(-chainOf(job), job); });
  loads.assign(division.teams, 0);
  homes.resize(division.tiles * graph.jobs.size());
  for (int64_t tile = 0; tile < division.tiles; ++tile) {
    const int64_t first = tile * division.teams / division.tiles;
    const int64_t end = std::max((tile + 1) * division.teams / division.tiles, first + 1);
    for (const int job : order) {
      const auto least = std::min_element(loads.begin() + first, loads.begin() + end);
      *least += chainOf(job);
      homes[tile * graph.size() + job] = static_cast<int>(least - loads.begin());
    }
  }
}

void Board::reset(const Graph& graph, const Division& division, int64_t steps, std::span<const double> times,
                  std::span<const int> homes) {
  graph_ = &graph;
  tiles_ = division.tiles;
  depth_ = division.depth;
  jobs_.clear();
  for (const Job& job : graph.jobs) {
    jobs_.push_back({division.chunks(job, steps), job.inOrder ? 1 : std::min(depth_, kMostAtOnce), 0, 0});
  }
  rank(division, times);
  homes_.assign(homes.begin(), homes.end());
  if (homes.empty()) placeByCriticalPath(graph, division, steps, times, homes_);
  ownTiles_.assign(division.teams, {tiles_, 0});
  for (size_t i = 0; i < homes_.size(); ++i) {
    auto& [first, end] = ownTiles_[homes_[i]];
    const auto tile = static_cast<int64_t>(i / jobs_.size());
    first = std::min(first, tile);
    end = tile + 1;
  }
  strands_.assign(homes_.size(), {});
}

void Board::rank(const Division& division, std::span<const double> times) {
  const std::vector<Job>& jobs = graph_->jobs;
  // The ring keeps a phase's jobs in step, at the pace of the slowest or of their teams.
  for (size_t first = 0, end = 0; first < jobs.size(); first = end) {
    double slowest = 0, total = 0;
    for (; end < jobs.size() && jobs[end].phase == jobs[first].phase; ++end) {
      slowest = std::max(slowest, times[end] / jobs_[end].window);
      total += times[end];
    }
    for (size_t i = first; i < end; ++i) jobs_[i].pace = std::max(slowest, total * division.tiles / division.teams);
  }
  for (size_t i = jobs.size(); i-- > 0;) {
    JobFacts& facts = jobs_[i];
    facts.tail += times[i];
    for (const Dependence& dependence : jobs[i].after) {
      if (dependence.wait != Wait::SameChunk && dependence.wait != Wait::AllChunks) continue;
      const double rest = dependence.wait == Wait::AllChunks ? (facts.chunks - 1) * facts.pace : 0;
      jobs_[dependence.job].tail = std::max(jobs_[dependence.job].tail, facts.tail + rest);
    }
  }
}

bool Board::hasFinished(int job, int64_t tile, int64_t chunk) const {
  return chunk < 0 || load(strands_[indexOf(job, tile)].after[chunk % jobs_[job].window]) > chunk;
}

bool Board::isReady(const Task& task) const {
  if (!hasFinished(task.job, task.tile, task.chunk - jobs_[task.job].window)) return false;
  return std::ranges::all_of(graph_->jobs[task.job].after, [&](const Dependence& other) {
    switch (other.wait) {
      case Wait::SameChunk: return hasFinished(other.job, task.tile, task.chunk);
      case Wait::ChunkBefore: return hasFinished(other.job, task.tile, task.chunk - 1);
      case Wait::FreeSlot: return hasFinished(other.job, task.tile, task.chunk - depth_);
      case Wait::AllChunks: break;
    }
    return load(strands_[indexOf(other.job, task.tile)].finished) == jobs_[other.job].chunks;
  });
}

void Board::chooseIn(int64_t tile, int team, Choice& choice) const {
  for (int job = 0; job < graph_->size(); ++job) {
    const JobFacts& facts = jobs_[job];
    const Task next{job, tile, load(strands_[indexOf(job, tile)].claimed)};
    if (next.chunk == facts.chunks) continue;
    const double later = static_cast<double>(facts.chunks - 1 - next.chunk) - (homeOf(next) == team ? 0 : kLoyalty);
    const double urgency = facts.tail + later * facts.pace;
    if (urgency > choice.urgency && isReady(next)) choice = {next, urgency};
  }
}

std::optional<Task> Board::choose(int team) const {
  Choice choice;
  const auto [first, end] = ownTiles_[team];
  for (int64_t tile = first; tile < end; ++tile) chooseIn(tile, team, choice);
  if (choice.task) return choice.task;
  for (int64_t tile = 0; tile < tiles_; ++tile) {
    if (tile < first || tile >= end) chooseIn(tile, team, choice);
  }
  return choice.task;
}

std::optional<Task> Board::choose(int team, int64_t tile) const {
  Choice choice;
  chooseIn(tile, team, choice);
  return choice.task;
}

bool Board::claim(const Task& task) {
  int64_t expected = task.chunk;
  return std::atomic_ref(strands_[indexOf(task.job, task.tile)].claimed)
      .compare_exchange_strong(expected, expected + 1);
}

void Board::finish(const Task& task) {
  Strand& strand = strands_[indexOf(task.job, task.tile)];
  std::atomic_ref(strand.after[task.chunk % jobs_[task.job].window]).store(task.chunk + 1, std::memory_order_release);
  std::atomic_ref(strand.finished).fetch_add(1, std::memory_order_release);
}

bool Board::hasPhaseCaughtUp(const Task& task) const {
  for (int job = 0; job < graph_->size(); ++job) {
    if (graph_->jobs[job].phase != graph_->jobs[task.job].phase) continue;
    if (load(strands_[indexOf(job, task.tile)].finished) < std::min(task.chunk, jobs_[job].chunks)) return false;
  }
  return true;
}

bool Board::isAll(int64_t Strand::* count) const {
  for (size_t i = 0; i < strands_.size(); ++i) {
    if (load(strands_[i].*count) < jobs_[i % jobs_.size()].chunks) return false;
  }
  return true;
}

}  // namespace rnnc::tasks
