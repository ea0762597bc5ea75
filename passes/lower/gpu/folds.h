// Reductions in a GPU kernel. Their order is fixed, so all threads and all runs get the same bits.
#pragma once

#include "passes/lower/gpu/exchange.h"

namespace rnnc::lower {

/// Of all units, in a persistent kernel. Each thread folds its own elements, each warp publishes one part for each row,
/// and after the exchange every warp folds all the parts.
class Fold {
 public:
  Fold(Emitter& emit, kernel::BufferOp buffer, const WarpTiles& tiles, Exchange& exchange);

  void start();
  void add(const Element& element, mlir::Value value);
  /// `owners` warps of each block hold elements.
  void publish(int64_t owners);
  void gather();
  mlir::Value totalFor(const Element& element) { return tiles_.ofRow(values_, element); }

 private:
  Int partIndex(Int inThread, Int part) const;

  Emitter& emit_;
  kernel::BufferOp buffer_;
  const WarpTiles& tiles_;
  Exchange& exchange_;
  /// The lanes that hold different rows. They are neighbours, and so are their parts.
  int64_t rowLanes_, parts_;
  /// For each of the thread's rows: its own part, and later the total.
  mlir::Value values_;
};

/// Along one axis. A thread adds the terms that it holds, and shuffles join its warp's. Readers add what parts remain.
class AxisFold {
 public:
  /// A thread has `held` elements, one from each of its warp's tiles in turn.
  AxisFold(Emitter& emit, kernel::FoldOp fold, int64_t held);

  void add(Int held, mlir::Value value);
  /// Once all are added: calls `store` for any part that begins at this element. The whole warp must be here.
  void publish(Int held, Int column, mlir::Value ownsColumn,
               llvm::function_ref<void(Int index, mlir::Value part, mlir::Value owns)> store);

 private:
  Int sumFor(Int held) const { return held / share_.tiles * share_.sums + held % share_.sums; }
  /// Null is true.
  mlir::Value beginsPart(Int held) const;

  Emitter& emit_;
  schedule::FoldShare share_;
  int64_t inner_;
  mlir::Value sums_;
};

}  // namespace rnnc::lower
