// For the tuner, which tries tiles of several widths.
#pragma once

#include "rnnc/compile.h"

namespace rnnc {

/// As compile() for the CPU without gradients, but a tile has this many vectors of units.
Program compileWithTileVectors(const Source& source, const CompileOptions& options, int64_t vectors);

}  // namespace rnnc
