#include "test/gpusim/exec/pace.h"

#include <algorithm>
#include <utility>

#include "test/gpusim/exec/warp.h"

namespace gpusim {
namespace {

// The slow warp and late stores wait for all to sleep, but a warp that spins on an atomic never does.
constexpr uint64_t kMostRoundsHeld = 100;
constexpr uint64_t kSpinsBeforeDeadlock = 20'000;
// Enough for the other lanes of each warp to have had their chance.
constexpr uint32_t kOwnSpinsBeforeDeadlock = 200;

bool coinFor(uint64_t key) {
  constexpr uint64_t kFactor = 0x9e3779b97f4a7c15;
  key *= kFactor;
  return (key ^ key >> 32) * kFactor >> 63;
}

}  // namespace

void Pace::endRound(bool ranAny) {
  const bool isStuck = !ranAny && !hasNews_;
  if (isStuck) flush();
  const bool isStillStuck = isStuck && !hasNews_;
  if (slow_ && (isStillStuck || ++slowRounds_ == kMostRoundsHeld)) {
    lastSlow_ = std::exchange(slow_, nullptr);
  } else if (isStillStuck) {
    hasNews_ = true;  // a spin may end by itself
  }
  ++round_;
  if (std::exchange(hasNews_, false) || round_ == lastArrival_) ++epoch_;
}

bool Pace::makesSlow(const Warp& warp) {
  if (slow_ || &warp == lastSlow_) return false;
  if (lastSlow_ && hasSeveralBlocks_ && &warp.block() == &lastSlow_->block()) return false;
  slow_ = &warp;
  slowRounds_ = 0;
  return true;
}

/// All lanes and blocks toss the same coin, or else a reader of many words would always find one missing, and retry.
uint64_t Pace::arrivalOf(unsigned site, unsigned element) {
  const uint64_t key = (seed_ << 20 ^ flushes_) << 16 ^ site;
  const bool isLate = (coinFor(key) + element) % 2 != 0;
  // Some outlast a flush, or else a wait for one exchange would always see the next one's stores arrive too.
  const uint64_t arrival = round_ + (!isLate ? 1 : coinFor(~key) ? kMostRoundsHeld : 2 * kMostRoundsHeld);
  lastArrival_ = std::max(lastArrival_, arrival);
  return arrival;
}

void Pace::flush() {
  ++flushes_;  // so the coin is tossed again, even if it made no store late
  if (haveAllArrived()) return;
  round_ = std::min(lastArrival_, round_ + kMostRoundsHeld);
  hasNews_ = true;
}

bool Pace::noteSpin(Spins& own) {
  if (idleSpins_++ == 0) ++lull_;
  own = {lull_, own.lull == lull_ ? own.count + 1 : 1};
  return idleSpins_ <= kSpinsBeforeDeadlock || own.count <= kOwnSpinsBeforeDeadlock;
}

}  // namespace gpusim
