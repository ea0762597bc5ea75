// Whether chunks would be quicker than steps.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc::rnn::chunks {

struct Choice {
  /// Of a chunk, and of the shortest call that gains by it.
  int64_t length, leastSteps;
};

/// Nothing if no call would gain.
std::optional<Choice> choose(ModelOp model, bool trains, bool rounds);

/// Only says what is worth estimating: nothing if no head is large enough for the tensor cores.
std::optional<Choice> suggestForGpu(ModelOp model, bool trains);

}  // namespace rnnc::rnn::chunks
