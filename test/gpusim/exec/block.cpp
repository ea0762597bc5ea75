#include "test/gpusim/exec/block.h"

#include <algorithm>
#include <numeric>

namespace gpusim {
namespace {

template <class T>
void growTo(std::vector<T>& storage, size_t size) {
  if (storage.size() < size) storage.resize(size);
}

void mapVariables(const VariableTable& table, Space space, std::byte* storage, std::vector<Buffer>& buffers) {
  buffers.clear();
  for (const Variable& variable : table.variables) {
    buffers.push_back({variable.address, variable.bytes, space, variable.name, storage + variable.offset});
  }
}

/// Steps through a box with x fastest.
void advance(Dim3& position, const Dim3& size) {
  for (size_t axis = 0; axis < 3 && ++position[axis] == size[axis]; ++axis) position[axis] = 0;
}

uint32_t barrierOperand(const Warp& warp, const Warp::Path& path, BarrierOperand operand) {
  return warp.values<uint32_t>(path.next->operands[operand])[std::countr_zero(path.lanes)];
}

void writeReduction(const Warp& warp, const Warp::Path& path, uint32_t votes, uint32_t voters) {
  const auto kind = static_cast<BarrierKind>(path.next->mode);
  const Slot result = path.next->operands[kBarrierResult];
  if (kind == BarrierKind::Count) {
    for (const unsigned lane : SetBits{path.lanes}) warp.values<uint32_t>(result)[lane] = votes;
  } else if (kind == BarrierKind::All || kind == BarrierKind::Any) {
    const bool holds = kind == BarrierKind::All ? votes == voters : votes > 0;
    warp.predicate(result) = (warp.predicate(result) & ~path.lanes) | (holds ? path.lanes : 0);
  }
}

}  // namespace

void Block::prepare(Grid& grid, Cluster& cluster) {
  grid_ = &grid;
  cluster_ = &cluster;
  const uint64_t threads = volume(grid.launch.blockSize);
  const size_t warpCount = (threads + kWarpSize - 1) / kWarpSize;
  growTo(warps_, warpCount);
  clocks_.resize(warpCount);
  warpOrder_.resize(warpCount);
  std::iota(warpOrder_.begin(), warpOrder_.end(), 0);
  growTo(registers_, warpCount * program().registerRows);
  growTo(localData_, threads * program().local.bytes);
  mapVariables(program().local, Space::Local, localData_.data(), local_);
  mapVariables(program().parameters, Space::Param, grid.launch.parameters.data(), parameters_);
  prepareSharedMemory();
}

void Block::prepareSharedMemory() {
  sharedHistory_.clear();
  growTo(sharedData_, program().shared.bytes + grid_->launch.dynamicSharedBytes);
  mapVariables(program().shared, Space::Shared, sharedData_.data(), shared_);
  if (const std::optional<uint64_t> address = program().dynamicSharedAddress) {
    Buffer& dynamic = shared_[variableIndex(*address)];
    dynamic.size = grid_->launch.dynamicSharedBytes;
    dynamic.data = sharedData_.data() + program().shared.bytes;
  }

  size_t pages = 0;
  for (const Buffer& buffer : shared_) pages += buffer.pageCount();
  growTo(sharedPages_, pages);
  sharedWritten_.resize(pages * kPageBytes / 64);
  HistoryPage* history = sharedPages_.data();
  uint64_t* written = sharedWritten_.data();
  for (Buffer& buffer : shared_) {
    buffer.history = std::exchange(history, history + buffer.pageCount());
    buffer.written = std::exchange(written, written + buffer.writtenWordCount());
  }
}

void Block::start(uint64_t number) {
  number_ = number;
  rank_ = number % cluster_->size();
  cluster_->enter(*this);
  sharedHistory_.clear();
  std::ranges::fill(sharedWritten_, 0);
  barriers_ = {};
  mbarriers_.clear();
  ++counts().blocks;
  startWarps();
}

void Block::startWarps() {
  const uint32_t threads = volume(launch().blockSize);
  ThreadPlace place{launch(), launch().positionOf(number_), rank_};
  for (unsigned index = 0; index < clocks_.size(); ++index) {
    const unsigned lanes = std::min<unsigned>(kWarpSize, threads - index * kWarpSize);
    Warp& warp = warps_[index];
    clocks_[index].reset({id(), cluster_->size()}, index, clocks_.size());
    warp.start(*this, clocks_[index], registers_.data() + size_t{index} * program().registerRows,
               kAllLanes >> (kWarpSize - lanes));
    for (unsigned lane = 0; lane < lanes; ++lane) {
      for (const SpecialRegister& special : program().specialRegisters) {
        warp.values<uint32_t>(special.slot)[special.isPredicate ? 0 : lane] = special.value(place);
      }
      ++place.linearThread;
      advance(place.thread, launch().blockSize);
    }
  }
  liveWarps_ = kAllLanes >> (kWarpSize - clocks_.size());
}

bool Block::takeTurn() {
  try {
    isSpinning_ = false;
    if (!runWarps()) return false;
    while (!isSpinning_ && !grid_->order.interrupts() && runWarps()) {
    }
    return true;
  } catch (const Fault& fault) {
    rethrow(fault);
  }
}

void Block::rethrow(const Fault& fault) const {
  const Dim3 position = launch().positionOf(number_);
  fail(fault.code(), "{}, block ({}, {}, {}): {}", program().describeLine(running_->current().line), position[0],
       position[1], position[2], fault.what());
}

bool Block::runWarps() {
  bool ranAny = false;
  grid_->order.shuffle(std::span(warpOrder_));
  for (const unsigned index : warpOrder_) {
    Warp& warp = warps_[index];
    if (!warp.canRun() || warp.isAsleep()) continue;
    ranAny = true;
    running_ = &warp;
    warp.run();
    if (warp.isAtBarrier()) {
      arrive(warp);
    } else if (warp.alive() == 0) {
      retire(warp);
    } else {
      isSpinning_ = true;
    }
  }
  return ranAny;
}

void Block::countTrips(Mask warps) {
  uint32_t most = 0;
  for (const unsigned index : SetBits{warps}) most = std::max(most, warps_[index].pollCounter().takeTrips());
  counts().trips += most;
}

void Block::retire(const Warp& warp) {
  liveWarps_ &= ~(1U << warp.index());
  pace().noteProgress();
  for (Barrier& barrier : barriers_) releaseIfComplete(barrier);
  cluster_->completeIfAllArrived();
  if (!hasExited()) return;
  countTrips(kAllLanes >> (kWarpSize - clocks_.size()));
  if (!mbarriers_.empty()) {
    const ViewPtr seen = acquired();
    for (const Mbarrier& mbarrier : mbarriers_) mbarrier.requireStoresSeen(seen);
  }
  cluster_->leave(*this);
}

ViewPtr Block::acquired() const {
  ViewPtr all;
  for (const WarpClock& clock : clocks_) all = join(all, clock.acquired());
  return all;
}

bool Block::canRun() const { return std::ranges::any_of(std::span(warps_).first(clocks_.size()), &Warp::canRun); }

void Block::reportEndlessSpin() const {
  const bool allAreResident = launch().isCooperative || volume(launch().gridSize) == cluster_->size();
  std::string details;
  for (const Mbarrier& mbarrier : mbarriers_) details += mbarrier.describeWait();
  if (details.empty()) {
    details = allAreResident ? "; a value that was polled for never came, or was overwritten before it was read"
                             : "; only a cooperative launch or a cluster runs blocks together";
  }
  fail(CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock: warp {} spins on memory that no running thread changes{}",
       running_->index(), details);
}

Mbarrier& Block::mbarrierAt(uint64_t address) {
  const auto found = std::ranges::find(mbarriers_, address, &Mbarrier::address);
  return found != mbarriers_.end() ? *found : mbarriers_.emplace_back(*this, address, mbarriers_.size());
}

Mbarrier& Block::readyMbarrier(uint64_t address, const Warp& warp, Mask lanes) {
  Mbarrier& mbarrier = mbarrierAt(address);
  if (!mbarrier.isValid()) {
    const Buffer* buffer = find(Space::Shared, address);
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the block of rank {} has no valid mbarrier at {}", rank_,
         buffer ? buffer->describe(address) : fmt::format("{:#x}", address));
  }
  mbarrier.requireReady(warp, lanes);
  return mbarrier;
}

