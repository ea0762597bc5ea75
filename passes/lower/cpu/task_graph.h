// Derives what each task must wait for from the arrays that the jobs share.
#pragma once

#include "passes/lower/phases.h"
#include "support/abi/task_graph.h"

namespace rnnc::lower {

/// Every job of the phases, in their order. `offsets` has each gradient's place among a tile's copies, and
/// `weightBytes` each job's packed weights.
std::vector<tasks::Job> describeJobs(const Phases& phases, const llvm::DenseMap<mlir::Operation*, int64_t>& offsets,
                                     const llvm::DenseMap<mlir::Operation*, int64_t>& weightBytes);

}  // namespace rnnc::lower
