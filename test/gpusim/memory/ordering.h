// Which accesses happen before which: "causality order" in the PTX memory model. Each warp has a logical clock, which
// ticks whenever one of its threads synchronises. An access is stamped with that clock, and a thread has seen it once a
// later time of that warp has reached the thread, through barriers, releases and acquires.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "test/gpusim/memory/view.h"

namespace gpusim {

/// The threads that an operation is strong towards. There is one device, so .sys is Gpu.
enum class Scope : uint8_t { Weak, Block, Cluster, Gpu };
inline constexpr std::array kStrongScopes{Scope::Block, Scope::Cluster, Scope::Gpu};

template <class T>
struct ByScope {
  std::array<T, kStrongScopes.size()> values{};

  T& operator[](Scope scope) { return values[static_cast<size_t>(scope) - 1]; }
  const T& operator[](Scope scope) const { return values[static_cast<size_t>(scope) - 1]; }
  bool operator==(const ByScope&) const = default;
};

/// What a strong write carries to the readers in its block, in its cluster and on its device.
using Release = ByScope<ViewPtr>;

struct Semantics {
  Scope scope = Scope::Weak;
  bool acquires = false;
  bool releases = false;
};

/// Blocks are numbered cluster by cluster, modulo 1 << kBlockIdBits.
inline constexpr unsigned kBlockIdBits = 20;

struct BlockId {
  uint32_t block = 0;
  uint32_t clusterSize = 1;

  /// The same for all the blocks that `scope` includes.
  uint32_t domain(Scope scope) const {
    return scope == Scope::Gpu ? 0 : scope == Scope::Block ? block : block / clusterSize;
  }
  /// The narrowest scope that includes the other block.
  Scope scopeWith(uint32_t other) const {
    if (other == block) return Scope::Block;
    return other - (block - block % clusterSize) < clusterSize ? Scope::Cluster : Scope::Gpu;
  }
};

/// What the warps that have arrived at a barrier of part of the block have done and seen.
struct BarrierClock {
  VectorClock warps{};
  ViewPtr acquired;
};

class WarpClock {
 public:
  void reset(BlockId block, unsigned warp, unsigned warpCount);

  const BlockId& id() const { return id_; }
  unsigned warp() const { return warp_; }
  Time now() const { return known_.now; }
  /// Every lane has seen all that its block did before this time.
  Time settled() const { return known_.settled; }

  /// Whether all of `lanes` have seen what the lanes `others` of some warp did at `time`.
  bool hasSeen(Mask lanes, uint32_t block, unsigned warp, Mask others, Time time) const {
    if (block == id_.block && (time < known_.settled || time < known_.warps[warp])) return true;
    if (known_.ofBlock) others &= ~known_.ofBlock->seenLanes(block, warp, time);
    return others == 0 || hasSeenAlone(lanes, block, warp, others, time);
  }
  /// A quick test that implies hasSeen for any lanes: the whole warp has seen the whole of the other.
  bool hasPlainlySeen(uint32_t block, unsigned warp, Time time) const {
    if (block == id_.block) return time < known_.settled || time < known_.warps[warp];
    const auto covers = [&](const ViewPtr& view) {
      const View::BlockTimes* times = view ? view->find(block) : nullptr;
      return times && time < times->warps[warp];
    };
    if (covers(known_.ofBlock)) return true;
    const std::vector<LaneViews::Group>& groups = known_.acquired.groups();
    return !groups.empty() && groups.front().lanes == kAllLanes && covers(groups.front().view);
  }
  bool knowsStarted(Mask lanes, uint32_t block) const;
  /// What any lane has seen of other blocks.
  ViewPtr acquired() const { return join(known_.ofBlock, known_.acquired.ofAny(kAllLanes)); }

  /// `lanes` meet; `alive` are those that have not exited.
  void synchronize(Mask lanes, Mask alive);
  /// A barrier of the whole block.
  static void synchronize(std::span<WarpClock> block);
  void arrive(BarrierClock& barrier);
  void leave(const BarrierClock& barrier);
  /// A relaxed arrival carries only what earlier fences released, and the news that this block has started.
  ViewPtr arriveInCluster(bool isRelaxed);
  void leaveInCluster(const ViewPtr& view);

  void fence(Mask lanes, Semantics semantics);
  /// A fence of the cluster that releases only `view`.
  void fenceOnly(Mask lanes, const ViewPtr& view) { fencedAlone_.add(lanes, view); }
  bool hasFenced() const { return !fences_.empty(); }
  /// Strong writes by `lanes`, which every reader observes together.
  Release publish(Mask lanes, Semantics semantics);
  /// A strong read by `lanes`. What it does not acquire itself is left for a later fence.
  void observe(Mask lanes, const Release& release, Semantics semantics);

 private:
  struct Knowledge {
    Time now = 1;
    Time settled = 1;
    VectorClock warps{};
    std::vector<VectorClock> lanes;  // empty until part of the warp synchronises
    ViewPtr ofBlock;                 // acquired by anyone before the last barrier of the whole block
    LaneViews acquired;              // and since
  };

  struct Fence {
    Mask lanes;
    Scope scope;
    Knowledge known;
  };

  struct Observation {
    Mask lanes = 0;
    Scope acquired = Scope::Weak;
    Release release;
    bool operator==(const Observation&) const = default;
  };

  bool hasSeenAlone(Mask lanes, uint32_t block, unsigned warp, Mask others, Time time) const;
  /// What `lanes` together have done and seen.
  ViewPtr viewOf(const Knowledge& known, Mask lanes) const;
  ViewPtr fenced(Mask lanes, Scope scope) const;

  BlockId id_;
  unsigned warp_ = 0;
  unsigned warpCount_ = 0;
  Knowledge known_;
  std::vector<Fence> fences_;  // each lane's last of each scope
  LaneViews fencedAlone_;
  ByScope<LaneViews> observed_;
  Observation lastObservation_;  // a spin repeats it
};

}  // namespace gpusim
