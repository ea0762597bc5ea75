// "mbarrier" in the PTX ISA: a barrier in shared memory whose phase ends when no arrivals and no bytes are pending.
#pragma once

#include <deque>
#include <string>

#include "test/gpusim/memory/history.h"

namespace gpusim {

class Block;
class Warp;

/// An object has a logical clock of its own, as if it were a warp of a block that does not exist. It stamps the stores
/// of `st.async`, so that only a wait for their phase orders them, and no barrier of the thread that made them.
class Mbarrier {
 public:
  /// What the memory of a valid object holds. Its real layout is opaque.
  static constexpr uint64_t kBits = 0x7fdd7fdd'6d626172;

  Mbarrier(const Block& owner, uint64_t address, unsigned index);
  /// Whether `block`, in the stamp of a store to the shared memory of `owner`, stands for an object.
  static bool isObject(uint32_t block, const Block& owner);

  uint64_t address() const { return address_; }
  uint64_t phase() const { return phase_; }
  bool isValid() const { return isValid_; }
  void init(const Warp& warp, unsigned lane, uint32_t count);
  void invalidate() { isValid_ = false; }
  /// Faults unless `lanes` are ordered after its initialisation.
  void requireReady(const Warp& warp, Mask lanes) const;
  /// For fence.mbarrier_init. Null unless this thread of the owner initialised it.
  ViewPtr initialisationBy(unsigned thread) const;

  /// Comes before the arrivals or completions of `lanes`.
  void release(const Warp& warp, Mask lanes, Semantics semantics);
  void arrive(uint32_t count, bool drops);
  /// Adds to the pending bytes, or takes from them.
  void expect(int64_t bytes);
  /// The stamp for stores of `st.async` that `lanes` are about to make and complete.
  Write stampStores(const Warp& warp, Mask lanes);
  /// Whether the last phase of this parity is complete. If so, `lanes` observe what it released.
  bool test(const Warp& warp, Mask lanes, unsigned parity, Semantics semantics);

  /// Faults unless `seen`, which is what the exiting owner has seen, has all the stores of `st.async`.
  void requireStoresSeen(const ViewPtr& seen) const;
  /// For the report of a deadlock. Empty unless the last wait failed.
  std::string describeWait() const;

 private:
  std::string name() const;
  ViewPtr viewThrough(Time time) const;
  void completeIfDone();

  const Block* owner_;
  uint64_t address_;
  uint32_t clockBlock_;
  unsigned clockWarp_;
  Time now_ = 0;

  bool isValid_ = false;
  uint64_t phase_ = 0;
  int64_t expected_ = 0;
  int64_t pending_ = 0;
  int64_t pendingBytes_ = 0;
  bool hasPassedWait_ = false;  // since the last phase ended
  bool hasFailedWait_ = false;
  Release arriving_;
  Release completed_;

  unsigned initThread_ = 0;
  Time initThreadTime_ = 0;
  Time initTime_ = 0;
  Time lastStoreTime_ = 0;
  Time completedStoreTime_ = 0;
  bool hasRemoteStores_ = false;
};

/// Those of one block.
using Mbarriers = std::deque<Mbarrier>;

}  // namespace gpusim
