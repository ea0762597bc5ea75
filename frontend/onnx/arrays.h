// Steps that several ops take.
#pragma once

#include "frontend/onnx/ops.h"

namespace rnnc::onnx {

/// A scalar of this type.
Value numberOf(double number, Type type);
Value integersOf(const std::vector<int64_t>& numbers, const Dims& shape);
/// 0, 1, ... along `axis`, which is one of `rank`.
Value placesAlong(int64_t count, size_t axis, size_t rank);
/// The one integer that an input holds.
int64_t integerInput(const Call& call, size_t input);
/// Throws unless the number is from `least` to kMaxGrownElements, so that products of two do not overflow.
int64_t bounded(int64_t number, int64_t least, std::string_view name);

/// The size of an axis. Throws a Fallback if it is time or batch.
int64_t fixedSize(std::string_view verb, const Value& value, size_t axis);
AxisSet axesBetween(size_t begin, size_t end);
/// The fixed axes from `begin` to `end` as one.
Value flattened(const Value& value, size_t begin, size_t end);
/// One part of a fixed axis, without that axis.
Value partAt(const Value& value, size_t axis, int64_t index);
Value flipped(const Value& value, size_t axis);
/// Between so many copies of `fill`, along a fixed axis. A negative count cuts elements off.
Value padded(Translation& translation, Value value, size_t axis, int64_t before, int64_t after, const Value& fill);

/// Indices into `size` places, counted from the front. One that is out of range is an error.
Value fromFront(const Call& call, const Value& indices, int64_t size);
/// The row-major place that an index for each of `sizes` names.
Value flatIndex(const Call& call, const Values& indices, const Dims& sizes);

/// `data`, with each update put at its place along a fixed axis, as ScatterElements does. The places count from the
/// front, and broadcast to the updates. `reduction` is that of ONNX.
Value scattered(const Call& call, const Value& data, size_t axis, const Value& places, const Value& updates,
                std::string_view reduction);

}  // namespace rnnc::onnx
