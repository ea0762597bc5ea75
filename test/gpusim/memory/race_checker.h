#pragma once

#include <optional>

#include "test/gpusim/memory/history.h"

namespace gpusim {

/// Checks and records the accesses of one instruction of one warp.
class RaceChecker {
 public:
  /// Without `ordersClusters` the kernel has no release that reaches another cluster.
  RaceChecker(const WarpClock& clock, HistoryArena& arena, Scope scope, uint16_t site, bool ordersClusters)
      : clock_(clock),
        arena_(arena),
        now_(clock.now()),
        settled_(clock.settled()),
        block_(clock.id().block),
        warp_(clock.warp()),
        site_(site),
        scope_(scope),
        ordersClusters_(ordersClusters) {}

  /// Whether all of `lanes` may access the cell, given its last write.
  bool followsWrite(const Cell& cell, Mask lanes) const {
    const Write& write = cell.write;
    return isSettled(write) || clock_.hasPlainlySeen(write.block, write.thread / kWarpSize, write.time) ||
           followsRecentWrite(write, lanes);
  }

  /// Whether `lane` may write the cell, given its reads.
  bool followsReads(const Cell& cell, unsigned lane) const {
    return (isSettled(cell.reads) && !cell.reads.earlier) || !racingReads(cell, lane);
  }
  /// Reads that a write by `lane` races with, narrowed to one warp.
  std::optional<HistoryArena::EarlierReads> racingReads(const Cell& cell, unsigned lane) const;

  void recordRead(std::span<Cell> cells, Mask lanes) const {
    for (Cell *cell = cells.data(), *end = cell + cells.size(); cell != end; ++cell) {
      Reads& reads = cell->reads;
      if (isSameTime(reads) && reads.lanes == lanes) {
        reads.warps |= 1U << warp_;
      } else if (isSettled(reads) && !reads.earlier && scope_ == Scope::Weak) {
        reads = {now_, 1U << warp_, lanes, 0, block_, 0, 0, 0};
        cell->readSite = site_;
      } else {
        cell += addReadToRun({cell, end}, lanes) - 1;
      }
    }
  }

  void recordWrite(Cell& cell, unsigned lane) const {
    cell.write = {now_, block_, warp_ * kWarpSize + lane, static_cast<uint32_t>(scope_)};
    cell.writeSite = site_;
    // Polls of earlier values would pile up for ever. Those of this value still stand in the way of a weak write.
    if (scope_ == Scope::Weak || isStrongWith(cell.reads.weakestScope, Scope::Gpu))
      cell.reads.time = cell.reads.earlier = 0;
  }

  void recordReadOnly(Cell& cell) const {
    cell.write.time = kReadOnly;
    cell.writeSite = site_;
  }

 private:
  template <class Access>
  bool isSettled(const Access& access) const {
    return access.time == 0 || (access.time < settled_ && access.block == block_);
  }
  bool isSameTime(const Reads& reads) const {
    return reads.time == now_ && reads.block == block_ && static_cast<Scope>(reads.scope) == scope_;
  }
  /// Whether this access and one of `scope` are morally strong, if `needed` is the scope that includes both threads.
  bool isStrongWith(uint32_t scope, Scope needed) const {
    return std::min(scope_, static_cast<Scope>(scope)) >= needed;
  }

  bool followsRecentWrite(const Write& write, Mask lanes) const;
  /// The first of the reading warps that `lane` has not seen, as a mask.
  Mask firstUnseenWarp(const Reads& reads, unsigned lane) const;
  bool supersedes(const Reads& reads, unsigned lane) const;
  void addRead(Cell& cell, Mask lanes) const;
  /// Adds it to the first cell and to the next ones that have the same reads. Returns their number.
  size_t addReadToRun(std::span<Cell> cells, Mask lanes) const;

  const WarpClock& clock_;
  HistoryArena& arena_;
  Time now_;
  Time settled_;
  uint32_t block_;
  uint32_t warp_;
  uint16_t site_;
  Scope scope_;
  bool ordersClusters_;
};

}  // namespace gpusim
