// Keeps the sums in gradients short. An f32 sum of n terms can be off by n * 2e-8 of itself.
//
// The generated code counts the additions to each group of a gradient's elements. At every kAdditionsPerMove-th it
// moves the group into the tile's totals, and leaves in the gradient only what rounding dropped on the way. Most calls
// never get that far, and touch no total.
#pragma once

#include "support/abi/task_graph.h"

namespace rnnc::tasks {

/// The totals of all tiles. Each tile's are laid out as its copies of the gradients are.
class Totals {
 public:
  static int64_t bytes(const Graph& graph, int64_t tiles) { return tiles * graph.gradientBytes; }

  /// Zeroes the counts.
  Totals(const Graph& graph, int64_t tiles, void* memory);

  /// Adds all that was moved to the caller's gradients, in the tiles' order.
  void addTo(void* const* tensors) const;

 private:
  template <class Visit>
  void forEachGradient(Visit visit) const;

  const Graph& graph_;
  int64_t tiles_;
  std::byte* memory_;
};

}  // namespace rnnc::tasks
