// Which states the backward model may replay from checkpoints.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc::autodiff {

/// The steps from one checkpoint to the next. A backward call holds that many replayed states, which should stay in a
/// cache, and the tape holds a state for each such run.
constexpr int64_t kPeriod = 16;

/// On a module: its programs will be cut in time at any step, so they get no checkpoints.
constexpr llvm::StringLiteral kNoCheckpointsAttribute = "rnn.no_checkpoints";

/// Whether a large state's update is element-wise work that spreads far fewer numbers over it, as an outer product
/// does.
bool isWorthReplaying(rnn::StateOp state);

}  // namespace rnnc::autodiff
