// Turns the recurrences of states with `along` into loops over their parts.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc::rnn {

/// Makes a scan, whose body is that of one part, of each in this block that lies in no other recurrence.
void formAlongScans(mlir::Block& block);

/// Remakes such a scan with one more state, which is the number of the part, and with that as its last output.
ScanOp withPartNumber(ScanOp scan);

}  // namespace rnnc::rnn
