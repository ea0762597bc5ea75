// Puts the work on a matrix's chunks into its scan. One head's part of a chunk fits in a core's cache or on an SM,
// where the chunk of all the heads would not.
#pragma once

#include "passes/rnn/scans.h"

namespace rnnc::rnn::chunks {

void sinkChunkWork(ModelOp model, ScanPlan& plan);

}  // namespace rnnc::rnn::chunks
