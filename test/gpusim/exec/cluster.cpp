#include "test/gpusim/exec/cluster.h"

#include <utility>

#include "test/gpusim/base/fault.h"
#include "test/gpusim/exec/block.h"

namespace gpusim {

void Cluster::reset(size_t size) {
  members_.assign(size, {});
  arriving_ = completed_ = nullptr;
}

void Cluster::enter(Block& block) { members_[block.rank()].block = &block; }

Mask Cluster::waitingWarps(const Block& block) const { return members_[block.rank()].waiting; }

void Cluster::arrive(Warp& warp, bool isRelaxed) {
  Member& member = members_[warp.block().rank()];
  const Mask self = 1U << warp.index();
  if ((member.arrived | member.mayPass) & self) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "warp {} arrives at the cluster's barrier twice, with no wait between",
         warp.index());
  }
  member.arrived |= self;
  arriving_ = join(arriving_, warp.clock().arriveInCluster(isRelaxed));
  warp.leaveBarrier();
  completeIfAllArrived();
}

void Cluster::wait(Warp& warp) {
  Member& member = members_[warp.block().rank()];
  const Mask self = 1U << warp.index();
  if (member.mayPass & self) return pass(member, warp);
  if (!(member.arrived & self)) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "deadlock: warp {} waits for the cluster's barrier without arriving", warp.index());
  }
  member.waiting |= self;
}

void Cluster::pass(Member& member, Warp& warp) {
  member.mayPass &= ~(1U << warp.index());
  warp.clock().leaveInCluster(completed_);
  warp.leaveBarrier();
}

void Cluster::completeIfAllArrived() {
  if (!arriving_) return;
  for (const Member& member : members_) {
    if (member.block->liveWarps() & ~member.arrived) return;
  }
  completed_ = std::exchange(arriving_, nullptr);
  for (Member& member : members_) {
    member.block->counts().clusterBarriers += member.arrived != 0;
    member.mayPass = std::exchange(member.arrived, 0);
    for (const unsigned warp : SetBits{std::exchange(member.waiting, 0)}) pass(member, member.block->warp(warp));
  }
}

Block& Cluster::visit(unsigned rank, const Warp& warp, Mask lanes) {
  const auto refuse = [&](const char* problem) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "thread {} uses the shared memory of the block of rank {}, which {}",
         warp.threadOf(std::countr_zero(lanes)), rank, problem);
  };
  if (rank >= size()) refuse("the cluster does not have");
  Member& host = members_[rank];
  if (host.block == &warp.block()) return *host.block;
  if (!warp.clock().knowsStarted(lanes, host.block->id()))
    refuse("may not have started: the cluster must synchronise first");
  if (host.block->hasExited()) refuse("has exited: the cluster must synchronise before that");

  // No acquire can show a relaxed operation on an mbarrier. The object checks that its owner waits for the phase.
  const MemoryAccess& access = warp.current().access;
  if (access.elementBytes == 0 && access.semantics.scope != Scope::Weak && !access.semantics.releases)
    return *host.block;

  host.visits.resize(size());
  Visit& last = host.visits[warp.block().rank()][warp.index()];
  const Time now = warp.clock().now();
  last = {now, lanes | (last.time == now ? last.lanes : 0), warp.current().line};
  return *host.block;
}

void Cluster::leave(const Block& block) const {
  const Member& host = members_[block.rank()];
  if (host.visits.empty()) return;
  const ViewPtr seen = block.acquired();
  for (unsigned rank = 0; rank < size(); ++rank) {
    for (unsigned warp = 0; warp < kWarpSize; ++warp) {
      const Visit& visit = host.visits[rank][warp];
      const Mask unseen = visit.lanes & ~(seen ? seen->seenLanes(members_[rank].block->id(), warp, visit.time) : 0);
      if (unseen == 0) continue;
      fail(CUDA_ERROR_ILLEGAL_ADDRESS,
           "the block may have exited when thread {} of the block of rank {} uses its shared memory at PTX line {}: "
           "the cluster must synchronise before that",
           warp * kWarpSize + std::countr_zero(unseen), rank, visit.line);
    }
  }
}

}  // namespace gpusim
