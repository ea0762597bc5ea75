// What the cell makes of all the steps of a tensor.
#pragma once

#include "frontend/onnx/translation.h"

namespace rnnc::onnx {

enum class OverTime { First, Last, Sum, Max };

/// Over all steps, padding included. The axis of time stays, with size 1.
Value overTime(Translation& translation, OverTime kind, const Value& value);
/// Each step plus those before it.
Value runningSum(Translation& translation, const Value& value);

/// 0, 1, ... along an axis of time.
Value stepNumber(Translation& translation);
/// T, or the number of steps of this axis.
Value stepCount(Translation& translation);
Value stepCount(Translation& translation, const Axis& time);
/// The term for a constant that is one number made from T alone. Unlike stepCount, it does not yet count as read.
std::optional<TermId> countedFor(Translation& translation, const Value& value);

}  // namespace rnnc::onnx
