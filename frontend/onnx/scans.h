// A loop of the graph as a recurrence of the cell.
#pragma once

#include "frontend/onnx/translation.h"

namespace rnnc::onnx {

struct Scanned {
  /// The states after a round, or after the last.
  Values states;
  /// What a round gives, or that of all rounds along a new first axis.
  Values outputs;
};

/// One round. It gets the states, one part of each sequence, and the round's number. It may read any value from
/// outside, and may be called more than once.
using Round = std::function<Scanned(const Values& states, const Values& parts, const Value& number)>;

/// Runs a round for each part of `axis`, which is the first axis of each of `sequences`. Over a fixed axis, of size 1
/// or more, that is an `along` layer. Over time, the states are those of the cell, or of a `reverse` layer if the
/// sequences are flipped.
Scanned scan(Translation& translation, const Axis& axis, const Values& starts, const Values& sequences,
             const Round& round);

}  // namespace rnnc::onnx
