#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "test/gpusim/base/fault.h"
#include "test/gpusim/exec/cluster.h"
#include "test/gpusim/exec/launch.h"
#include "test/gpusim/exec/mbarrier.h"
#include "test/gpusim/exec/warp.h"

namespace gpusim {

/// The room for one resident block: its warps, their memory and their barriers. It is reused from block to block.
class Block {
 public:
  void prepare(Grid& grid, Cluster& cluster);
  /// Becomes the block with this number.
  void start(uint64_t number);
  /// Runs until the block exits, must wait for others, or lets them run. Returns false if no warp could run.
  bool takeTurn();
  /// Whether a warp is not at a barrier, though it may be asleep.
  bool canRun() const;
  [[noreturn]] void reportDeadlock();
  [[noreturn]] void reportEndlessSpin() const;

  uint32_t id() const { return number_ % (1U << kBlockIdBits); }
  unsigned rank() const { return rank_; }
  Mask liveWarps() const { return liveWarps_; }
  bool hasExited() const { return liveWarps_ == 0; }
  Warp& warp(unsigned index) { return warps_[index]; }
  Cluster& cluster() const { return *cluster_; }
  /// What any of its threads has seen of other blocks.
  ViewPtr acquired() const;

  const Launch& launch() const { return grid_->launch; }
  const Program& program() const { return *grid_->launch.program; }
  const DeviceMemory& deviceMemory() const { return grid_->memory; }
  KernelCounts& counts() const { return grid_->counts; }
  bool isCounted() const { return grid_->isCounted; }
  Pace& pace() const { return grid_->pace; }
  StrongStores& strongStores() const { return grid_->strongStores; }
  HistoryArena& history(Space space) { return space == Space::Shared ? sharedHistory_ : grid_->globalHistory; }

  /// The buffer in or near which `address` lies. May be null. For local memory it is that of thread 0.
  const Buffer* find(Space space, uint64_t address) const {
    if (space == Space::Global || space == Space::Const) return grid_->memory.find(address);
    const std::vector<Buffer>& buffers = space == Space::Shared  ? shared_
                                         : space == Space::Local ? local_
                                                                 : parameters_;
    return variableIndex(address) < buffers.size() ? &buffers[variableIndex(address)] : nullptr;
  }

  const Mbarriers& mbarriers() const { return mbarriers_; }
  /// It need not be valid.
  Mbarrier& mbarrierAt(uint64_t address);
  /// Faults unless `lanes` may use it.
  Mbarrier& readyMbarrier(uint64_t address, const Warp& warp, Mask lanes);

 private:
  struct Barrier {
    Mask arrived = 0;  // warps
    Mask waiting = 0;
    uint32_t threads = 0;  // 0 for the whole block
    uint32_t votes = 0;
    uint32_t voters = 0;
    const Instruction* first = nullptr;
    BarrierClock clock;
  };

  void prepareSharedMemory();
  void startWarps();
  /// Runs each warp that can run, once. Returns whether any could.
  bool runWarps();
  /// The warps have gone side by side until now.
  void countTrips(Mask warps);
  void retire(const Warp& warp);
  void arrive(Warp& warp);
  void arriveInBlock(Warp& warp);
  void releaseIfComplete(Barrier& barrier);
  /// Says where the fault happened.
  [[noreturn]] void rethrow(const Fault& fault) const;

  Grid* grid_ = nullptr;
  Cluster* cluster_ = nullptr;
  uint64_t number_ = 0;
  unsigned rank_ = 0;
  std::vector<Warp> warps_;
  std::vector<WarpClock> clocks_;
  std::vector<uint8_t> warpOrder_;
  Mask liveWarps_ = 0;
  bool isSpinning_ = false;
  const Warp* running_ = nullptr;
  std::array<Barrier, 16> barriers_;
  Mbarriers mbarriers_;

  std::vector<Row> registers_;
  std::vector<Buffer> shared_;
  std::vector<Buffer> local_;
  std::vector<Buffer> parameters_;
  std::vector<std::byte> sharedData_;
  std::vector<std::byte> localData_;
  std::vector<uint64_t> sharedWritten_;
  std::vector<HistoryPage> sharedPages_;
  HistoryArena sharedHistory_;
};

}  // namespace gpusim
