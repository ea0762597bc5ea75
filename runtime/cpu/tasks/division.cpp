#include "runtime/cpu/tasks/division.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "runtime/cpu/tasks/costs.h"

namespace rnnc::tasks {
namespace {

// The multiply-adds that pay for waking one more thread.
constexpr double kWorkPerWorker = 1'500'000;
// Those of a tile that pay for the meeting of all threads after a slab.
constexpr double kWorkPerSlab = 1'000'000;
// With fewer sequences than this each, threads do better to divide the weights.
constexpr int64_t kRowsPerTeam = 4;
// The multiply-adds that pay for clearing and joining one more copy of an element of a gradient.
constexpr double kWorkPerGradient = 64;
// Lets one chunk be written while another is read, with a third to absorb their jitter.
constexpr int64_t kDepth = 3;
// The model is rough, so threads that would otherwise sleep must promise to leave at most this much of the time.
constexpr double kWorthwhile = 0.92;
// A wavefront fills sooner in shorter chunks. They keep whole the groups of rows in which a product runs.
constexpr int64_t kShortestChunkRows = 2 * kTileRows;
// Where states are replayed or chunked, the memory that a wavefront's ring and teams may take in either call.
constexpr int64_t kMostWavefrontBytes = 48 << 20;

int64_t countOf(double number, int64_t most) { return static_cast<int64_t>(std::clamp<double>(number, 1, most)); }

/// Of one tile in one slab.
int64_t rowsOfTiles(const Graph& graph, int64_t tiles, const CallShape& shape) {
  return ceilDiv(shape.batch, tiles * slabsOf(graph, tiles, shape.steps, shape.batch));
}

/// Each team has a tile to itself. Teams are as small as the batch allows, and then as many as there are threads for.
Division byBatch(const Graph& graph, const CallShape& shape, int threads) {
  int64_t stepWork = 0, soloWork = 0, weightBytes = 0, rowsPerTeam = kRowsPerTeam;
  for (const Job& job : graph.jobs) {
    if (job.perStep) stepWork += job.work;
    if (job.perStep) weightBytes += job.weightBytes;
    if (job.perStep && job.team == 1) soloWork += job.work;
    // Each team streams a scan's weights for itself, so it needs rows enough to make that a small part of a step.
    if (job.isScan)
      rowsPerTeam = std::max(rowsPerTeam, countOf(streamingInRows(graph, job) / (1 - kWorthwhile), shape.batch));
  }
  // Members idle while one of them does solo work. That must be paid for by sharing weights, or by a more even load.
  const bool isEven = weightBytes == 0 && shape.batch % threads == 0;
  if (8 * soloWork > stepWork || (soloWork > 0 && isEven)) rowsPerTeam = 1;
  const int64_t tiles = mostTiles(graph, shape);
  Division division;
  division.members = static_cast<int>(
      std::clamp<int64_t>(threads / std::clamp<int64_t>(shape.batch / rowsPerTeam, 1, tiles), 1, graph.largestTeam()));
  division.tiles = std::min<int64_t>(threads / division.members, tiles);
  division.teams = static_cast<int>(division.tiles);
  division.chunk = chunkOfTiles(graph, division.tiles, shape);
  // A replay that ran ahead would only push its own states out of the caches.
  if (division.teams > 1 && !graph.hasPeriod()) division.depth = kDepth;
  return division;
}

/// Keeps the division with the least estimated time.
class Contest {
 public:
  Contest(const Graph& graph, const CallShape& shape, const Division& holder, double toBeat)
      : graph_(graph), shape_(shape), best_(holder), toBeat_(toBeat) {}

  const Division& best() const { return best_; }

  /// Enters the ways in which these teams can share `fewestTiles` or more.
  void enterWavefronts(int teams, int members, int64_t fewestTiles) {
    for (int64_t tiles = fewestTiles; tiles <= std::min<int64_t>(teams, mostTiles(graph_, shape_)); tiles *= 2) {
      Division division{teams, members, tiles};
      const int64_t rows = rowsOfTiles(graph_, tiles, shape_), unit = kTileRows / std::gcd(kTileRows, rows);
      division.chunk = naturalChunk(graph_, rows);
      while (true) {
        enterDepths(division);
        const int64_t shorter = graph_.chunkFor(division.chunk / 2 / unit * unit);
        if (shorter == division.chunk || shorter * rows < kShortestChunkRows) break;
        division.chunk = shorter;
      }
    }
  }

