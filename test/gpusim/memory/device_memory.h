#pragma once

#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "test/gpusim/memory/address_map.h"
#include "test/gpusim/memory/buffer.h"

namespace gpusim {

/// Device allocations, module variables, and the page-locked host memory that the device can reach.
class DeviceMemory {
 public:
  explicit DeviceMemory(uint64_t capacity) : capacity_(capacity) {}

  uint64_t capacity() const { return capacity_; }
  uint64_t available() const { return capacity_ - used_; }

  /// Refuses when the memory is exhausted.
  Buffer& allocate(uint64_t bytes);
  void free(uint64_t address);
  void* allocateHost(uint64_t bytes);
  void registerHost(void* pointer, uint64_t bytes);
  /// Undoes allocateHost or registerHost.
  void releaseHost(void* pointer);
  void clear();

  static bool isDeviceAddress(uint64_t address) { return address >> kAllocationShift >= kMaxAllocations; }

  /// The buffer that `address` lies in or, on the device, near. May be null.
  const Buffer* find(uint64_t address) const {
    const uint64_t slot = slotOf(address);
    if (slot >= device_.size()) return findHost(address);
    return device_[slot] ? &device_[slot]->buffer : nullptr;
  }

  /// The buffer that holds the whole range. Otherwise it faults, naming `what` touches the range.
  const Buffer& require(uint64_t address, uint64_t bytes, std::string_view what) const;

 private:
  struct Free {
    void operator()(void* pointer) const { std::free(pointer); }
  };
  using Storage = std::unique_ptr<void, Free>;

  struct Allocation {
    Buffer buffer;
    Storage data;
    Storage written;
    Storage history;
  };

  static uint64_t slotOf(uint64_t address) { return (address - kDeviceBase) >> kAllocationShift; }
  static Storage zeroed(uint64_t count, uint64_t size);
  const Buffer* findHost(uint64_t address) const;

  uint64_t capacity_;
  uint64_t used_ = 0;
  std::vector<std::unique_ptr<Allocation>> device_;
  std::deque<uint64_t> freedSlots_;  // reused as late as possible, so that a stale pointer stays invalid
  std::map<uint64_t, Allocation> host_;
};

}  // namespace gpusim
