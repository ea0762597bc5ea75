// Which jobs of a GPU program run at the same time, on which streams, and what each must wait for.
//
// Independent scans make the calls that they would make on one stream. In a wavefront, a phase's chunk is cut into
// pieces, and a scan takes one piece while the scan that reads it takes the piece before.
#pragma once

#include "passes/lower/phases.h"

namespace rnnc::lower {

constexpr int64_t kMostStreams = 8, kMostTasks = 256;

/// A job, or two scans that share a launch. Its place among the tasks is the number of its event.
struct StreamTask {
  llvm::SmallVector<kernel::JobOp, 2> jobs;
  size_t phase;
  int64_t stream = 0;
  /// Tasks on other streams. It waits for the latest run of the first kind each time, and for that of the second
  /// before each chunk, since they may still read the last chunk's arrays.
  llvm::SmallVector<size_t> after = {}, readers = {};
  bool isAwaited = false;
};

/// How a wavefront cuts a chunk.
struct Pieces {
  int64_t shortest, most;

  Int lengthFor(Int steps) const { return max((steps + (most - 1)) / most, shortest); }
};

struct Overlap {
  /// In the order of their launches.
  llvm::SmallVector<StreamTask, 0> tasks;
  int64_t streams = 1;
  /// By the phase's number.
  std::map<size_t, Pieces> pieces = {};
  /// With fewer steps it gains too little, and with more sequences the scans would compete for SMs.
  int64_t leastSteps = 0, mostBatch = 0;

  /// 1 or 0.
  Int suits(Int steps, Int batch) const;
};

/// Keeps to one stream unless the cost model expects a clear gain.
Overlap planOverlap(const Phases& phases, kernel::TargetAttr target, bool wavefront);

}  // namespace rnnc::lower
