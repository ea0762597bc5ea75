#include "runtime/cpu/thread_team.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "runtime/cpu/relax.h"
#include "support/abi/float_mode.h"
#include "support/text.h"

namespace rnnc {
namespace {

/// A count that one thread waits on. Waking a sleeper takes as long as a small call, so the waiter spins first.
class alignas(128) Counter {
 public:
  void increment() {
    ++count_;
    if (!sleeping_) return;
    {
      const std::lock_guard waiterIsAsleep(mutex_);
    }
    wake_.notify_one();
  }

  void waitFor(uint64_t target) {
    if (spinFor(target)) return;
    std::unique_lock lock(mutex_);
    sleeping_ = true;
    wake_.wait(lock, [&] { return count_ >= target; });
    sleeping_ = false;
  }

 private:
  bool spinFor(uint64_t target) const {
    constexpr int kSpinsPerYield = 128;
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    do {
      for (int i = 0; i < kSpinsPerYield; ++i) {
        if (count_.load(std::memory_order_acquire) >= target) return true;
        relax();
      }
      std::this_thread::yield();  // The thread that we wait for may need this core.
    } while (std::chrono::steady_clock::now() < deadline);
    return false;
  }

  std::atomic<uint64_t> count_ = 0;
  std::atomic<bool> sleeping_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
};

class Team {
 public:
  ~Team() {
    task_ = nullptr;
    for (const auto& member : members_) member->calls.increment();
    for (const auto& member : members_) member->thread.join();
  }

  void run(int workers, WorkerTask task, const void* context) {
    while (std::ssize(members_) < workers - 1) addMember(workers);
    task_ = task;
    context_ = context;
    for (int i = 0; i < workers - 1; ++i) members_[i]->calls.increment();
    task(context, 0);
    started_ += workers - 1;
    finished_.waitFor(started_);
  }

 private:
  struct Member {
    Counter calls;
    std::thread thread;
  };

  void addMember(int workers) {
    Member& member = *members_.emplace_back(std::make_unique<Member>());
    try {
      member.thread = std::thread(&Team::serve, this, std::ref(member.calls), static_cast<int>(members_.size()));
    } catch (const std::system_error& error) {
      members_.pop_back();
      fail("cannot start {} threads: {}", workers, error.what());
    }
  }

  void serve(Counter& calls, int worker) {
    pthread_setname_np(pthread_self(), "rnnc");
    const FlushDenormals mode;
    for (uint64_t call = 1;; ++call) {
      calls.waitFor(call);
      if (!task_) return;
      task_(context_, worker);
      finished_.increment();
    }
  }

  Counter finished_;
  uint64_t started_ = 0;
  WorkerTask task_ = nullptr;
  const void* context_ = nullptr;
  std::vector<std::unique_ptr<Member>> members_;
};

thread_local std::unique_ptr<Team> team;

/// A forked child has the team's memory but not its threads, so it can neither use nor destroy it.
void abandonTeam() { [[maybe_unused]] const Team* const abandoned = team.release(); }

[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, abandonTeam);

}  // namespace

void runOnTeam(int workers, WorkerTask task, const void* context) {
  const FlushDenormals mode;
  if (workers == 1) return task(context, 0);
  if (!team) team = std::make_unique<Team>();
  team->run(workers, task, context);
}

}  // namespace rnnc
