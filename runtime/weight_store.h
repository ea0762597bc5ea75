// What Weights shares between sessions.
#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/executable.h"

namespace rnnc {

/// A copy of the params in the program's memory, and the packings of them that calls have needed so far.
class WeightStore {
 public:
  struct Packed {
    Buffer buffer;
    /// Passes when the buffer has been filled.
    std::unique_ptr<Fence> filled;
  };

  WeightStore(Program program, std::span<const Argument> params, Stream stream);

  const Program& program() const { return program_; }
  /// One address for each tensor of the signature; null for all but the params.
  const std::vector<void*>& tensors() const { return tensors_; }
  /// Packs on `stream` at the first request. Any number of threads may ask at once.
  const Packed& packed(size_t packing, Stream stream);

 private:
  struct LazyPacked {
    std::atomic<bool> made = false;
    Packed packed;
  };

  Program program_;
  Buffer params_;
  std::vector<void*> tensors_;
  std::mutex mutex_;
  std::vector<LazyPacked> packings_;
};

}  // namespace rnnc