 private:
  void enterDepths(Division division) {
    const int64_t ahead = std::min<int64_t>(division.teams / division.tiles - 1, graph_.size());
    division.depth = std::min(kDepth + ahead, deepestRing(graph_, division, shape_.batch));
    if (division.depth == 1) return;
    enter(division);
    if (!mayHoldAllChunks(graph_) || division.chunks(shape_.steps) <= division.depth) return;
    division.depth = division.chunks(shape_.steps);
    enter(division);
  }

  void enter(const Division& division) {
    // A later one has more tasks or more memory, which it must earn.
    constexpr double kEarned = 0.98;
    // Dividing the batch alone is what byBatch has weighed already, and it knows better how weights stream.
    const double time = estimate(graph_, division, shape_) / (division.tiles == division.teams ? kWorthwhile : 1);
    if (time >= toBeat_) return;
    best_ = division;
    toBeat_ = kEarned * time;
  }

  const Graph& graph_;
  const CallShape& shape_;
  Division best_;
  double toBeat_;
};

}  // namespace

double workOf(const Graph& graph, const CallShape& shape) {
  double work = 0;
  for (const Job& job : graph.jobs) work += static_cast<double>(job.work) * (job.perStep ? shape.steps : 1);
  return work * shape.batch;
}

int64_t slabsOf(const Graph& graph, int64_t tiles, int64_t steps, int64_t batch) {
  const int64_t rows = ceilDiv(batch, tiles);
  if (rows <= 2 * graph.slabRows) return 1;
  return countOf(workOf(graph, {steps, rows}) / kWorkPerSlab, ceilDiv(rows, graph.slabRows));
}

int64_t chunkOfTiles(const Graph& graph, int64_t tiles, const CallShape& shape) {
  return naturalChunk(graph, rowsOfTiles(graph, tiles, shape));
}

int64_t mostTiles(const Graph& graph, const CallShape& shape) {
  if (graph.gradientBytes == 0) return shape.batch;
  return countOf(workOf(graph, shape) / (kWorkPerGradient * graph.gradientBytes / sizeof(float)), shape.batch);
}

int64_t deepestRing(const Graph& graph, const Division& division, int64_t batch) {
  if (!graph.hasPeriod()) return kDeepestRing;
  const int64_t left = kMostWavefrontBytes - division.teams * (graph.sharedBytes + division.members * graph.ownBytes);
  return countOf(static_cast<double>(left) / division.chunk / batch / std::max<int64_t>(graph.chunkBytes, 1),
                 kDeepestRing);
}

bool mayHoldAllChunks(const Graph& graph) {
  return !graph.hasPeriod() && graph.wholeBytes > 0 && graph.chunkBytes <= 2 * graph.wholeBytes;
}

Division divide(const Graph& graph, const CallShape& shape) {
  const auto threads = static_cast<int>(countOf(workOf(graph, shape) / kWorkPerWorker, shape.threads));
  if (threads == 1) return {.chunk = chunkOfTiles(graph, 1, shape)};
  const Division plain = byBatch(graph, shape, threads);
  if (plain.teams == threads) return plain;

  Contest contest(graph, shape, plain, (plain.workers() < threads ? kWorthwhile : 1) * estimate(graph, plain, shape));
  for (int members = 1; members <= plain.members && threads / members > plain.tiles; members *= 2) {
    contest.enterWavefronts(threads / members, members, plain.tiles);
  }
  return contest.best();
}

int membersIfAwake(const Graph& graph, const Division& division, const CallShape& shape) {
  if (!graph.membersKeepBits || division.teams > 1 || division.workers() >= shape.threads) return division.members;
  double work = 0, exchanges = 1;
  for (const Job& job : graph.jobs) {
    if (job.team == 1) continue;
    // A lone row waits for its weights about as long as two rows compute.
    work += static_cast<double>(job.work) * std::max<int64_t>(shape.batch * (job.perStep ? shape.steps : 1), 2);
    if (job.isScan) exchanges += static_cast<double>(job.stages) * shape.steps;
  }
  // Each member lengthens every exchange.
  const int64_t most = std::min<int64_t>(shape.threads, graph.largestTeam());
  return std::max(division.members, static_cast<int>(countOf(std::sqrt(work / exchanges / kWorkPerExchange), most)));
}

Division divideAmongTeams(const Graph& graph, const CallShape& shape, int members) {
  Contest contest(graph, shape, {.chunk = chunkOfTiles(graph, 1, shape)}, std::numeric_limits<double>::infinity());
  contest.enterWavefronts(shape.threads / members, members, 1);
  return contest.best();
}

}  // namespace rnnc::tasks
