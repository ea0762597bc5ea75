#include "test/gpusim/exec/memory_port.h"

#include <algorithm>
#include <cstring>

#include "test/gpusim/base/fault.h"

namespace gpusim {
namespace {

constexpr const char* kLoad = "load";
constexpr const char* kStore = "store";

uint16_t siteOf(const Warp& warp) {
  return std::min<ptrdiff_t>(&warp.current() - warp.block().program().code.data(), kUnknownSite);
}

Mask lanesAt(const Addresses& addresses, uint64_t address) {
  Mask lanes = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) lanes |= static_cast<Mask>(addresses[lane] == address) << lane;
  return lanes;
}

void copySmall(std::byte* to, const std::byte* from, unsigned bytes) {
  switch (bytes) {  // constant sizes become single moves
    case 2: std::memcpy(to, from, 2); break;
    case 4: std::memcpy(to, from, 4); break;
    case 8: std::memcpy(to, from, 8); break;
    case 16: std::memcpy(to, from, 16); break;
    default: std::memcpy(to, from, bytes);
  }
}

}  // namespace

Addresses addressesOf(const Warp& warp, const AddressOperand& operand) {
  Addresses addresses;
  const uint64_t offset = operand.offset;
  if (operand.wide) {
    const uint64_t* base = warp.values<uint64_t>(operand.base);
    for (unsigned lane = 0; lane < kWarpSize; ++lane) addresses[lane] = base[lane] + offset;
  } else {
    const uint32_t* base = warp.values<uint32_t>(operand.base);
    for (unsigned lane = 0; lane < kWarpSize; ++lane) addresses[lane] = static_cast<uint32_t>(base[lane] + offset);
  }
  return addresses;
}

MemoryPort::MemoryPort(Warp& warp, const MemoryAccess& access)
    : warp_(warp),
      block_(warp.block()),
      access_(access),
      sizeShift_(std::countr_zero(access.bytes)),
      laneStride_(access.space == Space::Local ? block_.program().local.bytes : 0),
      history_(block_.history(access.space)),
      checker_(warp.clock(), access.strong, siteOf(warp)) {}

inline const Buffer& MemoryPort::locate(uint64_t address, unsigned lane, const char* verb) const {
  const Buffer* buffer = block_.find(access_.space, address);
  if (!buffer || !buffer->contains(address, access_.bytes) || (address & (access_.bytes - 1))) [[unlikely]] {
    reportBadAddress(address, lane, verb);
  }
  return *buffer;
}

inline std::byte* MemoryPort::bytesAt(const Buffer& buffer, uint64_t address, unsigned lane) const {
  return buffer.at(address) + warp_.threadOf(lane) * laneStride_;
}

const std::byte* MemoryPort::read(uint64_t address, Mask lanes) const {
  const unsigned lane = std::countr_zero(lanes);
  const Buffer& buffer = locate(address, lane, kLoad);
  if (buffer.history) {
    for (Cell& cell : history_.cells(buffer, address, sizeShift_)) {
      if (!checker_.followsWrite(cell, lanes)) [[unlikely]] {
        reportRace(buffer, address, lanes, kLoad, cell, true);
      }
      if (access_.nonCoherent && cell.write.time != 0) [[unlikely]] {
        fail(CUDA_ERROR_LAUNCH_FAILED, "{} goes through the non-coherent cache, but this launch wrote {}",
             describe(kLoad, lane), buffer.describe(address));
      }
      checker_.recordRead(cell, lanes);
    }
  }
  const uint64_t offset = buffer.shadowOffset(address);
  if (buffer.written && (~buffer.written[offset / 64] & writtenBits(offset))) [[unlikely]] {
    buffer.requireWritten(address, access_.bytes, describe(kLoad, lane));
  }
  return bytesAt(buffer, address, lane);
}

