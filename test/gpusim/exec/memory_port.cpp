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

bool hasSeen(const Warp& warp, Mask lanes, const Write& write) {
  return warp.clock().hasSeen(lanes, write.block, write.thread / kWarpSize, 1U << write.thread % kWarpSize, write.time);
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

bool equalSmall(const std::byte* a, const std::byte* b, unsigned bytes) {
  switch (bytes) {
    case 2: return std::memcmp(a, b, 2) == 0;
    case 4: return std::memcmp(a, b, 4) == 0;
    case 8: return std::memcmp(a, b, 8) == 0;
    case 16: return std::memcmp(a, b, 16) == 0;
    default: return std::memcmp(a, b, bytes) == 0;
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

MemoryPort::MemoryPort(Warp& warp, const MemoryAccess& access, Block& owner)
    : warp_(warp),
      block_(owner),
      access_(access),
      sizeShift_(std::countr_zero(access.bytes)),
      laneStride_(access.space == Space::Local ? block_.program().local.bytes : 0),
      history_(block_.history(access.space)),
      checker_(warp.clock(), history_, access.semantics.scope, siteOf(warp),
               block_.launch().isCooperative || block_.program().releasesToDevice) {}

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

inline void MemoryPort::requireWritten(const Buffer& buffer, uint64_t address, unsigned lane) const {
  const uint64_t offset = buffer.shadowOffset(address);
  if (buffer.written && (~buffer.written[offset / 64] & writtenBits(offset))) [[unlikely]] {
    buffer.requireWritten(address, access_.bytes, describe(kLoad, lane));
  }
}

const std::byte* MemoryPort::read(uint64_t address, Mask lanes) const {
  const unsigned lane = std::countr_zero(lanes);
  const Buffer& buffer = locate(address, lane, kLoad);
  const std::byte* bytes = bytesAt(buffer, address, lane);
  if (buffer.history) {
    const std::span<Cell> cells = history_.cells(buffer, address, sizeShift_);
    for (Cell& cell : cells) {
      if (access_.nonCoherent) {
        if (cell.write.time != 0 && cell.write.time != kReadOnly) reportNonCoherent(buffer, address, lane, kLoad, cell);
        checker_.recordReadOnly(cell);
      } else if (!checker_.followsWrite(cell, lanes)) [[unlikely]] {
        reportRaceWithWrite(buffer, address, lanes, kLoad, cell);
      }
    }
    if (!access_.nonCoherent) checker_.recordRead(cells, lanes);
    if (access_.semantics.scope != Scope::Weak) bytes = readStrongly(buffer, address, lanes, cells);
  }
  requireWritten(buffer, address, lane);
  return bytes;
}

void MemoryPort::requireSameSize(const Buffer& buffer, uint64_t address, Mask lanes, const char* verb,
                                 std::span<const Cell> cells) const {
  for (const Cell& cell : cells) {
    if (static_cast<Scope>(cell.write.scope) == Scope::Weak || cell.writeSite == kUnknownSite) continue;
    const unsigned bytes = block_.program().code[cell.writeSite].access.elementBytes;
    if (bytes == access_.bytes || hasSeen(warp_, lanes, cell.write)) continue;
    fail(CUDA_ERROR_LAUNCH_FAILED,
         "race of mixed sizes: {} takes {} bytes at a time, and nothing orders it after the store of {} by {}{}, at {}",
         describe(verb, std::countr_zero(lanes)), access_.bytes, bytes,
         describeRival(cell.write.block, cell.write.thread).second, describeLine(cell.writeSite),
         buffer.describe(address));
  }
}

[[gnu::noinline]] const std::byte* MemoryPort::readStrongly(const Buffer& buffer, uint64_t address, Mask lanes,
                                                            std::span<const Cell> cells) const {
  requireSameSize(buffer, address, lanes, kLoad, cells);
  const std::byte* bytes = buffer.at(address);
  history_.flags().read(bytes, warp_.clock(), lanes, access_.semantics);
  const Write& write = cells.front().write;
  if (access_.space != Space::Global || static_cast<Scope>(write.scope) == Scope::Weak ||
      block_.pace().haveAllArrived())
    return bytes;
  const auto found = block_.strongStores().find(bytes);
  if (found == block_.strongStores().end()) return bytes;

  StrongStore& store = found->second;
  if (store.arrival > block_.pace().round()) {
    if (hasSeen(warp_, lanes, write)) return bytes;
    bool isOrdered = false;
    for (const unsigned lane : SetBits{lanes}) isOrdered |= hasSeen(warp_, 1U << lane, write);
    if (!isOrdered && store.hadValue) return store.oldValue.data();
    if (!isOrdered) {
      fail(CUDA_ERROR_LAUNCH_FAILED,
           "{} may come before the first store, and read memory that was never written, at {}",
           describe(kLoad, std::countr_zero(lanes)), buffer.describe(address));
    }
    store.arrival = 0;  // the other lanes get the new value too, and must never go back
  }
  return bytes;
}

[[gnu::noinline]] void MemoryPort::writeStrongly(const Buffer& buffer, uint64_t address, unsigned lane,
                                                 bool isUpdate) const {
  const std::byte* bytes = buffer.at(address);
  history_.flags().write(bytes, warp_.clock(), lane, access_.semantics, isUpdate);
  if (access_.space != Space::Global) return;
  if (isUpdate || history_.flags().carriesRelease(bytes)) {  // these have come late already
    block_.strongStores().erase(bytes);
    return;
  }
  StrongStore& store = block_.strongStores()[bytes];
  store.arrival = block_.pace().arrivalOf(siteOf(warp_), access_.element);
  store.hadValue = buffer.writtenRun(address, access_.bytes) == access_.bytes;
  copySmall(store.oldValue.data(), bytes, access_.bytes);
}

const std::byte* MemoryPort::readToUpdate(uint64_t address, unsigned lane, bool observes) const {
  const Buffer& buffer = locate(address, lane, kLoad);
  const std::byte* bytes = bytesAt(buffer, address, lane);
  if (buffer.history) {
    for (const Cell& cell : history_.cells(buffer, address, sizeShift_)) {
      if (!checker_.followsWrite(cell, 1U << lane)) reportRaceWithWrite(buffer, address, 1U << lane, kLoad, cell);
    }
    if (observes) history_.flags().read(bytes, warp_.clock(), 1U << lane, access_.semantics);
  }
  requireWritten(buffer, address, lane);
  return bytes;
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
  if (access_.space == Space::Global || &block_ != &warp_.block()) countLoad(addresses, lanes);
  return read(address, lanes);
}

void MemoryPort::requireAligned(const Addresses& addresses, Mask lanes, const char* verb) const {
  for (const unsigned lane : SetBits{lanes}) {
    if (addresses[lane] & (access_.bytes - 1)) reportBadAddress(addresses[lane], lane, verb);
  }
}

void MemoryPort::readInParts(const Addresses& addresses, Mask lanes, LaneBytes& storage, LanePointers& results) const {
  requireAligned(addresses, lanes, kLoad);
  for (const unsigned lane : SetBits{lanes}) {
    storage[lane] = {};
    results[lane] = storage[lane].data();
  }
  MemoryAccess part = access_;
  for (unsigned offset = 0; offset < access_.bytes; offset += part.bytes) {
    // The longest aligned run of used bytes from here.
    const unsigned run = std::countr_zero(access_.unusedBytes >> offset);
    part.bytes = std::bit_floor(std::clamp(run, 1U, 1U << std::countr_zero(offset | access_.bytes)));
    if (access_.elementBytes != 0) part.bytes = access_.elementBytes;
    if (run == 0) continue;
    Addresses shifted = addresses;
    for (uint64_t& address : shifted) address += offset;
    LanePointers pointers;
    MemoryPort(warp_, part, block_).read(shifted, lanes, pointers);
    for (const unsigned lane : SetBits{lanes}) copySmall(&storage[lane][offset], pointers[lane], part.bytes);
  }
}

void MemoryPort::write(uint64_t address, unsigned lane, const std::byte* value, bool isUpdate) const {
  const Buffer& buffer = locate(address, lane, kStore);
  if (buffer.space == Space::Const || buffer.space == Space::Param) [[unlikely]] {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "{} changes read-only memory, at {}", describe(kStore, lane),
         buffer.describe(address));
  }
  std::byte* bytes = bytesAt(buffer, address, lane);
  warp_.noteStore();
  if (buffer.history) {
    const bool changesValue = !equalSmall(bytes, value, access_.bytes);
    const std::span<Cell> cells = history_.cells(buffer, address, sizeShift_);
    const bool wasStrong = static_cast<Scope>(cells.front().write.scope) != Scope::Weak;
    const bool isStrong = access_.semantics.scope != Scope::Weak;
    if (isStrong) requireSameSize(buffer, address, 1U << lane, kStore, cells);
    for (Cell& cell : cells) {
      if (cell.write.time == kReadOnly) [[unlikely]] {
        reportNonCoherent(buffer, address, lane, kStore, cell);
      }
      // Writes of the same value have the same result in any order.
      if (!checker_.followsWrite(cell, 1U << lane) && (cell.write.time == kInFlight || changesValue)) [[unlikely]] {
        reportRaceWithWrite(buffer, address, 1U << lane, kStore, cell);
      }
      if (!checker_.followsReads(cell, lane)) [[unlikely]] {
        reportRaceWithReads(buffer, address, lane, cell);
      }
      checker_.recordWrite(cell, lane);
    }
    if (isStrong) {
      writeStrongly(buffer, address, lane, isUpdate);
      if (changesValue) block_.pace().noteSignal();
    } else if (wasStrong) {
      history_.flags().erase(bytes);
    }
    if (changesValue) block_.pace().noteProgress();
  }
  const uint64_t offset = buffer.shadowOffset(address);
  if (buffer.written) buffer.written[offset / 64] |= writtenBits(offset);
  copySmall(bytes, value, access_.bytes);
}

[[gnu::flatten]] void MemoryPort::write(const Addresses& addresses, Mask lanes, const LaneBytes& values) const {
  if (access_.elementBytes == 0) {
    for (const unsigned lane : SetBits{lanes}) write(addresses[lane], lane, values[lane].data());
    return;
  }
  requireAligned(addresses, lanes, kStore);
  MemoryAccess part = access_;
  part.bytes = access_.elementBytes;
  for (unsigned offset = 0; offset < access_.bytes; offset += part.bytes, ++part.element) {
    const MemoryPort port(warp_, part, block_);
    for (const unsigned lane : SetBits{lanes}) port.write(addresses[lane] + offset, lane, &values[lane][offset]);
  }
}

void MemoryPort::setWriter(uint64_t address, Write write) const {
  for (Cell& cell : history_.cells(*block_.find(access_.space, address), address, sizeShift_)) cell.write = write;
}

void MemoryPort::setWriteTime(uint64_t address, Time time) const {
  for (Cell& cell : history_.cells(*block_.find(access_.space, address), address, sizeShift_)) cell.write.time = time;
}

void MemoryPort::count(const Addresses& addresses, Mask lanes, AccessCounts& counts) const {
  const unsigned bytes = std::popcount(lanes) * access_.bytes;
  if (access_.semantics.releases) block_.counts().releases += std::popcount(lanes);
  if (!block_.isCounted()) return;
  if (access_.space == Space::Shared) {
    block_.counts().bankConflicts += countBankConflicts(addresses, lanes, access_.bytes);
    if (&block_ != &warp_.block()) counts.remoteBytes += bytes;
  } else if (access_.space == Space::Global && access_.semantics.scope != Scope::Weak) {
    counts.strongBytes += bytes;
    counts.strongSectors += countSectors(addresses, lanes, access_.bytes);
    countPoll(addresses, lanes, &counts == &block_.counts().loads);
  } else if (access_.space == Space::Global) {
    counts.bytes += bytes;
    counts.usedBytes += countDistinct(addresses, lanes) * (access_.bytes - std::popcount(access_.unusedBytes));
    counts.sectors += countSectors(addresses, lanes, access_.bytes);
    if (&counts == &block_.counts().loads) countByAllocation(addresses, lanes);
  }
}

void MemoryPort::countPoll(const Addresses& addresses, Mask lanes, bool isLoad) const {
  PollCounter& polls = warp_.pollCounter();
  if (!isLoad) {
    if (warp_.current().control == Control::Atomic) polls.noteLoad(addresses, lanes);
    polls.forgetAddresses();
  } else if (const Mask fresh = polls.noteLoad(addresses, lanes)) {
    block_.counts().polledBytes += std::popcount(fresh) * access_.bytes;
    block_.counts().polledSectors += countSectors(addresses, fresh, access_.bytes);
  }
}

void MemoryPort::countByAllocation(const Addresses& addresses, Mask lanes) const {
  while (lanes) {
    const Buffer* found = block_.find(Space::Global, addresses[std::countr_zero(lanes)]);
    if (!found) return;  // unused bytes before page-locked memory
    const Buffer& buffer = *found;
    Mask group = 0;
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      group |= static_cast<Mask>(addresses[lane] - buffer.begin < buffer.size) << lane;
    }
    block_.counts().loadBytesByAllocation[buffer.size] += uint64_t{access_.bytes} * std::popcount(lanes & group);
    lanes &= ~group & (lanes - 1);
  }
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
  if (access_.space == Space::Shared && ownerField(address) != 0 && ownerField(address) <= block_.cluster().size()) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "{} has the address {:#x} in another block, which needs .shared::cluster", what,
         address);
  }
  const std::string place = buffer ? buffer->describe(address) : fmt::format("{:#x}, in no variable", address);
  if (!buffer || !buffer->contains(address, access_.bytes)) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "{} is out of bounds: {} bytes at {}", what, access_.bytes, place);
  }
  const uint64_t alignment = 1ULL << std::countr_zero(buffer->begin);
  fail(CUDA_ERROR_MISALIGNED_ADDRESS, "{} is misaligned: {} bytes at {}{}", what, access_.bytes, place,
       alignment < access_.bytes ? fmt::format(", which is declared with an alignment of only {}", alignment) : "");
}