void Block::arrive(Warp& warp) {
  const Warp::Path& path = warp.paths().front();
  const Instruction& instruction = *path.next;
  for (const Warp::Path& other : warp.paths()) {
    const bool mustBeSame = instruction.aligned || other.next->aligned;
    if ((mustBeSame && other.next != &instruction) || other.next->mode != instruction.mode ||
        barrierOperand(warp, other, kBarrierId) != barrierOperand(warp, path, kBarrierId)) {
      fail(CUDA_ERROR_LAUNCH_FAILED, "divergent barrier: lanes of warp {} wait at PTX lines {} and {}", warp.index(),
           instruction.line, other.next->line);
    }
  }
  switch (static_cast<BarrierKind>(instruction.mode)) {
    case BarrierKind::ClusterArrive: return cluster_->arrive(warp, false);
    case BarrierKind::ClusterArriveRelaxed: return cluster_->arrive(warp, true);
    case BarrierKind::ClusterWait: return cluster_->wait(warp);
    default: return arriveInBlock(warp);
  }
}

void Block::arriveInBlock(Warp& warp) {
  const Warp::Path& path = warp.paths().front();
  const Instruction& instruction = *path.next;
  const uint32_t id = barrierOperand(warp, path, kBarrierId);
  const uint32_t threads = barrierOperand(warp, path, kBarrierThreads);
  if (id >= barriers_.size() || threads % kWarpSize != 0) {
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "barrier {} for {} threads: there are 16, for whole warps", id, threads);
  }
  Barrier& barrier = barriers_[id];
  for (const Warp::Path& other : warp.paths()) {
    barrier.votes += std::popcount(warp.predicate(other.next->operands[kBarrierVote]) & other.lanes);
    barrier.voters += std::popcount(other.lanes);
  }

  const Mask self = 1U << warp.index();
  if (barrier.arrived == 0) {
    barrier.first = &instruction;
    barrier.threads = threads;
  } else if (barrier.threads != threads || (threads == 0 && instruction.aligned && barrier.first != &instruction)) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "divergent barrier: warp {} is here, but warp {} waits at PTX line {}", warp.index(),
         std::countr_zero(barrier.arrived), barrier.first->line);
  } else if (barrier.arrived & self) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "warp {} arrives at barrier {} twice before it completes", warp.index(), id);
  }
  barrier.arrived |= self;
  if (threads != 0) warp.clock().arrive(barrier.clock);
  if (static_cast<BarrierKind>(instruction.mode) == BarrierKind::Arrive) {
    warp.leaveBarrier();
  } else {
    barrier.waiting |= self;
  }
  releaseIfComplete(barrier);
}

