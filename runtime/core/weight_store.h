// What Weights shares between sessions.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "runtime/core/executable.h"

namespace rnnc {

/// The params as one executable reads them: their addresses, and the packings that its calls have needed so far.
class PackedParams {
 public:
  struct Packed {
    Buffer buffer;
    /// Passes when the buffer has been filled.
    std::unique_ptr<Fence> filled;
  };

  PackedParams(const Executable& executable, std::vector<void*> tensors, Stream stream);

  /// One address for each tensor of the signature; null for all but the params.
  const std::vector<void*>& tensors() const { return tensors_; }
  /// Packs on `stream` at the first request. Any number of threads may ask at once.
  const Packed& packed(size_t packing, Stream stream);
  bool isPacked(size_t packing) const { return packings_[packing].made; }
  /// Follows new values of the params, which `stream` has been told to write. No address changes.
  void refresh(Stream stream);
  /// Holds `stream` back until the values of the last refresh are there.
  void awaitValues(Stream stream) const {
    if (written_) written_->holdBack(stream);
  }

 private:
  struct LazyPacked {
    std::atomic<bool> made = false;
    Packed packed;
  };

  void fill(size_t packing, Stream stream);

  const Executable& executable_;
  std::vector<void*> tensors_;
  std::mutex mutex_;
  std::vector<LazyPacked> packings_;
  /// Passes when the params have been written. Null until the first refresh.
  std::unique_ptr<Fence> written_;
};

/// A copy of the params in the program's memory.
class WeightStore {
 public:
  /// As bindParams returns them.
  using Views = std::span<const ConstView* const>;

  /// Takes each param that `views` lacks from `others`. Returns when `stream` has finished.
  WeightStore(Program program, Views views, const WeightStore* others, Stream stream);

  const Program& program() const { return program_; }
  /// Differs between any two stores, and changes with the values.
  uint64_t revision() const { return revision_; }
  PackedParams& forward() { return *forward_; }
  PackedParams& backward() { return *backward_; }

  /// Queues a copy of the given params and their packing. Nothing else may be using the store.
  void overwrite(Views views, Stream stream);

 private:
  std::vector<void*> addressesFor(const Signature& signature) const;

  Program program_;
  Buffer params_;
  std::vector<void*> tensors_;
  std::optional<PackedParams> forward_, backward_;
  uint64_t revision_;
};

}  // namespace rnnc