std::string MemoryPort::describeLine(uint16_t site) const {
  return site == kUnknownSite ? "" : fmt::format(" at PTX line {}", block_.program().code[site].line);
}

std::pair<const char*, std::string> MemoryPort::describeRival(uint32_t block, unsigned thread) const {
  if (access_.space == Space::Shared && Mbarrier::isObject(block, block_)) {
    return {"with an st.async that was not waited for", "an st.async"};
  }
  if (block == warp_.block().id()) {
    return {thread / kWarpSize == warp_.index() ? "between lanes" : "between warps", fmt::format("thread {}", thread)};
  }
  const Dim3 position = block_.launch().positionOf(block);
  return {"between blocks",
          fmt::format("thread {} of block ({}, {}, {})", thread, position[0], position[1], position[2])};
}

void MemoryPort::reportNonCoherent(const Buffer& buffer, uint64_t address, unsigned lane, const char* verb,
                                   const Cell& cell) const {
  const char* problem = cell.write.time == kReadOnly
                            ? "changes what this launch read through the non-coherent cache"
                            : "goes through the non-coherent cache, but this launch wrote there";
  fail(CUDA_ERROR_LAUNCH_FAILED, "{} {}{}, at {}", describe(verb, lane), problem, describeLine(cell.writeSite),
       buffer.describe(address));
}

