#include "test/gpusim/memory/device_memory.h"

#include "test/gpusim/base/fault.h"
#include "test/gpusim/memory/history.h"

namespace gpusim {
namespace {

// cuMemAlloc promises no more alignment than this.
constexpr uint64_t kAlignment = 256;
constexpr uint64_t kRoomBelow = (1ULL << 30) + kAlignment;
constexpr uint64_t kMaxAllocationBytes = (1ULL << kAllocationShift) - 2 * kRoomBelow;

uint64_t padded(uint64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

}  // namespace

DeviceMemory::Storage DeviceMemory::zeroed(uint64_t count, uint64_t size) {
  Storage storage(std::calloc(count, size));  // large blocks cost nothing until they are touched
  if (!storage) throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
  return storage;
}

Buffer& DeviceMemory::allocate(uint64_t bytes) {
  const bool hasFreshSlot = device_.size() < kMaxAllocations;
  if (bytes > kMaxAllocationBytes || padded(bytes) > available() || (!hasFreshSlot && freedSlots_.empty())) {
    throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
  }
  const uint64_t slot = hasFreshSlot ? device_.size() : freedSlots_.front();
  auto allocation = std::make_unique<Allocation>();
  Buffer& buffer = allocation->buffer;
  buffer.begin = kDeviceBase + (slot << kAllocationShift) + kRoomBelow;
  buffer.size = bytes;
  allocation->data = zeroed(bytes, 1);
  allocation->written = zeroed(buffer.writtenWordCount(), sizeof(uint64_t));
  allocation->history = zeroed(buffer.pageCount(), sizeof(HistoryPage));
  buffer.data = static_cast<std::byte*>(allocation->data.get());
  buffer.written = static_cast<uint64_t*>(allocation->written.get());
  buffer.history = static_cast<HistoryPage*>(allocation->history.get());

  if (hasFreshSlot) {
    device_.emplace_back();
  } else {
    freedSlots_.pop_front();
  }
  device_[slot] = std::move(allocation);
  used_ += padded(bytes);
  return buffer;
}

void DeviceMemory::free(uint64_t address) {
  const Buffer* buffer = isDeviceAddress(address) ? find(address) : nullptr;
  if (!buffer || buffer->begin != address) {
    fail(CUDA_ERROR_INVALID_VALUE, "{:#x} is not the start of a live device allocation", address);
  }
  used_ -= padded(buffer->size);
  device_[slotOf(address)].reset();
  freedSlots_.push_back(slotOf(address));
}

void* DeviceMemory::allocateHost(uint64_t bytes) {
  Storage data(bytes > kMaxAllocationBytes ? nullptr : std::aligned_alloc(kAlignment, padded(bytes)));
  if (!data) throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
  void* pointer = data.get();
  registerHost(pointer, bytes);
  host_.at(reinterpret_cast<uint64_t>(pointer)).data = std::move(data);
  return pointer;
}

void DeviceMemory::registerHost(void* pointer, uint64_t bytes) {
  const auto address = reinterpret_cast<uint64_t>(pointer);
  const auto next = host_.lower_bound(address);
  if (findHost(address) || (next != host_.end() && next->first < address + bytes)) {
    throw Refusal{CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED};
  }
  Allocation allocation;
  allocation.buffer.begin = address;
  allocation.buffer.size = bytes;
  allocation.buffer.data = static_cast<std::byte*>(pointer);
  allocation.history = zeroed(allocation.buffer.pageCount(), sizeof(HistoryPage));
  allocation.buffer.history = static_cast<HistoryPage*>(allocation.history.get());
  host_.emplace(address, std::move(allocation));
}

void DeviceMemory::releaseHost(void* pointer) {
  if (host_.erase(reinterpret_cast<uint64_t>(pointer)) == 0) {
    fail(CUDA_ERROR_INVALID_VALUE, "{} is not the start of live page-locked memory", pointer);
  }
}

void DeviceMemory::clear() {
  for (const auto& allocation : device_) {
    if (allocation) free(allocation->buffer.begin);
  }
  host_.clear();
}

const Buffer* DeviceMemory::findHost(uint64_t address) const {
  auto next = host_.upper_bound(address);
  if (next == host_.begin()) return nullptr;
  const Buffer& buffer = (--next)->second.buffer;
  return buffer.contains(address, 1) ? &buffer : nullptr;
}

const Buffer& DeviceMemory::require(uint64_t address, uint64_t bytes, std::string_view what) const {
  const Buffer* buffer = find(address);
  if (buffer && buffer->contains(address, bytes)) return *buffer;
  const std::string place = buffer ? buffer->describe(address)
                            : slotOf(address) < device_.size()
                                ? fmt::format("{:#x}, which was freed", address)
                                : fmt::format("{:#x}, which is not device memory", address);
  fail(CUDA_ERROR_ILLEGAL_ADDRESS, "{} is out of bounds: {} bytes at {}", what, bytes, place);
}

}  // namespace gpusim
