#pragma once

#include "test/gpusim/exec/program.h"

namespace gpusim {

/// Sets each instruction's rank, so that a join comes after the paths that lead to it and a loop's exits after its
/// body. Running the lowest rank first then reconverges lanes however the compiler laid out the blocks.
void rankInstructions(Program& program);

}  // namespace gpusim
