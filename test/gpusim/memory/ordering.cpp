#include "test/gpusim/memory/ordering.h"

#include <algorithm>

namespace gpusim {
namespace {

void join(VectorClock& into, const VectorClock& other) {
  for (size_t i = 0; i < into.size(); ++i) into[i] = std::max(into[i], other[i]);
}

}  // namespace

void WarpClock::reset(BlockClock& block, unsigned warp) {
  block_ = &block;
  warp_ = warp;
  hasLaneClocks_ = false;
  warps_ = {};
}

void WarpClock::synchronize(Mask lanes, Mask alive) {
  const Time now = block_->tick();
  if ((alive & ~lanes) == 0) {
    warps_[warp_] = now;
    return;
  }
  if (!hasLaneClocks_) lanes_ = {};
  hasLaneClocks_ = true;
  VectorClock joined{};
  for (const unsigned lane : SetBits{lanes}) join(joined, lanes_[lane]);
  for (const unsigned lane : SetBits{lanes}) joined[lane] = now;
  for (const unsigned lane : SetBits{lanes}) lanes_[lane] = joined;
}

void WarpClock::release(VectorClock& barrier) {
  join(barrier, warps_);
  barrier[warp_] = block_->tick();
}

void WarpClock::acquire(const VectorClock& barrier) { join(warps_, barrier); }

}  // namespace gpusim
