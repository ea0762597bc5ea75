#include "test/gpusim/memory/flags.h"

#include <utility>

namespace gpusim {

void Flags::write(const void* location, WarpClock& clock, unsigned lane, Semantics semantics, bool isUpdate) {
  const Release release = clock.publish(1U << lane, semantics);
  if (release == Release() && (isUpdate || !flags_.contains(location))) return;
  Flag& flag = flags_[location];
  const uint32_t thread = View::threadKey(clock.id().block, clock.warp() * kWarpSize + lane);
  if (std::exchange(flag.lastReleaser, thread) != thread) flag.lastRelease = {};
  if (!isUpdate) flag.views = {};
  for (const Scope scope : kStrongScopes) {
    ViewPtr& own = flag.lastRelease[scope];
    own = semantics.releases && release[scope] ? release[scope] : join(own, release[scope]);
    if (!own) continue;
    ViewPtr& view = flag.views[scope][clock.id().domain(scope)];
    view = join(view, own);
  }
}

void Flags::read(const void* location, WarpClock& clock, Mask lanes, Semantics semantics) const {
  if (flags_.empty()) return;
  const auto flag = flags_.find(location);
  if (flag == flags_.end()) return;
  Release release;
  for (const Scope scope : kStrongScopes) {
    const std::map<uint32_t, ViewPtr>& views = flag->second.views[scope];
    if (const auto view = views.find(clock.id().domain(scope)); view != views.end()) release[scope] = view->second;
  }
  clock.observe(lanes, release, semantics);
}

}  // namespace gpusim
