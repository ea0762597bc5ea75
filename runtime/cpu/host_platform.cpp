#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "runtime/core/platform.h"
#include "support/text.h"

namespace rnnc {
namespace {

class PassedFence final : public Fence {
 public:
  void record(Stream) override {}
  void holdBack(Stream) const override {}
};

class HostPlatform final : public Platform {
 public:
  Memory memory() const override { return Memory::Host; }

  Buffer allocate(size_t bytes) const override {
    // Huge pages spare the TLB, and spread weights evenly over the sets of a cache that they nearly fill.
    constexpr size_t kHugePage = 2 << 20;
    const size_t alignment = bytes >= kHugePage / 4 ? kHugePage : kBufferAlignment;
    const size_t padded = (std::max<size_t>(bytes, 1) + alignment - 1) / alignment * alignment;
    void* address = std::aligned_alloc(alignment, padded);
    if (!address) fail("out of memory: {} bytes could not be allocated", bytes);
    if (alignment == kHugePage) madvise(address, padded, MADV_HUGEPAGE);
    return {address, [](void* owned) { std::free(owned); }};
  }

  Buffer allocatePinned(size_t bytes) const override { return allocate(bytes); }

  const char* refusal(const void*, Memory memory) const override {
    return memory == Memory::Host ? nullptr : "is in device memory, but the program runs on the CPU";
  }

  void copy(void* to, Memory, const void* from, Memory, size_t bytes, Stream) const override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  void copyRows(const RowCopy& rows, Stream) const override {
    const auto copyAll = [rows](auto bytes) {
      for (size_t row = 0; row < rows.count; ++row) {
        std::memcpy(static_cast<std::byte*>(rows.to) + row * rows.toPitch,
                    static_cast<const std::byte*>(rows.from) + row * rows.fromPitch, bytes);
      }
    };
    // A signal has one float in a row, and a call for each would cost more than the copy.
    if (rows.bytes == sizeof(float)) return copyAll(std::integral_constant<size_t, sizeof(float)>());
    copyAll(rows.bytes);
  }

  void fill(void* to, DType dtype, double value, size_t count, Stream) const override {
    if (dtype == DType::F32) {
      std::fill_n(static_cast<float*>(to), count, static_cast<float>(value));
    } else {
      std::fill_n(static_cast<int64_t*>(to), count, static_cast<int64_t>(value));
    }
  }

  void synchronize(Stream) const override {}
  bool isCapturing(Stream) const override { return false; }
  std::unique_ptr<Fence> makeFence() const override { return std::make_unique<PassedFence>(); }
};

}  // namespace

const Platform& hostPlatform() {
  static const Platform* const platform = new HostPlatform;  // Outlives sessions in static storage.
  return *platform;
}

}  // namespace rnnc
