// Products that read row-major weights in the params themselves, for calls too short to pay for packing.
#pragma once

#include "passes/lower/cpu/job_view.h"
#include "passes/lower/cpu/products.h"

namespace rnnc::lower {

/// Marks the packs of a scheduled CPU program whose products can do without them. They get no memory and no code.
void leaveUnpacked(mlir::ModuleOp module);

/// Leaves the sums of one tile's first `units` units, for `rows` rows, where a CpuProduct would.
void emitRowProduct(JobView& view, kernel::ProductOp product, const CpuProduct::Memory& memory, Int segment, Int tile,
                    Int units, Int rows);

}  // namespace rnnc::lower
