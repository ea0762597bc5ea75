// Keeps a matrix state, and all that is as wide, from being stored for every step.
#pragma once

#include "passes/rnn/scans.h"

namespace rnnc::rnn {

/// The scan that holds all the users of `op`, if one does.
std::optional<size_t> scanOfUsers(mlir::Operation* op, const ScanPlan& plan);

/// Adds to each scan the folds of its wide values, the sums of them over time, and the work that leads there. Each scan
/// gets its own copy of the broadcasts and outer products that it reads.
void keepWideValuesInScans(ModelOp model, ScanPlan& plan);

}  // namespace rnnc::rnn
