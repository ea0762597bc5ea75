// What the cell makes of all the steps of a tensor.
#pragma once

#include "frontend/onnx/translation.h"

namespace rnnc::onnx {

enum class OverTime { First, Last, Sum, Max };

/// Over all steps, padding included. The axis of time stays, with size 1.
Value overTime(Translation& translation, OverTime kind, const Value& value);
/// Each frame plus those before it.
Value runningSum(Translation& translation, const Value& value);
/// `last` of each element.
Value lastStepOf(Translation& translation, const Value& value);
/// Takes note of a value with time whose steps read what only the whole call gives. It leaves no stream to continue.
void noteIfSpansCall(Translation& translation, const Value& value);

/// 0, 1, ... along an axis of time with this length.
Value frameNumbers(Translation& translation, const Integer& length = kSteps);
/// A length that grows, or its negative, as the cell counts it.
Value frameCount(Translation& translation, const Integer& length = kSteps);
/// The term for a constant that is one number made from T alone. Unlike frameCount, it does not yet count as read.
std::optional<TermId> countedFor(Translation& translation, const Value& value);

}  // namespace rnnc::onnx
