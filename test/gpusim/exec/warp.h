#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "test/gpusim/exec/loop_watch.h"
#include "test/gpusim/exec/pace.h"
#include "test/gpusim/exec/poll_counter.h"
#include "test/gpusim/exec/program.h"

namespace gpusim {

class Block;

/// Copies of `cp.async` that have not been waited for.
struct AsyncCopies {
  struct Copy {
    uint64_t source;
    uint32_t address;
    uint32_t group;
    Time started;
    uint8_t bytes;
    uint8_t sourceBytes;
    uint8_t lane;
  };
  std::vector<Copy> inFlight;
  std::array<uint32_t, kWarpSize> committedGroups{};
};

/// The registers of 32 threads, and the scheduling of the paths that they take.
class Warp {
 public:
  /// Lanes that are at the same instruction.
  struct Path {
    enum class State : uint8_t { Ready, Yielded, WaitsForLanes, AtBarrier };
    const Instruction* next;
    Mask lanes;
    State state;
  };

  void start(Block& block, WarpClock& clock, Row* registers, Mask lanes);
  /// Runs until every lane has exited, waits at a barrier, or has yielded to the other warps.
  void run();
  bool canRun() const { return alive_ != 0 && !isAtBarrier_; }
  /// It is the slow warp, or it spins and nothing has happened since it last looked.
  bool isAsleep() const { return sleepsIn_ == pace_->epoch() || pace_->isSlow(*this); }
  bool isAtBarrier() const { return isAtBarrier_; }
  void leaveBarrier();

  template <class T>
  T* values(Slot slot) const {
    return reinterpret_cast<T*>(banks_[slot & kConstantSlot] + (slot & ~kConstantSlot));
  }
  Mask& predicate(Slot slot) const { return *values<Mask>(slot); }

  Block& block() const { return *block_; }
  unsigned index() const { return index_; }
  unsigned threadOf(unsigned lane) const { return index_ * kWarpSize + lane; }
  Mask alive() const { return alive_; }
  const std::vector<Path>& paths() const { return paths_; }
  const Instruction& current() const { return *current_; }
  WarpClock& clock() const { return *clock_; }
  PollCounter& pollCounter() { return pollCounter_; }
  void noteStore() { loopWatch_.forget(); }
  AsyncCopies& asyncCopies() { return asyncCopies_; }

 private:
  bool takeReadyPath(Path& path);
  bool follow(const Instruction* next, Mask active);
  bool holdsBack(const Instruction& signal, Mask active);
  bool repeatsPoll(const Instruction& poll, Mask lanes);
  bool yield(const Instruction* next, Mask active);
  void park(const Instruction* next, Mask lanes, Path::State state = Path::State::Ready);
  void wake(Path::State state);
  bool hasReadyPathUpTo(uint32_t rank) const;
  const Instruction* branchTarget(const Instruction& branch, uint32_t target, Mask lanes);
  void branchByIndex(const Instruction& branch, Mask lanes);
  void meet(const Instruction& instruction, Mask lanes);
  Mask lanesNeeded(const Instruction& instruction, Mask lanes) const;
  void execute(const Instruction& instruction, Mask lanes);
  bool completeWarpSyncs();
  [[noreturn]] void reportDeadlock();

  std::array<std::byte*, 2> banks_{};
  const Instruction* current_ = nullptr;
  const Instruction* code_ = nullptr;
  Block* block_ = nullptr;
  unsigned index_ = 0;
  Mask alive_ = 0;
  bool isAtBarrier_ = false;
  uint32_t iterations_ = 0;    // since the last barrier
  uint64_t multiplyAdds_ = 0;  // the block's counts get these two when lanes exit
  uint64_t multiplications_ = 0;
  Pace* pace_ = nullptr;
  std::vector<std::pair<const Instruction*, uint64_t>> polls_;  // with an address, since the last yield
  uint64_t pollEpoch_ = 0;                                      // of the first of them
  uint64_t sleepsIn_ = 0;                                       // an epoch
  Pace::Spins spins_;
  uint32_t yieldsApart_ = 0;  // since the lanes were last together
  uint32_t turnsToWait_ = 0;
  const Instruction* dueSignal_ = nullptr;  // it has waited its turns
  std::vector<Path> paths_;                 // all but the one that is running
  PollCounter pollCounter_;
  LoopWatch loopWatch_;
  AsyncCopies asyncCopies_;
  WarpClock* clock_ = nullptr;
};

}  // namespace gpusim
