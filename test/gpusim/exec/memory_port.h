#pragma once

#include <array>
#include <cstddef>

#include "test/gpusim/exec/block.h"
#include "test/gpusim/exec/traffic.h"
#include "test/gpusim/memory/race_checker.h"

namespace gpusim {

inline constexpr unsigned kMaxAccessBytes = 32;

using LanePointers = std::array<const std::byte*, kWarpSize>;
using LaneBytes = std::array<std::array<std::byte, kMaxAccessBytes>, kWarpSize>;

Addresses addressesOf(const Warp& warp, const AddressOperand& operand);

inline Mask lanesAt(const Addresses& addresses, uint64_t address) {
  Mask lanes = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) lanes |= static_cast<Mask>(addresses[lane] == address) << lane;
  return lanes;
}

/// Calls `use(address, lanes)` for each different address.
template <class Use>
void forEachAddress(const Addresses& addresses, Mask lanes, Use use) {
  while (lanes) {
    const uint64_t address = addresses[std::countr_zero(lanes)];
    const Mask same = lanes & lanesAt(addresses, address);
    use(address, same);
    lanes &= ~same;
  }
}

/// Memory in one state space as the current instruction of a warp sees it. Every access through it is checked.
class MemoryPort {
 public:
  /// The space is neither Generic nor Cluster. Shared memory is that of `owner`.
  MemoryPort(Warp& warp, const MemoryAccess& access, Block& owner);
  MemoryPort(Warp& warp, const MemoryAccess& access) : MemoryPort(warp, access, warp.block()) {}

  Space space() const { return access_.space; }
  Block& owner() const { return block_; }

  /// Checks that all of `lanes` may read at `address`, and returns the bytes. Local memory takes one lane at a time.
  const std::byte* read(uint64_t address, Mask lanes) const;
  void read(const Addresses& addresses, Mask lanes, LanePointers& results) const;
  /// If all of `lanes` read the same bytes, checks and counts that and returns them. Otherwise returns null.
  const std::byte* readBroadcast(const Addresses& addresses, Mask lanes) const;
  /// For a load with unused bytes, which are not checked, and for a strong one of a vector. Gathers in `storage`.
  void readInParts(const Addresses& addresses, Mask lanes, LaneBytes& storage, LanePointers& results) const;
  /// The read of an atomic update, which `write` completes. That of a `red` forms no acquire pattern.
  const std::byte* readToUpdate(uint64_t address, unsigned lane, bool observes) const;
  void write(uint64_t address, unsigned lane, const std::byte* value, bool isUpdate = false) const;
  void write(const Addresses& addresses, Mask lanes, const LaneBytes& values) const;
  /// Stamps an earlier write: with kInFlight when its copy starts, and with the clock when it has been waited for.
  void setWriteTime(uint64_t address, Time time) const;
  void setWriter(uint64_t address, Write write) const;

  void countLoad(const Addresses& addresses, Mask lanes) const { count(addresses, lanes, block_.counts().loads); }
  void countStore(const Addresses& addresses, Mask lanes) const { count(addresses, lanes, block_.counts().stores); }

 private:
  const Buffer& locate(uint64_t address, unsigned lane, const char* verb) const;
  void requireWritten(const Buffer& buffer, uint64_t address, unsigned lane) const;
  void requireAligned(const Addresses& addresses, Mask lanes, const char* verb) const;
  /// Strong accesses of different sizes race like weak ones.
  void requireSameSize(const Buffer& buffer, uint64_t address, Mask lanes, const char* verb,
                       std::span<const Cell> cells) const;
  /// Returns the value that the load gets, which may be stale.
  const std::byte* readStrongly(const Buffer& buffer, uint64_t address, Mask lanes, std::span<const Cell> cells) const;
  /// Comes before the value changes.
  void writeStrongly(const Buffer& buffer, uint64_t address, unsigned lane, bool isUpdate) const;
  void count(const Addresses& addresses, Mask lanes, AccessCounts& counts) const;
  void countPoll(const Addresses& addresses, Mask lanes, bool isLoad) const;
  void countByAllocation(const Addresses& addresses, Mask lanes) const;
  std::byte* bytesAt(const Buffer& buffer, uint64_t address, unsigned lane) const;
  uint64_t writtenBits(uint64_t offset) const { return ((1ULL << access_.bytes) - 1) << (offset % 64); }
  std::string describe(const char* verb, unsigned lane) const;
  [[noreturn]] void reportBadAddress(uint64_t address, unsigned lane, const char* verb) const;
  [[noreturn]] void reportNonCoherent(const Buffer& buffer, uint64_t address, unsigned lane, const char* verb,
                                      const Cell& cell) const;
  [[noreturn]] void reportRaceWithWrite(const Buffer& buffer, uint64_t address, Mask lanes, const char* verb,
                                        const Cell& cell) const;
  [[noreturn]] void reportRaceWithReads(const Buffer& buffer, uint64_t address, unsigned lane, const Cell& cell) const;
  std::string describeLine(uint16_t site) const;
  /// Takes the other access. Returns what the two threads differ in, and the other's name.
  std::pair<const char*, std::string> describeRival(uint32_t block, unsigned thread) const;

  Warp& warp_;
  Block& block_;  // the owner of the memory
  MemoryAccess access_;
  unsigned sizeShift_;
  uint64_t laneStride_;
  HistoryArena& history_;
  RaceChecker checker_;
};

/// Calls `use(port, lanes)` for each block whose shared memory the lanes address.
template <class Use>
void forEachOwner(Warp& warp, MemoryAccess access, Addresses& addresses, Mask lanes, Use& use) {
  access.space = Space::Shared;
  while (lanes) {
    const uint32_t field = ownerField(addresses[std::countr_zero(lanes)]);
    Mask group = 0;
    for (const unsigned lane : SetBits{lanes}) {
      if (ownerField(addresses[lane]) != field) continue;
      group |= 1U << lane;
      addresses[lane] -= uint64_t{field} << kRankShift;
    }
    use(MemoryPort(warp, access, field == 0 ? warp.block() : warp.block().cluster().visit(field - 1, warp, group)),
        group);
    lanes &= ~group;
  }
}

/// Calls `use(port, lanes)` for each memory that the lanes address. The addresses become ones within that memory.
template <class Use>
void forEachSpace(Warp& warp, MemoryAccess access, Addresses& addresses, Mask lanes, Use use) {
  const bool isGeneric = access.space == Space::Generic;
  while (lanes) {
    Mask group = lanes;
    if (isGeneric) {
      access.space = spaceOfGeneric(addresses[std::countr_zero(lanes)]);
      for (const unsigned lane : SetBits{lanes}) {
        if (spaceOfGeneric(addresses[lane]) != access.space) group &= ~(1U << lane);
      }
      for (const unsigned lane : SetBits{group}) addresses[lane] -= windowOf(access.space);
    }
    access.space == Space::Cluster ? forEachOwner(warp, access, addresses, group, use)
                                   : use(MemoryPort(warp, access), group);
    lanes &= ~group;
  }
}

}  // namespace gpusim
