// What a Tape holds.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/core/binding.h"
#include "runtime/core/growing_buffer.h"
#include "runtime/core/weight_store.h"

namespace rnnc {

/// The saved outputs of one forward call, and a copy of its lengths.
class SavedValues {
 public:
  /// Forgets the last call, and makes room for the bound one.
  void prepare(const Program& program, const Binding& call, bool captured);
  /// Says that the call has been made with these weights.
  void complete(const WeightStore& weights) { revision_ = weights.revision(); }
  bool isComplete() const { return revision_.has_value(); }

  /// Throws unless the bound call, with these weights, could be the one that it holds.
  void requireMatch(const WeightStore& weights, const Binding& call) const;

  std::span<const Result> values() const { return values_; }
  const std::optional<View>& lengths() const { return lengths_; }
  size_t bytes() const;

 private:
  /// Owns the names in `values_`.
  std::optional<Program> program_;
  std::optional<uint64_t> revision_;
  int64_t steps_ = 0, batch_ = 0;
  GrowingBuffer memory_;
  std::vector<Result> values_;
  std::optional<View> lengths_;
};

}  // namespace rnnc
