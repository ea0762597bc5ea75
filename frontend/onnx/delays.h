// Pads, ranges and windows along time.
//
// A tensor has T + extra steps, and at its step t the cell has the tensor's step t - lag. With a positive lag, the
// cell's first steps hold nothing of use. With a negative one, the tensor's first steps are its head, from which a
// delay starts. Its last lag + extra steps, its tail, come after the cell's last: the graph must cut them off, or it
// looks ahead. These functions set `translation.order.lag` to that of their result, and throw Fallback where a cell
// cannot follow.
#pragma once

#include "frontend/onnx/translation.h"

namespace rnnc::onnx {

/// With `before` and `after` further steps that hold `fill`, a single number. A negative count cuts steps off.
Value paddedInTime(Translation& translation, const Value& value, size_t axis, int64_t before, int64_t after,
                   const Value& fill);
/// With `steps` before the first. It has a fixed axis in the place of time.
Value prependedInTime(Translation& translation, const Value& steps, const Value& value, size_t axis);

/// An op that makes each step of its result from `span` steps in a row, with stride 1 and no padding. `op` does all
/// the work: it gets a value with a fixed axis in the place of time, and gives one that is `span - 1` shorter there.
Value overWindows(Translation& translation, const Value& value, size_t axis, int64_t span,
                  const std::function<Value(const Value&)>& op);

/// `first` of each element, in a form that `startedState` knows.
Value firstStepOf(Translation& translation, const Value& value);
/// The last `count` steps, along a fixed axis. There are that many.
Value lastSteps(Translation& translation, const Value& value, size_t axis, int64_t count);

/// The same tensor with this lag, which is no less than its own.
Value delayedTo(Translation& translation, const Value& value, int64_t lag);
/// The same tensor with no head, and with no step of the cell past its end.
Value withoutHead(Translation& translation, const Value& value);

/// The axis with the role of time, if there is one.
std::optional<size_t> timeAxisOf(const Axes& axes);
/// Of a value with time.
int64_t tailOf(const Value& value);
/// Says that the tail is read.
void needTail(Translation& translation, const Value& value);
/// For a value with no head: 1 at the cell's steps that are steps of the tensor. None if all are.
std::optional<Value> presenceOf(Translation& translation, const Value& value);

/// Throws unless the cell's steps are those of the tensor, in their order or flipped.
void needPlainSteps(const Translation& translation, const Value& value);
/// Throws for a value of a loop's body, which has no past in time.
void needOutsideOfLoops(Translation& translation, const Value& value);

/// A state that starts from `start`, which may be computed: the state, and its old value. Unless it is carried, it
/// starts anew in each call of the graph.
std::pair<TermId, Value> startedState(Translation& translation, std::string_view name, const Value& start,
                                      bool isCarried);

}  // namespace rnnc::onnx
