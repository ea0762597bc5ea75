// Replays a loop of a plan as a CUDA graph.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/core/plan_interpreter.h"
#include "runtime/cuda/gpu.h"

namespace rnnc::cuda {

/// The graphs of one loop, one for each set of values that its steps have taken lately. Any number of threads may use
/// it at once. The GPU's context must be current.
class GraphCache {
 public:
  static constexpr size_t kMostGraphs = 16;
  /// A graph costs several direct runs to make, so a full cache makes a new one only at one miss in this many.
  static constexpr int kMissesPerEviction = 8;

  GraphCache() = default;
  GraphCache(const GraphCache&) = delete;
  GraphCache& operator=(const GraphCache&) = delete;
  ~GraphCache();

  /// Queues the loop's steps on a stream, one by one.
  using Queue = std::function<void(Stream)>;

  /// Returns false, having queued nothing, if the caller should launch the steps itself. `workspace` is the cuBLAS
  /// workspace that `queue` uses.
  bool replay(const Gpu& gpu, const plan::Replay& loop, const void* workspace, Stream stream, const Queue& queue);

 private:
  struct Key {
    /// What decides which kernels run, and on what grids. cuBLAS also looks at how its operands are aligned.
    std::vector<int64_t> shape;
    std::vector<int64_t> values;

    bool operator==(const Key&) const = default;
  };

  class KeyWriter;

  struct DestroyExecutable {
    const Gpu* gpu;
    void operator()(CUgraphExec executable) const;
  };

  struct Entry {
    Key key;
    std::unique_ptr<CUgraphExec_st, DestroyExecutable> executable;
  };

  using Entries = std::list<Entry>;

  /// Returns end() if the key gets no graph this time.
  Entries::iterator admit(const Gpu& gpu, const Key& key, const Queue& queue);

  std::mutex mutex_;
  /// The one used longest ago comes first.
  Entries entries_;
  int missesWhileFull_ = 0;
  /// Counts down after the driver refuses a graph.
  int missesToSkip_ = 0;
};

}  // namespace rnnc::cuda
