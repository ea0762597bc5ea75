// The code of one scan in a persistent kernel.
#pragma once

#include "passes/lower/gpu/exchange.h"

namespace rnnc::lower {

/// A block's part in a launch.
struct BlockRole {
  /// Its number among the blocks that share a copy of the weights.
  Int rank;
  /// Its first tile: some sequences of one group, numbered with the group changing fastest. A grid has too few blocks
  /// for one copy each, and goes on by `tileStep`.
  Int tile, tileStep;
  GridPlace grid;
};

void writeScan(KernelWriter& kernel, const schedule::ScanOutline& scan, const Frame& frame, const BlockRole& role);

}  // namespace rnnc::lower