void Block::releaseIfComplete(Barrier& barrier) {
  if (barrier.arrived == 0) return;
  const bool isComplete = barrier.threads == 0
                              ? (liveWarps_ & ~barrier.arrived) == 0
                              : std::popcount(barrier.arrived) == static_cast<int>(barrier.threads / kWarpSize);
  if (!isComplete) return;
  ++counts().barriers;
  countTrips(barrier.arrived);
  if (barrier.threads == 0) WarpClock::synchronize(clocks_);
  for (const unsigned index : SetBits{barrier.waiting}) {
    Warp& warp = warps_[index];
    if (barrier.threads != 0) warp.clock().leave(barrier.clock);
    for (const Warp::Path& path : warp.paths()) writeReduction(warp, path, barrier.votes, barrier.voters);
    warp.leaveBarrier();
  }
  barrier = {};
}

void Block::reportDeadlock() {
  std::string places;
  for (size_t id = 0; id < barriers_.size(); ++id) {
    const Barrier& barrier = barriers_[id];
    if (barrier.waiting == 0) continue;
    places += fmt::format("; warps {:#x} wait for barrier {} at PTX line {}", barrier.waiting, id, barrier.first->line);
  }
  if (const Mask waiting = cluster_->waitingWarps(*this)) {
    places += fmt::format("; warps {:#x} wait for the cluster's barrier", waiting);
  }
  running_ = &warps_[std::countr_zero(liveWarps_)];
  rethrow(Fault(CUDA_ERROR_LAUNCH_FAILED, "deadlock: no barrier can complete" + places));
}

}  // namespace gpusim
