// Shadow memory for finding races: the last write of each location, and the reads since.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "test/gpusim/memory/buffer.h"
#include "test/gpusim/memory/ordering.h"

namespace gpusim {

struct Stamp {
  Time time;  // 0 if there was no access
  uint32_t thread : 10;
  uint32_t strong : 1;     // atomic or volatile: two such accesses do not race
  uint32_t manyWarps : 1;  // for reads
  uint32_t block : 20;
};

/// The time of an asynchronous copy that nobody has waited for.
inline constexpr Time kInFlight = ~Time{0};
inline constexpr uint16_t kUnknownSite = 0xffff;

struct Cell {
  Stamp write;
  Stamp read;          // the first of the reads that nothing orders among themselves
  Mask readers;        // lanes of the warp of `read`, or warps of its block if `manyWarps`
  uint16_t writeSite;  // instruction indices, for messages
  uint16_t readSite;
};

/// All zeros until a kernel touches the page. A cell then stands for as many bytes as the smallest access so far.
struct HistoryPage {
  Cell* cells;
  unsigned cellShift;
};

/// Lends cells to pages for the life of a launch (global memory) or of a block (shared memory).
class HistoryArena {
 public:
  /// The cells of an aligned access of 1 << sizeShift bytes.
  std::span<Cell> cells(const Buffer& buffer, uint64_t address, unsigned sizeShift) {
    const uint64_t offset = buffer.shadowOffset(address);
    HistoryPage& page = buffer.history[offset / kPageBytes];
    if (!page.cells || page.cellShift > sizeShift) [[unlikely]]
      refine(page, sizeShift);
    return {page.cells + (offset % kPageBytes >> page.cellShift), size_t{1} << (sizeShift - page.cellShift)};
  }

  /// Forgets every access. The pages must still exist.
  void clear();

 private:
  void refine(HistoryPage& page, unsigned cellShift);
  Cell* take(size_t count);

  std::vector<std::unique_ptr<Cell[]>> chunks_;
  size_t chunksInUse_ = 0;
  size_t leftInChunk_ = 0;
  std::vector<HistoryPage*> lent_;
};

/// Checks and records the accesses of one instruction of one warp.
class RaceChecker {
 public:
  RaceChecker(const WarpClock& clock, bool strong, uint16_t site)
      : clock_(clock),
        start_(clock.block().start),
        settled_(clock.block().settled),
        stamp_{clock.block().now, clock.warp() * kWarpSize, strong, 0, clock.block().id},
        site_(site) {}

  /// Whether all of `lanes` may access the cell, given its last write.
  bool followsWrite(const Cell& cell, Mask lanes) const {
    return isSettled(cell.write) || followsRecentWrite(cell.write, lanes);
  }

  /// Whether `lane` may write the cell, given its reads.
  bool followsReads(const Cell& cell, unsigned lane) const {
    return isSettled(cell.read) || (cell.read.strong && stamp_.strong) || hasSeenRecentReads(cell, lane);
  }

  void recordRead(Cell& cell, Mask lanes) const {
    if (isSettled(cell.read)) return replaceReads(cell, lanes);
    addRead(cell, lanes);
  }

  void recordWrite(Cell& cell, unsigned lane) const {
    cell.write = stampOf(lane);
    cell.writeSite = site_;
    if (!stamp_.strong) cell.read.time = 0;
  }

  bool isOwnBlock(const Stamp& stamp) const { return stamp.block == stamp_.block && stamp.time >= start_; }

 private:
  bool isSettled(const Stamp& stamp) const { return stamp.time == 0 || (stamp.time < settled_ && isOwnBlock(stamp)); }

  Stamp stampOf(unsigned lane) const {
    Stamp stamp = stamp_;
    stamp.thread |= lane;
    return stamp;
  }

  void replaceReads(Cell& cell, Mask lanes) const {
    cell.read = stampOf(std::countr_zero(lanes));
    cell.readers = lanes;
    cell.readSite = site_;
  }

  bool followsRecentWrite(const Stamp& write, Mask lanes) const;
  bool hasSeenRecentReads(const Cell& cell, unsigned lane) const;
  void addRead(Cell& cell, Mask lanes) const;

  const WarpClock& clock_;
  Time start_;
  Time settled_;
  Stamp stamp_;
  uint16_t site_;
};

}  // namespace gpusim
