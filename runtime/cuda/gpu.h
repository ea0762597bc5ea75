// One GPU and its primary context, which the CUDA runtime and PyTorch also use.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/core/platform.h"
#include "runtime/cuda/driver.h"
#include "runtime/programs.h"

namespace rnnc::cuda {

/// Of this thread's device, else of the first. Creates no context.
GpuFacts findGpu();

class Gpu final : public Platform {
 public:
  /// The device of this thread's context, else the first. Throws if rnnc cannot use it. It lasts as long as the
  /// process.
  static const Gpu& current();

  const GpuFacts& facts() const { return facts_; }

  /// Makes the GPU's context this thread's while it lives. If that fails, so does the call that follows.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool pushed_ = false;
  };

  /// Calls `free`, which gives back `bytes`, once the GPU has finished all its work: at once, unless holdGpuMemory was
  /// called.
  void release(size_t bytes, std::function<void()> free) const;
  /// Returns whether anything was held. Waiting for a context, and so freeing anything in it, is an error while any of
  /// its streams is being captured. This keeps clear of record(), but cannot see the captures of others.
  bool freeHeld() const;

  struct DestroyGraph {
    void operator()(CUgraph graph) const { driver().cuGraphDestroy(graph); }
  };

  struct Recording {
    /// Null if the driver refused, or if another thread was recording or freeing.
    std::unique_ptr<CUgraph_st, DestroyGraph> graph;
    bool wasBusy = false;
  };

  /// Captures what `queue` puts on a stream that it is given. It never waits. The context must be current.
  Recording record(const std::function<void(Stream)>& queue) const;

  Memory memory() const override { return Memory::Device; }
  Buffer allocate(size_t bytes) const override;
  Buffer allocatePinned(size_t bytes) const override;
  const char* refusal(const void* address, Memory memory) const override;
  void copy(void* to, Memory toMemory, const void* from, Memory fromMemory, size_t bytes, Stream stream) const override;
  void copyRows(const RowCopy& rows, Stream stream) const override;
  void fill(void* to, DType dtype, double value, size_t count, Stream stream) const override;
  void scanIntegers(const IntegerScan& scan, IntegerFault* fault, Stream stream) const override;
  void synchronize(Stream stream) const override;
  bool isCapturing(Stream stream) const override;
  std::unique_ptr<Fence> makeFence() const override;

 private:
  explicit Gpu(GpuFacts facts);

  bool holdsMuch() const;

  const Driver& driver_ = driver();
  GpuFacts facts_;
  CUcontext context_ = nullptr;
  mutable std::mutex recordingMutex_;
  /// The caller's stream will not do: the default one cannot be captured, and another thread may be using it.
  mutable CUstream recordingStream_ = nullptr;
  mutable std::mutex heldMutex_;
  mutable std::vector<std::function<void()>> held_;
  mutable size_t heldBytes_ = 0;
};

class Event final : public Fence {
 public:
  explicit Event(const Gpu& gpu, unsigned flags = CU_EVENT_DISABLE_TIMING);
  Event(const Event&) = delete;
  ~Event() override;

  CUevent handle() const { return event_; }
  void record(Stream stream) override;
  void holdBack(Stream stream) const override;

 private:
  const Gpu& gpu_;
  CUevent event_ = nullptr;
};

/// The one `Resource(gpu, more...)` of that key, made at the first request. It lasts as long as the process.
template <class Resource, class Key = int, class... More>
Resource& oneFor(const Gpu& gpu, Key key = {}, const More&... more) {
  static std::mutex mutex;
  static auto& resources = *new std::map<std::pair<const Gpu*, Key>, Resource>;
  const std::lock_guard lock(mutex);
  return resources.try_emplace({&gpu, key}, gpu, more...).first->second;
}

inline CUstream toCuda(Stream stream) { return static_cast<CUstream>(stream.handle); }

}  // namespace rnnc::cuda
