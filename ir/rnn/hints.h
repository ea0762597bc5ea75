// Discardable attributes with which the front end tells autodiff more of an op. None changes the op's value.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace rnnc::rnn {

/// On an rnn.gather: its table and its indices fall into so many equal runs, and each index names a part of its own
/// run.
constexpr llvm::StringLiteral kBatchesHint = "rnn.batches";

/// On a maximum: of several tied elements, only the first gets the gradient.
constexpr llvm::StringLiteral kFirstWinsHint = "rnn.first_wins";

}  // namespace rnnc::rnn
