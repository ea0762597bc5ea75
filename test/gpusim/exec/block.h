#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "test/gpusim/base/journal.h"
#include "test/gpusim/exec/program.h"
#include "test/gpusim/exec/warp.h"
#include "test/gpusim/memory/device_memory.h"
#include "test/gpusim/memory/history.h"

namespace gpusim {

struct Launch {
  const Program* program = nullptr;
  Dim3 gridSize{};
  Dim3 blockSize{};
  uint32_t dynamicSharedBytes = 0;
  std::vector<std::byte> parameters;  // laid out as Program::parameters says
};

/// What the blocks of a running launch share.
struct Grid {
  Launch& launch;
  const DeviceMemory& memory;
  HistoryArena& globalHistory;
  KernelCounts counts;
};

/// The room for one resident block: its warps, their memory and their barriers. It is reused from block to block.
class Block {
 public:
  void prepare(Grid& grid);
  void run(const Dim3& position);

  const Program& program() const { return *grid_->launch.program; }
  const DeviceMemory& deviceMemory() const { return grid_->memory; }
  KernelCounts& counts() const { return grid_->counts; }
  BlockClock& clock() { return clock_; }
  HistoryArena& history(Space space) { return space == Space::Shared ? sharedHistory_ : grid_->globalHistory; }

  /// The buffer in or near which `address` lies. May be null. For local memory it is that of thread 0.
  const Buffer* find(Space space, uint64_t address) const {
    if (space == Space::Global || space == Space::Const) return grid_->memory.find(address);
    const std::vector<Buffer>& buffers = space == Space::Shared  ? shared_
                                         : space == Space::Local ? local_
                                                                 : parameters_;
    return variableIndex(address) < buffers.size() ? &buffers[variableIndex(address)] : nullptr;
  }

  /// Counts a read that may be part of a spin, and says whether the reader should let others run.
  bool notePoll();
  void noteProgress() { idlePolls_ = 0; }

 private:
  struct Barrier {
    Mask arrived = 0;  // warps
    Mask waiting = 0;
    uint32_t threads = 0;  // 0 for the whole block
    uint32_t votes = 0;
    uint32_t voters = 0;
    const Instruction* first = nullptr;
    VectorClock clock{};
  };

  void prepareSharedMemory();
  void startWarps(const Dim3& position);
  void runWarps();
  void arrive(Warp& warp);
  void releaseIfComplete(Barrier& barrier);
  [[noreturn]] void reportDeadlock();

  Grid* grid_ = nullptr;
  BlockClock clock_;
  std::vector<Warp> warps_;
  unsigned warpCount_ = 0;
  Mask liveWarps_ = 0;
  const Warp* running_ = nullptr;
  std::array<Barrier, 16> barriers_;
  uint32_t idlePolls_ = 0;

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
