// Estimates the time of a scan's step. The figures come from NVIDIA's manuals and from published latencies; none was
// fitted to a measurement.
#pragma once

#include "passes/schedule/gpu/tilings.h"

namespace rnnc::schedule {

class StepCost {
 public:
  /// Of the scans of one launch, as they are tiled now.
  static StepCost persistent(Launch scans, kernel::TargetAttr target);
  static StepCost stepwise(const ScanOutline& scan, kernel::TargetAttr target);

  double microseconds(int64_t batch) const;
  /// The part of the GPU that it needs for each block to have an SM to itself. It passes 1 where there are too few.
  double shareOfGpu(int64_t batch) const;

 private:
  /// In cycles: a step of one tile of the batch alone, and the part of an SM's time that it takes from others.
  double latency_ = 0, busy_ = 0;
  /// The sequences in a tile of the batch, and the blocks that it takes. A stepwise scan has no blocks.
  int64_t rows_ = 1, blocks_ = 0;
  /// The SMs that such blocks can fill, and how many fit on one.
  int64_t multiprocessors_ = 1, resident_ = 1;
};

}  // namespace rnnc::schedule
