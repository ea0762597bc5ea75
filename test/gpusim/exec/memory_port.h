#pragma once

#include <array>
#include <cstddef>

#include "test/gpusim/exec/block.h"
#include "test/gpusim/exec/traffic.h"

namespace gpusim {

inline constexpr unsigned kMaxAccessBytes = 32;

using LanePointers = std::array<const std::byte*, kWarpSize>;
using LaneBytes = std::array<std::array<std::byte, kMaxAccessBytes>, kWarpSize>;

Addresses addressesOf(const Warp& warp, const AddressOperand& operand);

/// Memory in one state space as the current instruction of a warp sees it. Every access through it is checked.
class MemoryPort {
 public:
  /// The space must not be generic.
  MemoryPort(Warp& warp, const MemoryAccess& access);

  /// Checks that all of `lanes` may read at `address`, and returns the bytes. Local memory takes one lane at a time.
  const std::byte* read(uint64_t address, Mask lanes) const;
  void read(const Addresses& addresses, Mask lanes, LanePointers& results) const;
  /// If all of `lanes` read the same bytes, checks and counts that and returns them. Otherwise returns null.
  const std::byte* readBroadcast(const Addresses& addresses, Mask lanes) const;
  /// For a load with unused bytes: checks only the others, and gathers them in `storage`.
  void readUsedBytes(const Addresses& addresses, Mask lanes, LaneBytes& storage, LanePointers& results) const;
  void write(uint64_t address, unsigned lane, const std::byte* value) const;
  void write(const Addresses& addresses, Mask lanes, const LaneBytes& values) const;
  /// Stamps an earlier write: with kInFlight when its copy starts, and with the clock when it has been waited for.
  void setWriteTime(uint64_t address, Time time) const;

  void countLoad(const Addresses& addresses, Mask lanes) const;
  void countStore(const Addresses& addresses, Mask lanes) const;

 private:
  const Buffer& locate(uint64_t address, unsigned lane, const char* verb) const;
  std::byte* bytesAt(const Buffer& buffer, uint64_t address, unsigned lane) const;
  uint64_t writtenBits(uint64_t offset) const { return ((1ULL << access_.bytes) - 1) << (offset % 64); }
  std::string describe(const char* verb, unsigned lane) const;
  [[noreturn]] void reportBadAddress(uint64_t address, unsigned lane, const char* verb) const;
  [[noreturn]] void reportRace(const Buffer& buffer, uint64_t address, Mask lanes, const char* verb, const Cell& cell,
                               bool withWrite) const;

  Warp& warp_;
  Block& block_;
  MemoryAccess access_;
  unsigned sizeShift_;
  uint64_t laneStride_;
  HistoryArena& history_;
  RaceChecker checker_;
};

/// Calls `use(port, lanes)` for each space that the lanes address. Generic addresses become ones within their space.
template <class Use>
void forEachSpace(Warp& warp, MemoryAccess access, Addresses& addresses, Mask lanes, Use use) {
  if (access.space != Space::Generic) return use(MemoryPort(warp, access), lanes);
  while (lanes) {
    access.space = spaceOfGeneric(addresses[std::countr_zero(lanes)]);
    Mask group = 0;
    for (const unsigned lane : SetBits{lanes}) {
      if (spaceOfGeneric(addresses[lane]) != access.space) continue;
      group |= 1U << lane;
      addresses[lane] -= windowOf(access.space);
    }
    use(MemoryPort(warp, access), group);
    lanes &= ~group;
  }
}

}  // namespace gpusim
