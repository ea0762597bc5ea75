// Lets the caller of a long call end it early.
#pragma once

#include <chrono>
#include <optional>

namespace rnnc {

/// While one lives, long work that its thread does on the CPU pauses a few times a second to call `check`. No worker
/// runs meanwhile, and `check` may make calls of its own. If it throws, so does the call, whose results are then
/// undefined.
class Interruptible {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// A null `check` shields the work from an outer one.
  explicit Interruptible(void (*check)());
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

  /// When this thread's work should next pause, if ever. The time counts from the first question.
  static std::optional<Time> nextPause();
  static void checkIfDue();

 private:
  void (*check_)();
  Interruptible* outer_;
  std::optional<Time> nextPause_;
};

}  // namespace rnnc
