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
  Prefetcher(KernelWriter& kernel, const schedule::ScanOutline& scan);

  /// The steps in the ring.
  int64_t lookahead() const { return lookahead_; }
  bool serves(const schedule::StageOutline& stage) const;
  /// Whether a stage's fetches belong inside the wait of its exchange, which would otherwise wait for them too.
  bool fetchesInWait(const schedule::StageOutline& stage) const {
    return exchangesWait_ && lookahead_ > 1 && serves(stage) && kernel::ExchangeOp::after(stage.op);
  }
  bool serves(kernel::ReadOp read) const { return rings_.contains(read); }

  /// Starts to copy an element's value for `step` from `index` of its array.
  void fetch(kernel::ReadOp read, Int step, const Element& element, Int index);
  /// After each stage's fetches for a step, even where there is no such step.
  void endFetches();
  /// Before the time loop. `exchanged` says whether an exchange came after the first fetches.
  void awaitFirst(bool exchanged);
  /// Before a stage that it serves.
  void awaitStage();
  mlir::Value read(kernel::ReadOp read, Int step, const Element& element);

 private:
  Int slotOf(kernel::ReadOp read, Int step, const Element& element) const;

  KernelWriter& kernel_;
  Emitter& emit_;
  const schedule::ScanOutline& scan_;
  int64_t lookahead_;
  /// Each exchange of a grid waits for all of a thread's earlier copies.
  bool exchangesWait_;
  llvm::DenseMap<mlir::Operation*, mlir::Value> rings_;
};

}  // namespace rnnc::lower
