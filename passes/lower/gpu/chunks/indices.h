// Takes constants out of a kernel's divisions, so that a thread's accesses share one address and differ by offsets.
#pragma once

#include "ir/mlir.h"

namespace rnnc::lower {

/// Leaves the old arithmetic unused. As for `Int`, what is divided must not be negative.
void simplifyIndices(mlir::func::FuncOp kernel);

}  // namespace rnnc::lower
