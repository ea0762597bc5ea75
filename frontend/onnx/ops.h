// ONNX's ops. Each throws an Error whose message follows the description of the node, as in "it mixes sequences".
#pragma once

#include <algorithm>

#include "frontend/onnx/delays.h"
#include "frontend/onnx/totals.h"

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
/// Reductions, softmax and norms.
void addLayerOps(OpTable& table);
void addProductOps(OpTable& table);
void addRecurrentOps(OpTable& table);
/// Those that run subgraphs or take sequences. They get their operands as they are, and their results are left so.
void addControlOps(OpTable& table);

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

/// A function of each element, as the ops and the attribute `activations` name it.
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

/// Concat: of constants and computed values alike, and along time too.
Value concatenated(Translation& translation, const Values& parts, size_t axis);
/// Gather, by indices that are known or computed. They may count from the end.
Value gathered(const Call& call, const Value& data, size_t axis, const Value& indices);
/// MatMul, by NumPy's rules. A constant matrix is declared so that the compiler packs it.
Value multiplied(const Call& call, const Value& a, const Value& b);

enum class Reduction { Sum, Mean, Max, Min, Product };
using AxisSet = std::set<size_t>;

/// Over fixed axes and time. They stay, with size 1.
Value reduced(Translation& translation, Value value, AxisSet axes, Reduction kind);

/// `function(v, arguments, axis = ...)` along fixed axes, which count as one. The result is as long there, or has
/// `newSize`. `arguments` is like ", 1, 2".
Value alongAxes(Translation& translation, const Value& value, const AxisSet& axes, std::string_view function,
                std::string_view arguments = "", std::optional<int64_t> newSize = {});

/// The forms of GatherElements and ScatterElements with which exporters work across time and batch.
std::optional<Value> gatherStepOfEachSequence(const Call& call);
std::optional<Value> scatterOneSequence(const Call& call);

/// Whether a position along an axis of time or batch is the first, or the last.
bool isFirst(const Frame& frame, const Axis& axis, const Integer& position);
bool isLast(const Frame& frame, const Axis& axis, const Integer& position);

/// Throws the Fallback for an op that works across such an axis. `verb` is like "slices".
[[noreturn]] void refuseAcross(std::string_view verb, const Value& value, size_t axis);

/// Handles a node with an operand that is a RowIndex, or that makes one by arithmetic.
std::optional<Values> applyToRowIndex(const Call& call);

}  // namespace rnnc::onnx