[[gnu::flatten]] void MemoryPort::read(const Addresses& addresses, Mask lanes, LanePointers& results) const {
  // Lanes that read the same address are checked together, for as long as the search for them pays.
  for (bool isBroadcast = laneStride_ == 0; lanes && isBroadcast;) {
    const uint64_t address = addresses[std::countr_zero(lanes)];
    const Mask group = lanes & lanesAt(addresses, address);
    const std::byte* bytes = read(address, group);
    for (unsigned lane = 0; lane < kWarpSize; ++lane) results[lane] = (group >> lane & 1) ? bytes : results[lane];
    lanes &= ~group;
    isBroadcast = !std::has_single_bit(group);
  }
  const MemoryPort port = *this;  // no store can alias a copy, so it stays in registers
  for (const unsigned lane : SetBits{lanes}) results[lane] = port.read(addresses[lane], 1U << lane);
}

const std::byte* MemoryPort::readBroadcast(const Addresses& addresses, Mask lanes) const {
  const uint64_t address = addresses[std::countr_zero(lanes)];
  const bool lastDiffers = addresses[std::bit_width(lanes) - 1] != address;  // settles most cases cheaply
  if (laneStride_ != 0 || lastDiffers || (lanes & ~lanesAt(addresses, address))) return nullptr;
  if (access_.space == Space::Global) {
    block_.counts().globalLoadBytes += std::popcount(lanes) * access_.bytes;
    ++block_.counts().globalLoadSectors;
  }
  return read(address, lanes);
}

void MemoryPort::readUsedBytes(const Addresses& addresses, Mask lanes, LaneBytes& storage,
                               LanePointers& results) const {
  for (const unsigned lane : SetBits{lanes}) {
    if (addresses[lane] % access_.bytes != 0) reportBadAddress(addresses[lane], lane, kLoad);
    storage[lane] = {};
    results[lane] = storage[lane].data();
  }
  MemoryAccess part = access_;
  for (unsigned offset = 0; offset < access_.bytes; offset += part.bytes) {
    // The longest aligned run of used bytes from here.
    const unsigned run = std::countr_zero(access_.unusedBytes >> offset);
    part.bytes = std::bit_floor(std::clamp(run, 1U, 1U << std::countr_zero(offset | access_.bytes)));
    if (run == 0) continue;
    Addresses shifted = addresses;
    for (uint64_t& address : shifted) address += offset;
    LanePointers pointers;
    MemoryPort(warp_, part).read(shifted, lanes, pointers);
    for (const unsigned lane : SetBits{lanes}) copySmall(&storage[lane][offset], pointers[lane], part.bytes);
  }
}

void MemoryPort::write(uint64_t address, unsigned lane, const std::byte* value) const {
  const Buffer& buffer = locate(address, lane, kStore);
  if (buffer.space == Space::Const || buffer.space == Space::Param) [[unlikely]] {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "{} changes read-only memory, at {}", describe(kStore, lane),
         buffer.describe(address));
  }
  std::byte* bytes = bytesAt(buffer, address, lane);
  if (buffer.history) {
    const auto changesValue = [&] { return std::memcmp(bytes, value, access_.bytes) != 0; };
    for (Cell& cell : history_.cells(buffer, address, sizeShift_)) {
      // Writes of the same value have the same result in any order.
      if (!checker_.followsWrite(cell, 1U << lane) && (cell.write.time == kInFlight || changesValue())) [[unlikely]] {
        reportRace(buffer, address, 1U << lane, kStore, cell, true);
      }
      if (!checker_.followsReads(cell, lane)) [[unlikely]] {
        reportRace(buffer, address, 1U << lane, kStore, cell, false);
      }
      checker_.recordWrite(cell, lane);
    }
    if (!access_.strong || changesValue()) block_.noteProgress();
  }
  const uint64_t offset = buffer.shadowOffset(address);
  if (buffer.written) buffer.written[offset / 64] |= writtenBits(offset);
  copySmall(bytes, value, access_.bytes);
}

