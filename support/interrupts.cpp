#include "support/interrupts.h"

#include <utility>

namespace rnnc {
namespace {

// A pause idles the workers for part of a task, so it should be rare beside one.
constexpr std::chrono::milliseconds kTimeBetweenPauses(250);

thread_local Interruptible* innermost = nullptr;

}  // namespace

Interruptible::Interruptible(void (*check)()) : check_(check), outer_(std::exchange(innermost, this)) {}

Interruptible::~Interruptible() { innermost = outer_; }

std::optional<Interruptible::Time> Interruptible::nextPause() {
  if (!innermost || !innermost->check_) return std::nullopt;
  if (!innermost->nextPause_) innermost->nextPause_ = Time::clock::now() + kTimeBetweenPauses;
  return innermost->nextPause_;
}

void Interruptible::checkIfDue() {
  const std::optional<Time> due = nextPause();
  if (!due || Time::clock::now() < *due) return;
  innermost->nextPause_.reset();
  innermost->check_();
}

}  // namespace rnnc
