// createNamePass() and NamePassOptions, for each pass of Passes.td.
#pragma once

#include "ir/mlir.h"

namespace rnnc {
#define GEN_PASS_DECL
#include "passes/Passes.h.inc"
}  // namespace rnnc
