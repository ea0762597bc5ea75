// Memory and the order of work, on the host or on a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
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
};

/// Integers in the platform's memory that should lie in [0, limit). With `lengths` they are [T, batch], and those past
/// the end of their sequence may be anything.
struct IntegerScan {
  const int64_t* values;
  int64_t count, limit;
  const int64_t* lengths;
  int64_t batch;
  /// Only handed back.
  int64_t tensor;
};

/// The first integer that a scan found out of range. Later scans leave it alone until the host has reset `state`.
struct IntegerFault {
  enum State : int64_t { None, Claimed, Reported };

  State state = None;
  int64_t index = 0, value = 0;
  IntegerScan scan = {};
};

/// `count` rows of `bytes` each, which start a pitch apart.
struct RowCopy {
  void* to;
  size_t toPitch;
  const void* from;
  size_t fromPitch, bytes, count;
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
  /// Both sides are in memory().
  virtual void copyRows(const RowCopy& rows, Stream stream) const {
    for (size_t row = 0; row < rows.count; ++row) {
      copy(static_cast<std::byte*>(rows.to) + row * rows.toPitch, memory(),
           static_cast<const std::byte*>(rows.from) + row * rows.fromPitch, memory(), rows.bytes, stream);
    }
  }
  /// An integer `value` lies in [0, 2^32).
  virtual void fill(void* to, DType dtype, double value, size_t count, Stream stream) const = 0;
  /// `fault` comes from allocatePinned. The host's own integers need no scan, since it checks them before a call.
  virtual void scanIntegers(const IntegerScan& /*scan*/, IntegerFault* /*fault*/, Stream /*stream*/) const {}
  virtual void synchronize(Stream stream) const = 0;
  /// Whether the stream records its work into a graph instead of running it.
  virtual bool isCapturing(Stream stream) const = 0;
  virtual std::unique_ptr<Fence> makeFence() const = 0;
};

const Platform& hostPlatform();

}  // namespace rnnc
