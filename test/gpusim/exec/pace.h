// Who sleeps, who is slow, and when relaxed stores arrive. Accesses that order nothing cannot race, so a mistake in
// their use shows only in an unlucky order, and this makes that order likely.
#pragma once

#include <cstdint>

namespace gpusim {

class Warp;

/// In a round, each resident block has one turn.
class Pace {
 public:
  Pace(uint64_t seed, bool hasSeveralBlocks) : seed_(seed), hasSeveralBlocks_(hasSeveralBlocks) {}

  uint64_t round() const { return round_; }
  void endRound(bool ranAny);

  /// A spinning warp sleeps until this changes. It is never 0.
  uint64_t epoch() const { return epoch_; }
  /// Something has happened that a spin may be waiting for.
  void noteSignal() { hasNews_ = true; }

  /// The warp is about to poll. Returns whether it becomes the slow one, which waits until no other can run.
  bool makesSlow(const Warp& warp);
  bool isSlow(const Warp& warp) const { return &warp == slow_; }

  /// The round from which all threads see an element of a relaxed store that the instruction `site` makes now. Half
  /// of them are late, and wait until no warp can run.
  uint64_t arrivalOf(unsigned site, unsigned element);
  bool haveAllArrived() const { return lastArrival_ <= round_; }
  /// Lets all stores arrive.
  void flush();

  /// A warp's own count of spins.
  struct Spins {
    uint64_t lull = 0;
    uint32_t count = 0;
  };
  void noteProgress() { idleSpins_ = 0; }
  /// Returns false if it and the others have spun for too long since memory last changed.
  bool noteSpin(Spins& own);

 private:
  uint64_t seed_;
  bool hasSeveralBlocks_;
  uint64_t round_ = 1;
  uint64_t lastArrival_ = 0;
  uint64_t flushes_ = 0;
  uint64_t epoch_ = 1;
  bool hasNews_ = false;
  const Warp* slow_ = nullptr;
  const Warp* lastSlow_ = nullptr;
  uint64_t slowRounds_ = 0;
  uint64_t lull_ = 0;  // numbers the stretches in which memory does not change
  uint64_t idleSpins_ = 0;
};

}  // namespace gpusim
