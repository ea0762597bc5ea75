#pragma once

#include <utility>
#include <vector>

#include "runtime/core/platform.h"
#include "support/text.h"

namespace rnnc {

/// Nothing may be allocated or packed while a stream is being captured.
[[noreturn]] inline void refuseColdCapture() {
  fail("a call that is captured must follow one of the same shape and weights that is not");
}

/// Memory that only grows, and loses its contents when it does.
class GrowingBuffer {
 public:
  /// What it gives to a `captured` call lasts as long as it does, since the graph may be replayed at any time.
  void* reserve(const Platform& platform, size_t bytes, bool captured) {
    if (!buffer_ || bytes > capacity_ || &platform != platform_) {
      if (captured) refuseColdCapture();
      if (std::exchange(isInGraph_, false)) outgrown_.push_back(std::move(buffer_));
      buffer_.reset();
      buffer_ = platform.allocate(bytes);
      capacity_ = bytes;
      platform_ = &platform;
    }
    isInGraph_ |= captured;
    return buffer_.get();
  }

 private:
  Buffer buffer_;
  size_t capacity_ = 0;
  const Platform* platform_ = nullptr;
  bool isInGraph_ = false;
  std::vector<Buffer> outgrown_;
};

}  // namespace rnnc
