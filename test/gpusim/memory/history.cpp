#include "test/gpusim/memory/history.h"

#include <algorithm>
#include <cstring>

namespace gpusim {
namespace {

constexpr size_t kChunkCells = 64 * kPageBytes;
constexpr size_t kChunksKept = 32;

}  // namespace

Cell* HistoryArena::take(size_t count) {
  if (leftInChunk_ < count) {
    if (chunksInUse_ == chunks_.size()) chunks_.push_back(std::make_unique_for_overwrite<Cell[]>(kChunkCells));
    ++chunksInUse_;
    leftInChunk_ = kChunkCells;
  }
  Cell* cells = chunks_[chunksInUse_ - 1].get() + (kChunkCells - leftInChunk_);
  leftInChunk_ -= count;
  return cells;
}

void HistoryArena::refine(HistoryPage& page, unsigned cellShift) {
  const size_t count = kPageBytes >> cellShift;
  Cell* cells = take(count);
  if (page.cells) {
    for (size_t i = 0; i < count; ++i) cells[i] = page.cells[i >> (page.cellShift - cellShift)];
  } else {
    std::memset(cells, 0, count * sizeof(Cell));
    lent_.push_back(&page);
  }
  page = {cells, cellShift};
}

void HistoryArena::clear() {
  for (HistoryPage* page : lent_) *page = {};
  lent_.clear();
  chunks_.resize(std::min(chunks_.size(), kChunksKept));
  chunksInUse_ = 0;
  leftInChunk_ = 0;
}

bool RaceChecker::followsRecentWrite(const Stamp& write, Mask lanes) const {
  if (write.time == kInFlight) return false;
  if (write.strong && stamp_.strong) return true;
  if (!isOwnBlock(write)) return false;
  const unsigned warp = write.thread / kWarpSize;
  if (clock_.hasSeenWarp(warp, write.time)) return true;
  if (warp != clock_.warp()) return false;
  for (const unsigned lane : SetBits{lanes}) {
    if (!clock_.hasSeenLane(lane, write.thread % kWarpSize, write.time)) return false;
  }
  return true;
}

bool RaceChecker::hasSeenRecentReads(const Cell& cell, unsigned lane) const {
  const Stamp& read = cell.read;
  if (!isOwnBlock(read)) return false;
  if (read.manyWarps) {
    for (const unsigned warp : SetBits{cell.readers}) {
      if (!clock_.hasSeenWarp(warp, read.time)) return false;
    }
    return true;
  }
  const unsigned warp = read.thread / kWarpSize;
  if (clock_.hasSeenWarp(warp, read.time)) return true;
  if (warp != clock_.warp()) return false;
  for (const unsigned other : SetBits{cell.readers}) {
    if (!clock_.hasSeenLane(lane, other, read.time)) return false;
  }
  return true;
}

void RaceChecker::addRead(Cell& cell, Mask lanes) const {
  // Whatever follows this read also follows the reads that this one has seen.
  if (hasSeenRecentReads(cell, std::countr_zero(lanes))) return replaceReads(cell, lanes);
  Stamp& read = cell.read;
  read.strong &= stamp_.strong;
  // Blocks run one after another, so a reader in an earlier block already races with every write to come.
  if (!isOwnBlock(read)) return;
  if (!read.manyWarps && read.thread / kWarpSize == clock_.warp()) {
    cell.readers |= lanes;
    return;
  }
  if (!read.manyWarps) cell.readers = 1U << (read.thread / kWarpSize);
  read.manyWarps = 1;
  cell.readers |= 1U << clock_.warp();
}

}  // namespace gpusim
