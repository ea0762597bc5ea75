// Queues the steps of a plan on a GPU.
#pragma once

#include <array>
#include <span>

#include "runtime/cuda/blas.h"
#include "runtime/cuda/graphs.h"
#include "runtime/cuda/launch_timer.h"
#include "runtime/cuda/streams.h"

namespace rnnc::cuda {

/// The GPU's context must be current.
class StreamSink final : public plan::Sink {
 public:
  struct Multiplier {
    Blas* blas = nullptr;
    void* workspace = nullptr;
  };

  /// What one call of a routine works with.
  struct Means {
    const Gpu& gpu;
    std::span<const CUfunction> functions;
    /// For each stream, if the routine has products.
    std::array<Multiplier, plan::kMostStreams> multipliers = {};
    /// By Replay::index. With none, every step is launched directly.
    std::span<GraphCache> graphs = {};
    LaunchTimer* timer = nullptr;
  };

  StreamSink(const Means& means, CallStreams& streams) : means_(means), streams_(streams) {}

  void launch(const plan::Launch& step, size_t kernel, int64_t blocks, std::span<void*> argumentAddresses) override;
  void gemm(const plan::Gemm& step, int64_t rows, int64_t input, int64_t weights, int64_t result) override;
  void clear(int64_t address, int64_t bytes) override;
  void replay(const plan::Replay& loop) override;

  void useStream(int number) override { streams_.use(number); }
  void record(int event) override { streams_.record(event); }
  void wait(int event) override { streams_.wait(event); }

 private:
  using Details = std::initializer_list<std::pair<const char*, int64_t>>;

  template <class Queue>
  void timed(std::string_view name, Details details, const Queue& queue);

  const Means& means_;
  CallStreams& streams_;
};

}  // namespace rnnc::cuda
