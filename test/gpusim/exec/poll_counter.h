#pragma once

#include <cstdint>
#include <unordered_set>
#include <utility>

#include "test/gpusim/exec/traffic.h"

namespace gpusim {

/// Counts a warp's strong loads of global memory as if each spin ended at its first look, so that the counts do not
/// depend on the order in which the warps run.
class PollCounter {
 public:
  /// Returns those of `lanes` whose address is new. If there are any, they may start a trip.
  Mask noteLoad(const Addresses& addresses, Mask lanes) {
    for (const unsigned lane : SetBits{lanes}) {
      if (!addresses_.insert(addresses[lane]).second) lanes &= ~(1U << lane);
    }
    if (lanes && (std::exchange(hasUsedResult, false) || trips_ == 0)) ++trips_;
    return lanes;
  }

  /// After a strong store or a barrier, a load of the same address is another wait.
  void forgetAddresses() {
    if (!addresses_.empty()) addresses_.clear();
  }

  /// The round trips that have followed one another since the last call.
  uint32_t takeTrips() {
    forgetAddresses();
    return std::exchange(trips_, 0);
  }

  bool hasUsedResult = false;  // so the next load cannot overlap the earlier ones

 private:
  std::unordered_set<uint64_t> addresses_;
  uint32_t trips_ = 0;
};

}  // namespace gpusim
