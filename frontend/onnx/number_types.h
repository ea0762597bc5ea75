// A cell computes in f32. Where a graph computes in integers or in f64, the cell checks that f32 can follow it.
#pragma once

#include "frontend/onnx/ops.h"

namespace rnnc::onnx {

class NumberTypes {
 public:
  explicit NumberTypes(Translation& translation) : translation_(translation) {}

  /// Runs the op, and gives its results their formats.
  Values evaluate(Call call, const Op& op);
  /// The value, checked for digits that it has lost. Only sums and products can go on without that check.
  Value settled(const Value& value);

 private:
  Value asInteger(const Call& call, const Op& op, Value result);
  Value inRange(const Call& call, const Value& result, const Value& size);
  Value asF64(const Call& call, const Op& op, Value result);
  std::optional<Value> bulkOfResult(const Call& call, const Op& op, const Value& result);
  Value bulkOfSum(const Call& call, const Op& op);
  Value bulkOf(const Value& value);
  Value hasLostDigits(const Value& value, const Value& bulk);

  Translation& translation_;
  /// An element's bulk is the size of the numbers that went into it, and so 2^24 times its rounding error. Terms that
  /// are not here have their own size.
  std::map<TermId, TermId> bulks_;
  /// The nodes that gave the terms in `bulks_`.
  std::map<TermId, const Node*> makers_;
  /// The terms that hold only 0 and 1.
  std::set<TermId> booleans_;
  std::set<std::shared_ptr<const Elements>> emptySums_;
};

}  // namespace rnnc::onnx
