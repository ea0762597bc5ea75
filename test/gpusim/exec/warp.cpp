#include "test/gpusim/exec/warp.h"

#include <algorithm>
#include <utility>

#include "test/gpusim/base/fault.h"
#include "test/gpusim/exec/block.h"

namespace gpusim {
namespace {

constexpr uint32_t kMaxIterationsBetweenBarriers = 100'000'000;
constexpr size_t kMostPollsInATurn = 256;
// A signal comes late, when all who wait have seen the one before. Otherwise a wait could acquire more than it asks
// for, and that luck would order accesses which race in other runs.
constexpr uint32_t kTurnsBeforeSignal = 8;
// Lanes wait for those of their warp that spin, as after reconvergence, until it seems that they are what the spin
// needs.
constexpr uint32_t kYieldsBeforeLanesGoOn = 64;

/// A slow acquire of a flag could get a later release than it asks for. That of an mbarrier gets only its phase.
bool mayBeSlow(const Instruction& poll) { return !poll.access.semantics.acquires || poll.access.elementBytes == 0; }

}  // namespace

void Warp::start(Block& block, WarpClock& clock, Row* registers, Mask lanes) {
  const Program& program = block.program();
  banks_ = {reinterpret_cast<std::byte*>(registers),
            reinterpret_cast<std::byte*>(const_cast<Row*>(program.constants.data()))};
  code_ = current_ = program.code.data();
  block_ = &block;
  clock_ = &clock;
  index_ = clock.warp();
  alive_ = lanes;
  isAtBarrier_ = false;
  iterations_ = yieldsApart_ = turnsToWait_ = 0;
  multiplyAdds_ = multiplications_ = sleepsIn_ = 0;
  pace_ = &block.pace();
  polls_.clear();
  spins_ = {};
  pollCounter_.takeTrips();
  dueSignal_ = nullptr;
  paths_.assign({{code_, lanes, Path::State::Ready}});
  asyncCopies_.inFlight.clear();
  asyncCopies_.committedGroups = {};
}

void Warp::run() {
  if (turnsToWait_ > 0) --turnsToWait_;
  if (turnsToWait_ > 0) return;
  loopWatch_.forget();
  if (!dueSignal_) wake(Path::State::Yielded);
  do {
    for (Path path{}; takeReadyPath(path);) {
      if (path.lanes == alive_ && yieldsApart_ < kYieldsBeforeLanesGoOn) yieldsApart_ = 0;
      if (!follow(path.next, path.lanes)) return;
    }
  } while (completeWarpSyncs());

  const auto count = [&](Path::State state) { return std::ranges::count(paths_, state, &Path::state); };
  if (alive_ == 0 || count(Path::State::Yielded) > 0) return;
  if (count(Path::State::WaitsForLanes) > 0) reportDeadlock();
  isAtBarrier_ = true;
  iterations_ = 0;
}

void Warp::leaveBarrier() {
  isAtBarrier_ = false;
  for (Path& path : paths_) path = {path.next + 1, path.lanes, Path::State::Ready};
}

bool Warp::takeReadyPath(Path& path) {
  auto best = paths_.end();
  for (auto other = paths_.begin(); other != paths_.end(); ++other) {
    if (other->state == Path::State::Ready && (best == paths_.end() || other->next->rank < best->next->rank)) {
      best = other;
    }
  }
  if (best == paths_.end()) return false;
  path = *best;
  paths_.erase(best);
  return true;
}

void Warp::park(const Instruction* next, Mask lanes, Path::State state) {
  if (lanes == 0) return;
  for (Path& path : paths_) {
    if (path.next == next && path.state == state) {
      path.lanes |= lanes;
      return;
    }
  }
  paths_.push_back({next, lanes, state});
}

void Warp::wake(Path::State state) {
  for (auto path = paths_.begin(); (path = std::ranges::find(paths_, state, &Path::state)) != paths_.end();) {
    const Path woken = *path;
    paths_.erase(path);
    park(woken.next, woken.lanes);
  }
}

bool Warp::hasReadyPathUpTo(uint32_t rank) const {
  return std::ranges::any_of(
      paths_, [&](const Path& path) { return path.state == Path::State::Ready && path.next->rank <= rank; });
}

bool Warp::holdsBack(const Instruction& signal, Mask active) {
  if (std::exchange(dueSignal_, nullptr) == &signal) return false;
  dueSignal_ = &signal;
  turnsToWait_ = kTurnsBeforeSignal;
  sleepsIn_ = 0;
  park(&signal, active);
  return true;
}

/// A warp seems to spin when it polls the same address at the same instruction again.
bool Warp::repeatsPoll(const Instruction& poll, Mask lanes) {
  const unsigned lane = std::countr_zero(lanes);
  const Slot base = poll.address.base;
  const std::pair key{&poll, poll.address.wide ? values<uint64_t>(base)[lane] : values<uint32_t>(base)[lane]};
  if (polls_.size() == kMostPollsInATurn || std::ranges::find(polls_, key) != polls_.end()) return true;
  if (polls_.empty()) pollEpoch_ = pace_->epoch();
  polls_.push_back(key);
  return false;
}

/// Returns whether the other lanes may run.
bool Warp::yield(const Instruction* next, Mask active) {
  if (!pace_->noteSpin(spins_)) block_->reportEndlessSpin();
  polls_.clear();
  sleepsIn_ = pollEpoch_;
  park(next, active, Path::State::Yielded);
  if (yieldsApart_ < kYieldsBeforeLanesGoOn) ++yieldsApart_;
  return yieldsApart_ == kYieldsBeforeLanesGoOn;
}

/// Runs one path until it splits, ends, must wait, or may meet another. Returns false if the warp's turn is over.
bool Warp::follow(const Instruction* next, Mask active) {
  const auto stopAt = [&](const Instruction* instruction, Mask lanes, Path::State state = Path::State::Ready) {
    park(instruction, lanes, state);
    return true;
  };
  for (;;) {
    const Instruction& instruction = *next++;
    const Mask lanes = active & (predicate(instruction.guard) ^ instruction.guardFlip);
    if (lanes == 0) continue;
    current_ = &instruction;
    pollCounter_.hasUsedResult |= instruction.usesPolled;
    if (instruction.control == Control::None) [[likely]] {
      multiplyAdds_ += instruction.multiplyAdds * std::popcount(lanes);
      multiplications_ += instruction.multiplications * std::popcount(lanes);
      instruction.run(*this, instruction, lanes);
      continue;
    }

    switch (instruction.control) {
      case Control::None: break;
      case Control::Join:
        if (hasReadyPathUpTo(instruction.rank)) return stopAt(&instruction, active);
        break;
      case Control::Branch:
        if (lanes == active) {
          next = branchTarget(instruction, instruction.target, lanes);
          break;
        }
        park(branchTarget(instruction, instruction.target, lanes), lanes);
        return stopAt(next, active & ~lanes);
      case Control::IndexedBranch: branchByIndex(instruction, lanes); return stopAt(next, active & ~lanes);
      case Control::Exit:
        alive_ &= ~lanes;
        block_->counts().multiplyAdds += std::exchange(multiplyAdds_, 0);
        block_->counts().multiplications += std::exchange(multiplications_, 0);
        wake(Path::State::WaitsForLanes);  // they no longer wait for these
        return stopAt(next, active & ~lanes);
      case Control::Poll:
        if (repeatsPoll(instruction, lanes)) return yield(&instruction, active);
        if (mayBeSlow(instruction) && pace_->makesSlow(*this)) {
          polls_.clear();
          park(&instruction, active);
          return false;
        }
        instruction.run(*this, instruction, lanes);
        break;
      case Control::RelaxedStore:
      case Control::Signal:
      case Control::Atomic: {
        const bool mayRelease = instruction.control != Control::RelaxedStore || clock_->hasFenced();
        if (mayRelease && holdsBack(instruction, active)) return false;
        const bool spins = instruction.control == Control::Atomic && repeatsPoll(instruction, lanes);
        instruction.run(*this, instruction, lanes);
        if (spins) return yield(next, active);
        break;
      }
      case Control::Collective:
      case Control::WarpSync:
      case Control::WholeWarp:
        if (lanes == active && (lanesNeeded(instruction, lanes) & ~lanes) == 0) {
          instruction.run(*this, instruction, lanes);
          break;
        }
        park(next, active & ~lanes);
        meet(instruction, lanes);
        return true;
      case Control::Barrier: park(next, active & ~lanes); return stopAt(&instruction, lanes, Path::State::AtBarrier);
    }
  }
}

const Instruction* Warp::branchTarget(const Instruction& branch, uint32_t target, Mask lanes) {
  if (code_[target].rank > branch.rank) return code_ + target;
  if (++iterations_ > kMaxIterationsBetweenBarriers) {
    fail(CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock: warp {} is still looping after {} iterations", index_, iterations_ - 1);
  }
  if (loopWatch_.repeats(branch, lanes, {values<Row>(0), block_->program().registerRows}, iterations_)) {
    fail(CUDA_ERROR_LAUNCH_TIMEOUT,
         "deadlock: warp {} repeats a loop that changes nothing; a weak load need never see another thread's store",
         index_);
  }
  return code_ + target;
}

void Warp::branchByIndex(const Instruction& branch, Mask lanes) {
  const std::vector<uint32_t>& targets = block_->program().branchTables[branch.target];
  for (const unsigned lane : SetBits{lanes}) {
    const uint32_t index = values<uint32_t>(branch.operands[0])[lane];
    if (index >= targets.size()) {
      fail(CUDA_ERROR_INVALID_PC, "thread {} branches to entry {} of {}", threadOf(lane), index, targets.size());
    }
    park(branchTarget(branch, targets[index], 1U << lane), 1U << lane);
  }
}

Mask Warp::lanesNeeded(const Instruction& instruction, Mask lanes) const {
  if (instruction.control == Control::WholeWarp) {
    if (alive_ == kAllLanes) return kAllLanes;
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "it needs all 32 lanes, but warp {} has only {:#010x}", index_, alive_);
  }
  const Mask* members = values<Mask>(instruction.members);
  Mask needed = 0;
  Mask includesItself = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    needed |= (lanes >> lane & 1) ? members[lane] : 0;
    includesItself |= members[lane] & 1U << lane;
  }
  if (const Mask outsiders = lanes & ~includesItself) {
    const unsigned lane = std::countr_zero(outsiders);
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "thread {} is not in its member mask {:#010x}", threadOf(lane), members[lane]);
  }
  return needed & alive_;
}

