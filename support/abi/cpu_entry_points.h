// What the CPU back end generates for a model, and what the runtime owes that code.
#pragma once

#include <cstdint>

namespace rnnc {

/// One job on one chunk of one tile of the batch, as one member of a team sees it. Every field is a word.
struct CpuTask {
  /// An index into the jobs of the tasks::Graph.
  int64_t job;
  void* const* tensors;
  const void* packed;
  const int64_t* lengths;
  int64_t steps, batch;
  /// The tile, and the chunk: see lower::Frame.
  void* arrays;
  int64_t firstRow, rows, liveRows;
  const int64_t* order;
  int64_t chunk, begin, end, depth, slot;
  /// The tile's own copies of the gradients, or null if it adds to the caller's.
  void* gradients;
  /// The tile's totals: see tasks/totals.h.
  void* totals;
  /// The team: see lower::CpuTeam.
  int64_t member, members;
  void *flags, *sharedMemory, *ownMemory;
};

/// `tensors` holds one address for each tensor of the signature, in its order. All are dense, and aligned to their
/// element: f32, or i64 for tokens. A state's tensor holds the initial state on entry and the final one on return.
struct CpuEntryPoints {
  /// Alignment of `packed` and `scratch`.
  static constexpr int64_t kAlignment = 128;
  /// `scratch` begins with this many bytes for each worker, which must be zero before any worker starts.
  static constexpr int64_t kSyncBytes = 128;
  /// But the word at this byte of a team's first may be 1. Weights are then swept the other way, to the same results.
  static constexpr int64_t kSweepByte = 72;
  /// A worker's first word counts its barriers. These say until which it yields at once, and how much of its share of
  /// some work is claimed.
  static constexpr int64_t kImpatienceByte = 64, kClaimsByte = 80;

  int64_t (*packedBytes)();
  /// Packs the weights and does the constant work. Reads only the params' tensors.
  void (*prepare)(void* const* tensors, void* packed);
  /// How many workers `run` uses when it may have `threads`: from 1 to `threads`.
  int64_t (*workers)(int64_t steps, int64_t batch, int64_t threads);
  int64_t (*scratchBytes)(int64_t steps, int64_t batch, int64_t threads);
  /// One worker's part of a call in which one team takes all the items in order. Workers wait for each other, so all
  /// must run at once, each on its own thread, with denormals flushed to zero. `lengths` may be null. `batch` is at
  /// least 1. If there are gradients, their totals lie just before `scratch`.
  void (*run)(void* const* tensors, const void* packed, void* scratch, const int64_t* lengths, int64_t steps,
              int64_t batch, int64_t threads, int64_t worker);
  /// One member's part of a work item, for the scheduler. Of a job that a team cannot share, member 0 does all.
  void (*runTask)(const CpuTask* task) = nullptr;
};

/// The names of lower-cpu's entry points.
namespace cpu_symbol {
inline constexpr const char* kPackedBytes = "rnnc_packed_bytes";
inline constexpr const char* kPrepare = "rnnc_prepare";
inline constexpr const char* kWorkers = "rnnc_workers";
inline constexpr const char* kScratchBytes = "rnnc_scratch_bytes";
inline constexpr const char* kRun = "rnnc_run";
inline constexpr const char* kRunTask = "rnnc_run_task";
/// Declared by the pass and defined by the back end: (flags, member, team) waits for a team's other members.
inline constexpr const char* kBarrier = "rnnc_barrier";
}  // namespace cpu_symbol

}  // namespace rnnc
