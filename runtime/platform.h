// Memory and the order of work, on the host or on a GPU.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "rnnc/session.h"

namespace rnnc {

/// Owns memory that is aligned to kBufferAlignment. Work that is queued on it finishes before it is freed.
using Buffer = std::unique_ptr<void, std::function<void(void*)>>;

inline constexpr size_t kBufferAlignment = 256;

constexpr size_t alignBuffer(size_t bytes) {
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

/// A point in a stream's work.
class Fence {
 public:
  virtual ~Fence() = default;
  virtual void record(Stream stream) = 0;
  /// Holds back later work on `stream`, but not the host, until the point has passed.
  virtual void holdBack(Stream stream) const = 0;
  virtual bool hasPassed() const = 0;
};

/// On the host, every call has finished when it returns.
class Platform {
 public:
  virtual ~Platform() = default;

  /// What `allocate` gives and the code runs on.
  virtual Memory memory() const = 0;
  virtual Buffer allocate(size_t bytes) const = 0;
  /// Host memory that a stream can write without holding up the host.
  virtual Buffer allocatePinned(size_t bytes) const = 0;
  /// Why a view that claims this address and memory cannot be used; null if it can.
  virtual const char* refusal(const void* address, Memory memory) const = 0;

  /// At least one side is in memory().
  virtual void copy(void* to, Memory toMemory, const void* from, Memory fromMemory, size_t bytes,
                    Stream stream) const = 0;
  virtual void fill(void* to, float value, size_t count, Stream stream) const = 0;
  virtual void synchronize(Stream stream) const = 0;
  /// Whether the stream records its work into a graph instead of running it.
  virtual bool isCapturing(Stream stream) const = 0;
  virtual std::unique_ptr<Fence> makeFence() const = 0;
};

const Platform& hostPlatform();

}  // namespace rnnc