/// Joins `lanes` to those that already wait at the instruction, and executes it if none is missing.
void Warp::meet(const Instruction& instruction, Mask lanes) {
  std::erase_if(paths_, [&](const Path& path) {
    const bool waitsHere = path.next == &instruction && path.state == Path::State::WaitsForLanes;
    if (waitsHere) lanes |= path.lanes;
    return waitsHere;
  });
  if (lanesNeeded(instruction, lanes) & ~lanes) return park(&instruction, lanes, Path::State::WaitsForLanes);
  execute(instruction, lanes);
}

void Warp::execute(const Instruction& instruction, Mask lanes) {
  current_ = &instruction;
  instruction.run(*this, instruction, lanes);
  park(&instruction + 1, lanes);
}

/// Releases the lanes whose partners wait at other `bar.warp.sync` instructions.
bool Warp::completeWarpSyncs() {
  const auto isWarpSync = [](const Path& path) {
    return path.state == Path::State::WaitsForLanes && path.next->control == Control::WarpSync;
  };
  Mask waiting = 0;
  for (const Path& path : paths_) waiting |= isWarpSync(path) ? path.lanes : 0;
  std::vector<Path> complete;
  std::erase_if(paths_, [&](const Path& path) {
    if (!isWarpSync(path) || (lanesNeeded(*path.next, path.lanes) & ~waiting)) return false;
    complete.push_back(path);
    return true;
  });
  for (const Path& path : complete) execute(*path.next, path.lanes);
  return !complete.empty();
}

void Warp::reportDeadlock() {
  std::string places;
  for (const Path& path : paths_) {
    places += fmt::format("; lanes {:#010x} wait at PTX line {}", path.lanes, path.next->line);
    if (path.state == Path::State::WaitsForLanes) current_ = path.next;
  }
  fail(CUDA_ERROR_LAUNCH_FAILED, "deadlock: the lanes of warp {} never meet{}", index_, places);
}

}  // namespace gpusim
