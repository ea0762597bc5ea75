// Pads, ranges and windows along time.
//
// A tensor's axis of time has a length that follows from T. Each step of the cell holds `rate` of its frames, and the
// cell's frame n is the tensor's frame n - lag. With a positive lag, the cell's first frames hold nothing of use. With
// a negative one, the tensor's first frames are its head, from which a delay starts. After a whole number of steps, its
// last `lag + length.offset` frames, its tail, are still to come: the graph must cut them off, or it looks ahead.
//
// A stride divides the rate. So that no rate is a fraction, a step takes a period of several frames of the inputs. A
// call may then end within a step, whose other frames are zeros that no frame of a causal tensor reads.
//
// These functions set `translation.order` to that of their result, and throw Fallback where a cell cannot follow.
#pragma once

#include "frontend/onnx/translation.h"

namespace rnnc::onnx {

/// With `before` and `after` further frames that hold `fill`, a single number. A negative count cuts frames off.
Value paddedInTime(Translation& translation, const Value& value, size_t axis, int64_t before, int64_t after,
                   const Value& fill);
/// Cut or padded at its end, to a length with the same rate.
Value withLength(Translation& translation, const Value& value, size_t axis, const Integer& length,
                 const Value& fill = Value::scalar(0));
/// With `frames` before the first. It has a fixed axis in the place of time.
Value prependedInTime(Translation& translation, const Value& frames, const Value& value, size_t axis);

/// Each window of `span` frames gives `copies` frames. There is no padding.
struct Sliding {
  int64_t span = 1, stride = 1, copies = 1;
};

/// `op` does all the work. It gets a value with a fixed axis in the place of time, which some windows fill exactly.
Value overWindows(Translation& translation, const Value& value, size_t axis, const Sliding& sliding,
                  const std::function<Value(const Value&)>& op);

/// The frames of one step, along a fixed axis.
Value framesOf(const Value& value, size_t axis);
/// `first` of each element, in a form that `startedState` knows.
Value firstStepOf(Translation& translation, const Value& value);
/// The last `count` frames, along a fixed axis. There are that many.
Value lastFrames(Translation& translation, const Value& value, size_t axis, int64_t count);

/// The same tensor with this lag, which is no less than its own.
Value delayedTo(Translation& translation, const Value& value, int64_t lag);
/// The same tensor with no head, and with no frame of a whole step past its end.
Value withoutHead(Translation& translation, const Value& value);

/// Of a value with time.
const Integer& lengthOf(const Value& value);
int64_t tailOf(const Value& value);
/// Says that the tail is read.
void needTail(Translation& translation, const Value& value);

/// Whether frames past a tensor's end do harm. They do in a total, but the boundary cuts them off an output.
enum class End { Counts, IsCutOff };
/// For a value with no head: 1 at the cell's frames that are frames of the tensor. None if all are.
std::optional<Value> presenceOf(Translation& translation, const Value& value, End end);

/// Throws unless the cell's steps are the frames of the tensor, in their order or flipped.
void needPlainSteps(const Translation& translation, const Value& value);
/// Throws for a value of a loop's body, which has no past in time.
void needOutsideOfLoops(Translation& translation, const Value& value);

/// A state that starts from `start`, which may be computed: the state, and its old value. Unless it is carried, it
/// starts anew in each call of the graph.
std::pair<TermId, Value> startedState(Translation& translation, std::string_view name, const Value& start,
                                      bool isCarried);

}  // namespace rnnc::onnx
