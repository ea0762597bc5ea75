// How a call is cut into tasks, and its threads into teams.
#pragma once

#include "support/abi/task_graph.h"

namespace rnnc::tasks {

struct CallShape {
  int64_t steps = 0, batch = 1;
  int threads = 1;
};

constexpr int64_t ceilDiv(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

/// The greatest depth, but for a ring that holds all of a call's chunks.
inline constexpr int64_t kDeepestRing = 32;

struct Division {
  /// A team runs one task at a time. Its members divide the task's units.
  int teams = 1, members = 1;
  int64_t tiles = 1;
  /// The steps of a chunk, and the chunks by which a job may run ahead of those that read its results.
  int64_t chunk = 1, depth = 1;

  int workers() const { return teams * members; }
  /// Of the largest tile.
  int64_t rows(int64_t batch) const { return ceilDiv(batch, tiles); }
  /// A call of no steps has one empty chunk.
  int64_t chunks(int64_t steps) const { return std::max<int64_t>(ceilDiv(steps, chunk), 1); }
  int64_t chunks(const Job& job, int64_t steps) const { return job.perStep ? chunks(steps) : 1; }

  friend bool operator==(const Division&, const Division&) = default;
};

/// The steps of the chunk that suits the caches, in a tile of `rows` sequences.
inline int64_t naturalChunk(const Graph& graph, int64_t rows) { return graph.chunkFor(ceilDiv(graph.chunkRows, rows)); }

/// The greatest depth for the rest of a division. Only replayed states make it less than kDeepestRing.
int64_t deepestRing(const Graph& graph, const Division& division, int64_t batch);

/// The multiply-adds of a call.
double workOf(const Graph& graph, const CallShape& shape);

/// How many parts of the batch run one after another in the same scratch memory, each cut into `tiles`.
int64_t slabsOf(const Graph& graph, int64_t tiles, int64_t steps, int64_t batch);

/// The natural chunk of each of those tiles.
int64_t chunkOfTiles(const Graph& graph, int64_t tiles, const CallShape& shape);

/// The most tiles that pay for their copies of the gradients.
int64_t mostTiles(const Graph& graph, const CallShape& shape);

/// Whether a ring may hold all of a call's chunks: only where memory grows with the steps anyway, and about as fast.
bool mayHoldAllChunks(const Graph& graph);

/// The division of a call that has no tuning. It depends on nothing that is measured, so neither do the results.
Division divide(const Graph& graph, const CallShape& shape);

/// The members that would suit a lone team if no thread had to be woken, and that give the same bits as its own.
int membersIfAwake(const Graph& graph, const Division& division, const CallShape& shape);

/// The best by the cost model of those that make all the threads into teams of this size.
Division divideAmongTeams(const Graph& graph, const CallShape& shape, int members);

}  // namespace rnnc::tasks
