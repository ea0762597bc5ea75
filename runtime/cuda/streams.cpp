#include "runtime/cuda/streams.h"

#include <algorithm>
#include <list>
#include <thread>
#include <vector>

namespace rnnc::cuda {
namespace {

constexpr size_t kMostSets = 16;

}  // namespace

struct CallStreams::Set {
  /// The caller's stream and thread, since the per-thread stream has one handle for all.
  using Owner = std::pair<void*, std::thread::id>;

  void grow(const Gpu& gpu, size_t streamCount, size_t eventCount) {
    if (!link) link = std::make_unique<Event>(gpu);
    while (events.size() < eventCount) events.push_back(gpu.makeFence());
    while (streams.size() + 1 < streamCount) {
      CUstream stream = nullptr;
      driver().check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
      streams.push_back({stream});
    }
  }

  Owner owner;
  bool isLent = false;
  /// Stream 1 comes first.
  std::vector<Stream> streams = {};
  std::vector<std::unique_ptr<Fence>> events = {};
  /// For forks and joins. A wait takes what an event stands for at that moment, so one serves them all.
  std::unique_ptr<Event> link = nullptr;
};

/// A caller gets the set that it had before, so that its calls do not queue behind those of another.
class CallStreams::Pool {
 public:
  explicit Pool(const Gpu& gpu) : gpu_(gpu) {}

  Set* borrow(Stream caller) {
    const Set::Owner owner{caller.handle, std::this_thread::get_id()};
    const std::lock_guard lock(mutex_);
    auto set = std::ranges::find(sets_, owner, &Set::owner);
    if (set == sets_.end() && sets_.size() < kMostSets) set = sets_.insert(sets_.end(), {owner});
    if (set == sets_.end()) set = std::ranges::find_if(sets_, [&](const Set& other) { return isFree(other); });
    if (set == sets_.end()) return nullptr;
    sets_.splice(sets_.end(), sets_, set);
    set->owner = owner;
    set->isLent = true;
    return &*set;
  }

  void giveBack(Set& set) {
    const std::lock_guard lock(mutex_);
    set.isLent = false;
  }

 private:
  // A stream that has joined a capture stays in it until that ends.
  bool isFree(const Set& set) const {
    return !set.isLent && (set.streams.empty() || !gpu_.isCapturing(set.streams.front()));
  }

  const Gpu& gpu_;
  std::mutex mutex_;
  /// The one used longest ago comes first.
  std::list<Set> sets_;
};

void CallStreams::fork(int streams, int events) {
  if (streams > 1) set_ = oneFor<Pool>(gpu_).borrow(caller_);
  if (!set_) return;
  set_->grow(gpu_, streams, events);
  for (; forked_ < streams; ++forked_) follow(at(forked_), caller_);
}

CallStreams::~CallStreams() {
  if (!set_) return;
  for (int number = 1; number < forked_; ++number) {
    if (driver().cuEventRecord(set_->link->handle(), toCuda(at(number))) != CUDA_SUCCESS) continue;
    driver().cuStreamWaitEvent(toCuda(caller_), set_->link->handle(), CU_EVENT_WAIT_DEFAULT);
  }
  oneFor<Pool>(gpu_).giveBack(*set_);
}

Stream CallStreams::at(int number) const { return number == 0 ? caller_ : set_->streams[number - 1]; }

void CallStreams::follow(Stream stream, Stream earlier) const {
  set_->link->record(earlier);
  set_->link->holdBack(stream);
}

void CallStreams::use(int number) {
  if (set_) number_ = number;
}

void CallStreams::record(int event) {
  if (!set_) return;
  set_->events[event]->record(current());
  recorded_.set(event);
}

void CallStreams::wait(int event) const {
  if (recorded_.test(event)) set_->events[event]->holdBack(current());
}

void CallStreams::join() {
  for (; forked_ > 1; --forked_) follow(caller_, at(forked_ - 1));
}

}  // namespace rnnc::cuda
