// What a thread's last calls with some weights tell about the next. Nothing that it decides changes a result.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "runtime/cpu/thread_team.h"

namespace rnnc::tasks {

/// A call that is too short to wake threads for can still gain from threads that the last call left spinning, unless
/// the cores are busy or far apart. So that is measured: calls alone put a little of their time aside, and shared calls
/// go on until they have lost it.
class CallHistory {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// Calls take turns at the two ends of the weights, so that each begins with those that are still cached.
  int64_t nextSweep() { return sweep_ ^= 1; }

  bool sharesAt(Time now) const { return isSharing_ && followsClosely(now); }

  void record(Time began, Time ended) {
    const Duration took = ended - began;
    if (sharesAt(began)) {
      savings_ = std::clamp(savings_ + alone_ - took, -kMostDebt, kMostSavings);
      isSharing_ = savings_ > Duration::zero();
    } else if (followsClosely(began)) {
      // One call that lost its core must not make all others seem quick.
      alone_ = alone_ == Duration::zero() ? took : std::min(took, alone_ + alone_ / kParts);
      savings_ += alone_ / kParts;
      isSharing_ = savings_ >= kStake;
    }
    ended_ = ended;
  }

 private:
  using Duration = Time::duration;

  /// Trials lose at most one of this many parts of the time.
  static constexpr int kParts = 16;
  /// A trial begins with enough to wake the threads and to fill their caches.
  static constexpr Duration kStake = std::chrono::microseconds(200), kMostSavings = std::chrono::milliseconds(2);
  /// A member that loses its core is away for whole time slices. A longer loss is forgiven, as of a stopped process.
  static constexpr Duration kMostDebt = std::chrono::milliseconds(100);

  bool followsClosely(Time now) const { return now - ended_ < kSpinTime; }

  Time ended_;
  Duration alone_{}, savings_{};
  bool isSharing_ = false;
  int64_t sweep_ = 1;
};

}  // namespace rnnc::tasks
