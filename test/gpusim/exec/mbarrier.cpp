#include "test/gpusim/exec/mbarrier.h"

#include <cstdlib>
#include <cstring>

#include "test/gpusim/base/fault.h"
#include "test/gpusim/exec/block.h"

namespace gpusim {
namespace {

constexpr int64_t kMaxCount = (1 << 20) - 1;
// The clocks of a block's objects belong to blocks whose numbers differ from its own by multiples of this.
constexpr uint32_t kClockStride = 1 << 16;
constexpr unsigned kMaxObjects = ((1 << kBlockIdBits) / kClockStride - 1) * kWarpSize;

}  // namespace

Mbarrier::Mbarrier(const Block& owner, uint64_t address, unsigned index)
    : owner_(&owner),
      address_(address),
      clockBlock_((owner.id() + (1 + index / kWarpSize) * kClockStride) % (1 << kBlockIdBits)),
      clockWarp_(index % kWarpSize) {
  if (index >= kMaxObjects) fail(CUDA_ERROR_NOT_SUPPORTED, "more than {} mbarriers are not simulated", kMaxObjects);
}

bool Mbarrier::isObject(uint32_t block, const Block& owner) {
  return block != owner.id() && (block - owner.id()) % kClockStride == 0;
}

std::string Mbarrier::name() const {
  return fmt::format("the mbarrier at {}{}", owner_->find(Space::Shared, address_)->describe(address_),
                     owner_->cluster().size() > 1 ? fmt::format(" in the block of rank {}", owner_->rank()) : "");
}

ViewPtr Mbarrier::viewThrough(Time time) const {
  auto view = std::make_shared<View>();
  view->blocks.push_back({clockBlock_, {}});
  view->blocks.front().warps[clockWarp_] = time + 1;
  return view;
}

void Mbarrier::init(const Warp& warp, unsigned lane, uint32_t count) {
  if (isValid_) fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "{} is initialised again without mbarrier.inval", name());
  if (count < 1 || count > kMaxCount)
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "{} cannot count {} arrivals", name(), count);
  isValid_ = hasPassedWait_ = true;
  hasFailedWait_ = hasRemoteStores_ = false;
  phase_ = pendingBytes_ = completedStoreTime_ = 0;
  expected_ = pending_ = count;
  arriving_ = completed_ = {};
  initThread_ = warp.threadOf(lane);
  initThreadTime_ = warp.clock().now();
  initTime_ = now_ + 1;
  now_ += 2;
}

void Mbarrier::requireReady(const Warp& warp, Mask lanes) const {
  if (std::memcmp(owner_->find(Space::Shared, address_)->at(address_), &kBits, sizeof kBits) != 0) {
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a store has overwritten {}", name());
  }
  const WarpClock& clock = warp.clock();
  if (clock.hasSeen(lanes, owner_->id(), initThread_ / kWarpSize, 1U << initThread_ % kWarpSize, initThreadTime_) ||
      clock.hasSeen(lanes, clockBlock_, clockWarp_, 1, initTime_)) {
    return;
  }
  fail(CUDA_ERROR_LAUNCH_FAILED, "race with mbarrier.init: nothing orders warp {} after thread {} initialised {}",
       warp.index(), initThread_, name());
}

ViewPtr Mbarrier::initialisationBy(unsigned thread) const {
  return isValid_ && thread == initThread_ ? viewThrough(initTime_) : nullptr;
}

void Mbarrier::release(const Warp& warp, Mask lanes, Semantics semantics) {
  const Release release = warp.clock().publish(lanes, semantics);
  for (const Scope scope : {Scope::Block, Scope::Cluster}) {
    if (scope >= warp.clock().id().scopeWith(owner_->id())) arriving_[scope] = join(arriving_[scope], release[scope]);
  }
}

void Mbarrier::arrive(uint32_t count, bool drops) {
  if (!hasPassedWait_) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "an arrival in phase {} of {} comes before any wait has seen phase {} end", phase_,
         name(), phase_ - 1);
  }
  if (count < 1 || count > pending_) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "{} gets {} arrivals, but {} are pending", name(), count, pending_);
  }
  pending_ -= count;
  if (drops) expected_ -= count;
  completeIfDone();
}

void Mbarrier::expect(int64_t bytes) {
  pendingBytes_ += bytes;
  if (std::abs(pendingBytes_) > kMaxCount) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "{} cannot count {} pending bytes", name(), pendingBytes_);
  }
  completeIfDone();
}

void Mbarrier::completeIfDone() {
  owner_->pace().noteProgress();
  if (pending_ != 0 || pendingBytes_ != 0) return;
  if (lastStoreTime_ == now_) {
    ViewPtr& view = arriving_[hasRemoteStores_ ? Scope::Cluster : Scope::Block];
    view = join(view, viewThrough(now_));
    completedStoreTime_ = now_;
  }
  completed_ = arriving_;
  ++phase_;
  ++now_;
  pending_ = expected_;
  hasPassedWait_ = false;
  ++owner_->counts().mbarrierPhases;
  owner_->pace().noteSignal();
}

Write Mbarrier::stampStores(const Warp& warp, Mask lanes) {
  if (completedStoreTime_ != 0 && !warp.clock().hasSeen(lanes, clockBlock_, clockWarp_, 1, completedStoreTime_)) {
    fail(CUDA_ERROR_LAUNCH_FAILED,
         "race between phases: nothing orders the st.async of warp {} after the end of the phase before {} of {}",
         warp.index(), phase_, name());
  }
  lastStoreTime_ = now_;
  hasRemoteStores_ |= &warp.block() != owner_;
  return {now_, clockBlock_, clockWarp_ * kWarpSize, 0};
}

bool Mbarrier::test(const Warp& warp, Mask lanes, unsigned parity, Semantics semantics) {
  hasFailedWait_ = parity == phase_ % 2;
  if (hasFailedWait_) return false;
  hasPassedWait_ = true;
  warp.clock().observe(lanes, completed_, semantics);
  return true;
}

void Mbarrier::requireStoresSeen(const ViewPtr& seen) const {
  if (lastStoreTime_ == 0 || (seen && seen->seenLanes(clockBlock_, clockWarp_, lastStoreTime_))) return;
  fail(CUDA_ERROR_ILLEGAL_ADDRESS,
       "the block may have exited when an st.async or a relaxed operation reaches it: it must first wait for {}",
       name());
}

std::string Mbarrier::describeWait() const {
  if (!isValid_ || !hasFailedWait_) return "";
  return fmt::format("; phase {} of {} lacks {} arrivals and {} bytes", phase_, name(), pending_, pendingBytes_);
}

}  // namespace gpusim
