// ONNX's ops. Each throws an Error whose message follows the description of the node, as in "it mixes sequences".
#pragma once

#include <algorithm>

#include "frontend/onnx/translation.h"

namespace rnnc::onnx {

using Op = std::function<Values(const Call&)>;
using OpTable = std::map<std::string, Op, std::less<>>;

void addCastOps(OpTable& table);
/// Arithmetic, comparisons and activations.
void addElementwiseOps(OpTable& table);
/// Those that only move elements, and those that make shapes.
void addLayoutOps(OpTable& table);
/// Those that pick by index: from tables, along time, and to sort the batch.
void addIndexOps(OpTable& table);
/// Products, reductions, softmax and norms.
void addLayerOps(OpTable& table);
void addRecurrentOps(OpTable& table);

bool isElementwise(std::string_view op);
/// Whether the op does no arithmetic on the elements of its operands.
bool onlyMoves(std::string_view op);

inline bool isAnyOf(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, op) != ops.end();
}

/// Rounds towards 0.
int64_t saturated(double number);
/// Integers, wrapped around into their format, which has at most 32 bits.
Value wrapped(Translation& translation, const Value& value);

/// Sets `squeezedBy` of a node's results.
void followSqueezes(const Call& call, Values& results);

/// An element-wise op by its name in ONNX, with broadcasting. Constants are folded.
Value apply(Translation& translation, std::string_view op, Values operands);

/// A function of one vector, as the ops and the attribute `activations` name it.
struct Activation {
  std::string_view op;
  /// Operands 1 and 2 are alpha and beta.
  Formula formula;
  /// For each of those that it takes, the default if there is one.
  std::vector<std::optional<float>> defaults = {};
};

/// Ignores case. Null if there is none.
const Activation* findActivation(std::string_view name);

/// Reshape, to sizes of which one may be -1.
Value reshaped(const Translation& translation, const Value& value, const Integers& sizes);

/// The first or the last step. The axis of time stays, with size 1.
Value endOfTime(Translation& translation, const Value& value, size_t axis, Translation::OverTime end);

/// Whether a position along an axis of time or batch is the first, or the last.
bool isFirst(const Frame& frame, const Axis& axis, const Integer& position);
bool isLast(const Frame& frame, const Axis& axis, const Integer& position);

/// Throws the error for an op that works across such an axis. `verb` is like "slices".
[[noreturn]] void refuseAcross(std::string_view verb, const Value& value, size_t axis);

/// Handles a node with an operand that is a RowIndex, or that makes one by arithmetic.
std::optional<Values> applyToRowIndex(const Call& call);

}  // namespace rnnc::onnx
