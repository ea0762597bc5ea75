// The ways to spread a scan over a GPU, and whether each fits.
#pragma once

#include "passes/schedule/gpu/outline.h"

namespace rnnc::schedule {

/// The scans of one launch.
using Launch = llvm::ArrayRef<const ScanOutline*>;

struct Tiling {
  kernel::Schedule schedule = kernel::Schedule::Stepwise;
  /// Of a warp's tile.
  int64_t units = kernel::kWarpSize, rows = 1;
  /// For each tile of the batch.
  int64_t blocks = 1;
  int64_t mostWarps = 1;
  /// Whether spare warps take slices of K.
  bool splitsDepth = false;
  /// Whether the blocks take two tiles of the batch in turn, and whether they scatter the products that they can.
  bool interleaved = false, scatters = false;
};

/// 80 for sm_80.
int64_t oldestArchFor(kernel::Schedule schedule);

/// How many clusters of so many blocks the GPU holds at once, with one block on each SM.
int64_t clustersOf(int64_t blocks, kernel::TargetAttr target);

/// Why scans cannot have a persistent schedule on this GPU, however they are tiled.
std::optional<std::string> obstacleTo(kernel::Schedule schedule, Launch scans, kernel::TargetAttr target);

/// The tilings worth trying, the simplest first.
llvm::SmallVector<Tiling> tilingsFor(kernel::Schedule schedule, Launch scans, kernel::TargetAttr target);

/// Whether the scans have a product that they could scatter under that schedule.
bool mayScatter(kernel::Schedule schedule, Launch scans);

/// What a block lacks.
struct Shortage {
  int64_t sharedBytes = 0, registers = 0;

  bool any() const { return sharedBytes > 0 || registers > 0; }
};

/// Sets the attributes of the scans, their tasks and their products. Weights go to the registers that are left after
/// `reserve` more than the estimate, and then to shared memory.
Shortage applyTiling(const Tiling& tiling, Launch scans, kernel::TargetAttr target, int64_t reserve);

/// What each thread of a block of so many warps can have.
int64_t registerLimit(int64_t warps);

}  // namespace rnnc::schedule