void MemoryPort::reportRaceWithWrite(const Buffer& buffer, uint64_t address, Mask lanes, const char* verb,
                                     const Cell& cell) const {
  while (!std::has_single_bit(lanes) && checker_.followsWrite(cell, lanes & -lanes)) lanes &= lanes - 1;
  const auto [relation, rival] = describeRival(cell.write.block, cell.write.thread);
  fail(CUDA_ERROR_LAUNCH_FAILED, "race {}: nothing orders {} after the store by {}{}, at {}",
       cell.write.time == kInFlight ? "with a cp.async that was not waited for" : relation,
       describe(verb, std::countr_zero(lanes)), rival, describeLine(cell.writeSite), buffer.describe(address));
}

void MemoryPort::reportRaceWithReads(const Buffer& buffer, uint64_t address, unsigned lane, const Cell& cell) const {
  const auto [reads, site] = checker_.racingReads(cell, lane).value_or(HistoryArena::EarlierReads{});
  const unsigned warp = std::countr_zero(reads.warps);
  Mask unseen = reads.lanes;
  while (warp_.clock().hasSeen(1U << lane, reads.block, warp, unseen & -unseen, reads.time)) unseen &= unseen - 1;
  const auto [relation, rival] = describeRival(reads.block, warp * kWarpSize + std::countr_zero(unseen));
  const bool hasOthers = cell.reads.earlier || !std::has_single_bit(cell.reads.warps);
  fail(CUDA_ERROR_LAUNCH_FAILED, "race {}: nothing orders {} after the load by {}{}{}, at {}", relation,
       describe(kStore, lane), rival, describeLine(site), hasOthers ? ", and others read it too" : "",
       buffer.describe(address));
}

}  // namespace gpusim
