// Estimates the time of a scan's step, from the constants in costs.def.
#pragma once

#include "passes/schedule/gpu/duration.h"
#include "passes/schedule/gpu/tilings.h"

namespace rnnc::schedule {

/// The largest that choices are weighed for.
constexpr int64_t kLargestBatch = 4096;

/// How many times as long as at the full rate a warp's FMA, and its mma, hold their pipes.
int64_t fmaSlowdown(kernel::TargetAttr target);
int64_t mmaSlowdown(kernel::TargetAttr target);

class StepCost {
 public:
  /// Of the scans of one launch, as they are tiled now.
  static StepCost persistent(Launch scans, kernel::TargetAttr target);
  static StepCost stepwise(const ScanOutline& scan, kernel::TargetAttr target);
  static StepCost chunks(kernel::JobOp scan, kernel::TargetAttr target);
  /// Any of them, by the schedule that the scans have.
  static StepCost of(llvm::ArrayRef<kernel::JobOp> scans, kernel::TargetAttr target);

  Duration duration(int64_t batch) const;
  double microseconds(int64_t batch) const { return duration(batch).microseconds(); }
  /// How many times over the time loop runs, since the GPU has no room for all the tiles of the batch at once.
  int64_t passes(int64_t batch) const;
  /// The part of the GPU that it needs for each block to have an SM to itself. It passes 1 where there are too few.
  double shareOfGpu(int64_t batch) const;
  bool waitsForInputs() const { return latency_.includes(kMemoryLoad); }
  /// What reaches a block from outside it in a step, tags aside.
  double bytesReceived() const { return bytesReceived_; }

 private:
  explicit StepCost(kernel::JobOp job);

  int64_t tilesFor(int64_t batch) const { return kernel::ceilDiv(batch * rowsPerSequence_, rows_); }
  int64_t blocksFor(int64_t batch) const { return tilesFor(batch) * groups_ * blocks_; }
  int64_t blocksPerSm(int64_t batch) const;
  /// What a grid's mailboxes add to a step: their clearing, and the traffic of what L2 cannot hold.
  Duration costOfMailboxes(int64_t batch) const;

  /// A step of one tile of the batch alone, and the part of an SM's time that it takes from others.
  Duration latency_, busy_;
  /// The sequences in a tile of the batch, and the blocks that each of its groups takes. A stepwise scan has no blocks.
  int64_t rows_ = 1, groups_ = 1, blocks_ = 0;
  /// The SMs that such blocks can fill, and how many fit on one.
  int64_t multiprocessors_ = 1, resident_ = 1;
  /// A grid's mailboxes for one tile of the batch, and the GPU's L2.
  int64_t mailboxBytes_ = 0, cacheBytes_ = 0;
  double bytesReceived_ = 0;
  /// Of a map that goes along its groups: the rows that each sequence gives it, and its steps for each of time.
  int64_t rowsPerSequence_ = 1;
  double repeats_ = 1;
};

}  // namespace rnnc::schedule
