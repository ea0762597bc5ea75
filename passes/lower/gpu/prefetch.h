// Fetches what each step reads from arrays some steps early, by asynchronous copies into a ring in shared memory. Each
// thread copies and reads only its own elements, so no barrier is needed.
//
// Loads into registers would not do: ptxas moves their first use up to the start of the step, and gives loads of
// different steps one scoreboard, so that a thread waits for the latest.
#pragma once

#include "passes/lower/gpu/warp_products.h"

namespace rnnc::lower {

class Prefetcher {
 public:
  Prefetcher(const TileMemory& memory, const schedule::ScanOutline& scan);

  /// The steps in the ring.
  int64_t lookahead() const { return lookahead_; }
  bool serves(const schedule::StageOutline& stage) const;
  bool serves(kernel::ReadOp read) const { return rings_.contains(read); }

  /// Starts to copy an element's value for `step` from `index` of its array.
  void fetch(kernel::ReadOp read, Int step, const Element& element, Int index);
  /// After each stage's fetches for a step, even where there is no such step.
  void endFetches();
  /// Before a stage that it serves.
  void awaitStage();
  mlir::Value read(kernel::ReadOp read, Int step, const Element& element);

 private:
  Int slotOf(kernel::ReadOp read, Int step, const Element& element) const;

  KernelWriter& kernel_;
  Emitter& emit_;
  const schedule::ScanOutline& scan_;
  int64_t lookahead_;
  llvm::DenseMap<mlir::Operation*, mlir::Value> rings_;
};

}  // namespace rnnc::lower
