// Turns the recurrences of states with `along` into loops over their parts.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc::rnn {

/// Scans do not nest, so this writes out, part by part, those that lie in another recurrence.
mlir::LogicalResult writeOutNestedAlongs(ModelOp model);

/// Makes each of the others a scan whose body is that of one part.
mlir::LogicalResult formAlongScans(ModelOp model);

}  // namespace rnnc::rnn
