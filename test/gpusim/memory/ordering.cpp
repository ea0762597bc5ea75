#include "test/gpusim/memory/ordering.h"

#include <algorithm>

namespace gpusim {

void WarpClock::reset(BlockId block, unsigned warp, unsigned warpCount) {
  *this = {};
  id_ = block;
  warp_ = warp;
  warpCount_ = warpCount;
}

bool WarpClock::hasSeenAlone(Mask lanes, uint32_t block, unsigned warp, Mask others, Time time) const {
  const auto unseenBy = [&](Mask viewers, Mask unseen) {
    for (const LaneViews::Group& group : known_.acquired.groups()) {
      if ((viewers & ~group.lanes) == 0) unseen &= ~group.view->seenLanes(block, warp, time);
    }
    return unseen;
  };
  others = unseenBy(lanes, others);
  if (others == 0) return true;
  const bool isOwnWarp = block == id_.block && warp == warp_;
  for (const unsigned lane : SetBits{lanes}) {
    const Mask unseen = lanes == 1U << lane ? others : unseenBy(1U << lane, others);
    for (const unsigned other : SetBits{unseen}) {
      if (!isOwnWarp || (other != lane && (known_.lanes.empty() || time >= known_.lanes[lane][other]))) return false;
    }
  }
  return true;
}

bool WarpClock::knowsStarted(Mask lanes, uint32_t block) const {
  if (known_.ofBlock && known_.ofBlock->find(block)) return true;
  for (const LaneViews::Group& group : known_.acquired.groups()) {
    if (group.view->find(block)) lanes &= ~group.lanes;
  }
  return lanes == 0;
}

void WarpClock::synchronize(Mask lanes, Mask alive) {
  const Time now = ++known_.now;
  if ((alive & ~lanes) == 0) {
    known_.warps[warp_] = now;
    return known_.acquired.share(kAllLanes);
  }
  known_.acquired.share(lanes);
  known_.lanes.resize(kWarpSize);
  VectorClock joined{};
  for (const unsigned lane : SetBits{lanes}) join(joined, known_.lanes[lane]);
  for (const unsigned lane : SetBits{lanes}) joined[lane] = now;
  for (const unsigned lane : SetBits{lanes}) known_.lanes[lane] = joined;
}

void WarpClock::synchronize(std::span<WarpClock> block) {
  Time now = 0;
  ViewPtr acquired = block.front().known_.ofBlock;
  for (const WarpClock& clock : block) {
    now = std::max(now, clock.known_.now + 1);
    for (const LaneViews::Group& group : clock.known_.acquired.groups()) acquired = join(acquired, group.view);
  }
  for (WarpClock& clock : block) {
    clock.known_.now = clock.known_.settled = now;
    clock.known_.lanes.clear();
    clock.known_.ofBlock = acquired;
    clock.known_.acquired.clear();
  }
}

void WarpClock::arrive(BarrierClock& barrier) {
  join(barrier.warps, known_.warps);
  barrier.warps[warp_] = ++known_.now;
  barrier.acquired = join(barrier.acquired, known_.acquired.ofAny(kAllLanes));
}

void WarpClock::leave(const BarrierClock& barrier) {
  join(known_.warps, barrier.warps);
  known_.acquired.add(kAllLanes, barrier.acquired);
  // Neither step changes what is ordered. They keep the warps in step, so that the quick checks succeed.
  known_.settled = std::max(known_.settled, *std::min_element(&known_.warps[0], &known_.warps[0] + warpCount_));
  known_.now = std::max(known_.now, std::ranges::max(known_.warps));
}

ViewPtr WarpClock::arriveInCluster(bool isRelaxed) {
  if (isRelaxed) {
    auto started = std::make_shared<View>();
    started->blocks.push_back({id_.block, {}});
    return join(started, fenced(kAllLanes, Scope::Cluster));
  }
  ++known_.now;
  return viewOf(known_, kAllLanes);
}

void WarpClock::leaveInCluster(const ViewPtr& view) { leave({view->find(id_.block)->warps, view}); }

ViewPtr WarpClock::viewOf(const Knowledge& known, Mask lanes) const {
  auto own = std::make_shared<View>();
  VectorClock warps;
  warps.fill(known.settled);
  join(warps, known.warps);
  if (lanes == kAllLanes) {
    warps[warp_] = known.now;
  } else {
    VectorClock threads{};
    for (const unsigned lane : SetBits{lanes}) {
      if (!known.lanes.empty()) join(threads, known.lanes[lane]);
      threads[lane] = known.now;
    }
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      if (threads[lane] <= warps[warp_]) continue;
      own->threads.push_back({View::threadKey(id_.block, warp_ * kWarpSize + lane), threads[lane]});
    }
  }
  own->blocks.push_back({id_.block, warps, own->threads.empty() ? 0 : 1U << warp_});
  return join(known.ofBlock, join(own, known.acquired.ofAny(lanes)));
}

ViewPtr WarpClock::fenced(Mask lanes, Scope scope) const {
  ViewPtr view = scope <= Scope::Cluster ? fencedAlone_.ofAny(lanes) : nullptr;
  for (const Fence& fence : fences_) {
    if (fence.scope >= scope && (fence.lanes & lanes)) view = join(view, viewOf(fence.known, fence.lanes & lanes));
  }
  return view;
}

void WarpClock::fence(Mask lanes, Semantics semantics) {
  for (const Scope scope : kStrongScopes) {
    if (semantics.acquires && scope <= semantics.scope) observed_[scope].moveTo(known_.acquired, lanes);
  }
  if (!semantics.releases) return;
  for (Fence& earlier : fences_) earlier.lanes &= earlier.scope <= semantics.scope ? ~lanes : kAllLanes;
  std::erase_if(fences_, [](const Fence& earlier) { return earlier.lanes == 0; });
  ++known_.now;
  fences_.push_back({lanes, semantics.scope, known_});
}

Release WarpClock::publish(Mask lanes, Semantics semantics) {
  ViewPtr own;
  if (semantics.releases) {
    ++known_.now;
    own = viewOf(known_, lanes);
  }
  Release release;
  for (const Scope scope : kStrongScopes) {
    if (scope <= semantics.scope) release[scope] = own ? own : fenced(lanes, scope);
  }
  return release;
}

void WarpClock::observe(Mask lanes, const Release& release, Semantics semantics) {
  const Observation observation{lanes, semantics.acquires ? semantics.scope : Scope::Weak, release};
  if (observation == lastObservation_) return;
  lastObservation_ = observation;
  for (const Scope scope : kStrongScopes) {
    if (scope <= semantics.scope) (semantics.acquires ? known_.acquired : observed_[scope]).add(lanes, release[scope]);
  }
}

}  // namespace gpusim
