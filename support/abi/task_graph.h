// What the scheduler knows of a program. lower-cpu fills it in.
//
// A work item is one job on one chunk of time of one tile of the batch. Tiles never depend on each other, and every
// tile and chunk has the same dependences, so the graph has only the jobs and does not grow with the call.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace rnnc::tasks {

/// The rows of a product's register tile. Six by two vectors, or by four where there are 32 registers, keep both FMA
/// pipes busy without spills.
inline constexpr int64_t kTileRows = 6;
/// The most rows that a job has in hand: enough to pay for fetching a panel of weights from any cache.
inline constexpr int64_t kRowsInHand = 16 * kTileRows;
inline constexpr int64_t kMostChunkRows = 8 * kRowsInHand;

/// Fitted to an EPYC of family 25. In a nanosecond: multiply-adds for each lane of a vector, and bytes from a
/// core's own caches, from the shared one, and from another core's.
inline constexpr double kWorkRate = 4, kNearRate = 90, kFarRate = 60, kTransferRate = 12;
/// What a thread must have to do between two exchanges to gain from them: about half a microsecond.
inline constexpr int64_t kWorkPerExchange = 16'000;
/// The multiply-adds that an element-wise op counts as.
inline constexpr int64_t kWorkPerOp = 4;

/// What a work item waits for, of another job in its tile.
enum class Wait {
  SameChunk,
  /// The two jobs take turns at something that has no time, such as a gradient.
  ChunkBefore,
  /// The other job reads what this one writes, and must be done with the chunk that last had this slot of the ring.
  FreeSlot,
  AllChunks,
};

struct Dependence {
  int job;
  Wait wait;
  /// Of each row, what this job reads of the other's results.
  int64_t bytes = 0;
};

/// A tensor of the model with `width` floats for each step and sequence. A token counts as two.
struct Output {
  int64_t slot, width;
};

/// A sum in a gradient moves to its total this often: see runtime/cpu/tasks/totals.h.
inline constexpr int64_t kAdditionsPerMove = 128;

/// The byte at which a gradient's 64-bit counts follow its totals.
constexpr int64_t countsOffset(int64_t elements) { return (elements + 1) / 2 * 8; }

struct Gradient {
  int64_t slot, elements;
  /// The byte at which a tile's own copy starts, among its copies.
  int64_t offset;
  /// The equal parts whose additions are counted apart: see totals.h.
  int64_t groups = 1;
};

struct Job {
  std::string label;
  /// Jobs of one phase take the chunks in the same order.
  int phase = 0;
  /// Otherwise it has one work item for each tile.
  bool perStep = true;
  bool isScan = false, reverse = false;
  /// Whether each chunk must wait for the one before.
  bool inOrder = false;
  /// The most threads that gain from sharing a row's units. If it is 1, they cannot.
  int64_t team = 1;
  /// The multiply-adds of a row, the packed weights that they read, and a team's exchanges between them.
  int64_t work = 0, weightBytes = 0, stages = 1;
  std::vector<Dependence> after = {};
  /// Those that it is the first to write, but for checkpoints, whose padding may hold anything.
  std::vector<Output> outputs = {};
  std::vector<Gradient> gradients = {};
};

struct Graph {
  /// In an order in which one worker can run them.
  std::vector<Job> jobs;
  /// The floats of a vector.
  int64_t lanes = 8;
  /// The steps times the sequences of a chunk that suits the caches.
  int64_t chunkRows = kRowsInHand;
  /// Scratch memory: of a team, and of each of its members.
  int64_t sharedBytes = 0, ownBytes = 0;
  /// Of each sequence: once, for each step of a chunk, and for each step of the call.
  int64_t sequenceBytes = 0, chunkBytes = 0, wholeBytes = 0;
  /// Of each tile for its totals, and of each but the first for its copies of the gradients.
  int64_t gradientBytes = 0;
  /// Chunks begin at multiples of this. It is more than 1 if a scan replays from checkpoints, or takes several steps at
  /// once.
  int64_t period = 1;
  /// The sequences of a tile that suit the caches. A much larger tile is run in slabs of these, one after another.
  int64_t slabRows = kRowsInHand;
  /// Whether a team's results have the same bits with any number of members.
  bool membersKeepBits = false;

  int size() const { return static_cast<int>(jobs.size()); }

  bool hasPeriod() const { return period > 1; }
  /// The shortest chunk that may be, of at least these steps.
  int64_t chunkFor(int64_t steps) const { return (steps + period - 1) / period * period; }

  int64_t largestTeam() const {
    int64_t team = 1;
    for (const Job& job : jobs) team = std::max(team, job.team);
    return team;
  }
};

}  // namespace rnnc::tasks
