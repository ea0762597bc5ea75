// Which states the backward model may replay from checkpoints.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc::autodiff {

/// The steps from one checkpoint to the next. A backward call holds that many replayed states, which should stay in a
/// cache, and the tape holds a state for each such run.
constexpr int64_t kPeriod = 16;

/// Whether a large state's update is element-wise work that spreads far fewer numbers over it, as an outer product
/// does.
bool isWorthReplaying(rnn::StateOp state);

}  // namespace rnnc::autodiff
