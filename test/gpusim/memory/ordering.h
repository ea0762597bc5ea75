// Which accesses happen before which. A launch has one logical clock, which ticks at every synchronisation. An access
// is stamped with the clock, and a thread has seen those of another thread that are stamped before they last met.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "test/gpusim/base/arch.h"

namespace gpusim {

/// One bit for each lane of a warp, or for each warp of a block.
using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~Mask{0};

/// `for (unsigned lane : SetBits{mask})`
struct SetBits {
  Mask rest;

  SetBits begin() const { return *this; }
  static SetBits end() { return {0}; }
  unsigned operator*() const { return std::countr_zero(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const SetBits&) const = default;
};

/// The same loop, but one that the compiler can unroll where all lanes are active.
template <class Use>
void forEachLane(Mask lanes, Use use) {
  if (lanes == kAllLanes) {
    for (unsigned lane = 0; lane < kWarpSize; ++lane) use(lane);
  } else {
    for (const unsigned lane : SetBits{lanes}) use(lane);
  }
}

using Time = uint32_t;
using VectorClock = std::array<Time, kWarpSize>;

struct BlockClock {
  Time now = 0;
  Time start = 0;    // earlier accesses belong to other blocks
  Time settled = 0;  // the last barrier of the whole block
  uint32_t id = 0;

  Time tick() { return ++now; }
};

class WarpClock {
 public:
  void reset(BlockClock& block, unsigned warp);

  const BlockClock& block() const { return *block_; }
  unsigned warp() const { return warp_; }

  /// Whether `lane` has seen what lane `other` of this warp did at `time`.
  bool hasSeenLane(unsigned lane, unsigned other, Time time) const {
    return lane == other || time < warps_[warp_] || (hasLaneClocks_ && time < lanes_[lane][other]);
  }
  bool hasSeenWarp(unsigned warp, Time time) const { return time < warps_[warp]; }

  /// `lanes` meet; `alive` are those that have not exited.
  void synchronize(Mask lanes, Mask alive);
  /// For a barrier of part of the block: adds what this warp has done and seen to the barrier's clock.
  void release(VectorClock& barrier);
  void acquire(const VectorClock& barrier);

 private:
  BlockClock* block_ = nullptr;
  unsigned warp_ = 0;
  bool hasLaneClocks_ = false;  // only a synchronisation of part of the warp needs lanes_
  VectorClock warps_{};
  std::array<VectorClock, kWarpSize> lanes_{};
};

}  // namespace gpusim
