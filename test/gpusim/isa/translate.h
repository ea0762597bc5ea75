#pragma once

#include "test/gpusim/exec/program.h"
#include "test/gpusim/isa/names.h"

namespace gpusim {

/// Decodes a kernel and all that it calls. Faults on anything unknown, whether or not it would be executed.
Program translateKernel(const PtxFile& file, const Function& kernel, const GlobalAddresses& globals);

}  // namespace gpusim