[[gnu::flatten]] void MemoryPort::write(const Addresses& addresses, Mask lanes, const LaneBytes& values) const {
  for (const unsigned lane : SetBits{lanes}) write(addresses[lane], lane, values[lane].data());
}

void MemoryPort::setWriteTime(uint64_t address, Time time) const {
  for (Cell& cell : history_.cells(*block_.find(access_.space, address), address, sizeShift_)) cell.write.time = time;
}

void MemoryPort::countLoad(const Addresses& addresses, Mask lanes) const {
  KernelCounts& counts = block_.counts();
  if (access_.space == Space::Shared) counts.bankConflicts += countBankConflicts(addresses, lanes, access_.bytes);
  if (access_.space != Space::Global) return;
  counts.globalLoadBytes += std::popcount(lanes) * access_.bytes;
  counts.globalLoadSectors += countSectors(addresses, lanes, access_.bytes);
}

void MemoryPort::countStore(const Addresses& addresses, Mask lanes) const {
  KernelCounts& counts = block_.counts();
  if (access_.space == Space::Shared) counts.bankConflicts += countBankConflicts(addresses, lanes, access_.bytes);
  if (access_.space != Space::Global) return;
  counts.globalStoreBytes += std::popcount(lanes) * access_.bytes;
  counts.globalStoreSectors += countSectors(addresses, lanes, access_.bytes);
}

std::string MemoryPort::describe(const char* verb, unsigned lane) const {
  return fmt::format("the {} by thread {}", verb, warp_.threadOf(lane));
}

void MemoryPort::reportBadAddress(uint64_t address, unsigned lane, const char* verb) const {
  const std::string what = describe(verb, lane);
  if (access_.space == Space::Global || access_.space == Space::Const) {
    block_.deviceMemory().require(address, access_.bytes, what);
  }
  const Buffer* buffer = block_.find(access_.space, address);
  const std::string place = buffer ? buffer->describe(address) : fmt::format("{:#x}, in no variable", address);
  if (!buffer || !buffer->contains(address, access_.bytes)) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "{} is out of bounds: {} bytes at {}", what, access_.bytes, place);
  }
  const uint64_t alignment = 1ULL << std::countr_zero(buffer->begin);
  fail(CUDA_ERROR_MISALIGNED_ADDRESS, "{} is misaligned: {} bytes at {}{}", what, access_.bytes, place,
       alignment < access_.bytes ? fmt::format(", which is declared with an alignment of only {}", alignment) : "");
}

void MemoryPort::reportRace(const Buffer& buffer, uint64_t address, Mask lanes, const char* verb, const Cell& cell,
                            bool withWrite) const {
  const Stamp& other = withWrite ? cell.write : cell.read;
  const uint16_t site = withWrite ? cell.writeSite : cell.readSite;
  unsigned otherThread = other.thread;
  // Name two different threads where several took part.
  const Mask otherLane = otherThread / kWarpSize == warp_.index() ? 1U << otherThread % kWarpSize : 0;
  if (lanes & ~otherLane) lanes &= ~otherLane;
  if (!withWrite && !other.manyWarps && lanes == otherLane && (cell.readers & ~lanes)) {
    otherThread = warp_.threadOf(std::countr_zero(cell.readers & ~lanes));
  }

  const bool inFlight = other.time == kInFlight;
  const char* relation = inFlight                            ? "with a cp.async that was not waited for"
                         : !checker_.isOwnBlock(other)       ? "between blocks"
                         : other.manyWarps || otherLane == 0 ? "between warps"
                                                             : "between lanes";
  const std::string line = site == kUnknownSite ? "" : fmt::format(" at PTX line {}", block_.program().code[site].line);
  fail(CUDA_ERROR_LAUNCH_FAILED, "race {}: nothing orders {} after the {} by thread {}{}{}, at {}", relation,
       describe(verb, std::countr_zero(lanes)), withWrite ? kStore : kLoad, otherThread,
       other.manyWarps ? " and others" : "", line, buffer.describe(address));
}

}  // namespace gpusim
