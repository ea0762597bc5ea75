#include "runtime/cuda/graphs.h"

#include <algorithm>

namespace rnnc::cuda {

class GraphCache::KeyWriter final : public plan::Sink {
 public:
  explicit KeyWriter(Key& key) : key_(key) {
    key_.shape.clear();
    key_.values.clear();
  }

  void launch(const plan::Launch& step, size_t, int64_t blocks, std::span<void*> argumentAddresses) override {
    key_.shape.insert(key_.shape.end(), {reinterpret_cast<int64_t>(&step), blocks});
    for (void* address : argumentAddresses) key_.values.push_back(*static_cast<int64_t*>(address));
  }

  void gemm(const plan::Gemm& step, int64_t rows, int64_t input, int64_t weights, int64_t result) override {
    key_.shape.insert(key_.shape.end(), {reinterpret_cast<int64_t>(&step), rows});
    for (int64_t address : {input, weights, result}) addAddress(address);
  }

  void clear(int64_t address, int64_t bytes) override {
    key_.shape.insert(key_.shape.end(), {0, bytes});
    addAddress(address);
  }

  void addAddress(int64_t address) {
    key_.shape.push_back(address % int64_t{kBufferAlignment});
    key_.values.push_back(address);
  }

 private:
  Key& key_;
};

void GraphCache::DestroyExecutable::operator()(CUgraphExec executable) const {
  const Gpu::Scope scope(*gpu);
  driver().cuGraphExecDestroy(executable);  // Its queued launches still run.
}

GraphCache::~GraphCache() {
  if (entries_.empty()) return;
  const Gpu& gpu = *entries_.front().executable.get_deleter().gpu;
  gpu.release(0, [entries = std::make_shared<Entries>(std::move(entries_))] { entries->clear(); });
}

bool GraphCache::replay(const Gpu& gpu, const plan::Replay& loop, const void* workspace, Stream stream,
                        const Queue& queue) {
  thread_local Key key;  // Keeps its memory from call to call.
  KeyWriter writer(key);
  loop.evaluate(writer);
  if (key.shape.empty()) return true;
  writer.addAddress(reinterpret_cast<int64_t>(workspace));

  // No two threads may use one graph at once, even to launch it.
  const std::lock_guard lock(mutex_);
  auto entry = std::ranges::find(entries_, key, &Entry::key);
  if (entry == entries_.end()) entry = admit(gpu, key, queue);
  if (entry == entries_.end()) return false;
  entries_.splice(entries_.end(), entries_, entry);
  driver().check(driver().cuGraphLaunch(entry->executable.get(), toCuda(stream)), "launch a graph");
  return true;
}

GraphCache::Entries::iterator GraphCache::admit(const Gpu& gpu, const Key& key, const Queue& queue) {
  if (missesToSkip_ > 0) {
    --missesToSkip_;
    return entries_.end();
  }
  auto victim = entries_.end();
  if (entries_.size() == kMostGraphs) {
    missesWhileFull_ = (missesWhileFull_ + 1) % kMissesPerEviction;
    victim = missesWhileFull_ == 0
                 ? entries_.begin()
                 : std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.key.shape == key.shape; });
    if (victim == entries_.end()) return victim;
  }
  const Gpu::Recording recording = gpu.record(queue);
  if (recording.wasBusy) return entries_.end();

  if (recording.graph && victim != entries_.end()) {
    // Only addresses may change: drivers have accepted an update to another cluster shape, and then run it wrongly.
    CUgraphExecUpdateResultInfo why{};
    if (victim->key.shape == key.shape &&
        driver().cuGraphExecUpdate(victim->executable.get(), recording.graph.get(), &why) == CUDA_SUCCESS) {
      victim->key = key;
      return victim;
    }
    entries_.erase(victim);
  }
  CUgraphExec executable = nullptr;
  if (!recording.graph || driver().cuGraphInstantiateWithFlags(&executable, recording.graph.get(), 0) != CUDA_SUCCESS) {
    missesToSkip_ = kMissesPerEviction;
    return entries_.end();
  }
  return entries_.insert(entries_.end(), Entry{key, {executable, {&gpu}}});
}

}  // namespace rnnc::cuda
