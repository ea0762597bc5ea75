// ONNX's ops. Each throws an Error whose message follows the description of the node, as in "it mixes sequences".
#pragma once

#include <algorithm>

#include "frontend/onnx/delays.h"
#include "frontend/onnx/totals.h"

namespace rnnc::onnx {

using Op = std::function<Values(const Call&)>;
using OpTable = std::map<std::string, Op, std::less<>>;

// Each is in the file of that name.
void addBlockOps(OpTable& table);
void addCastOps(OpTable& table);
void addConvolutionOps(OpTable& table);
void addCumulativeOps(OpTable& table);
void addEinsumOp(OpTable& table);
/// Arithmetic, comparisons and activations.
void addElementwiseOps(OpTable& table);
/// GatherElements and GatherND.
void addGatherOps(OpTable& table);
/// Reductions, softmax, and the norms that the language has.
void addLayerOps(OpTable& table);
/// Those that only move elements, and those that make shapes.
void addLayoutOps(OpTable& table);
void addLookupOp(OpTable& table);
void addMaskOps(OpTable& table);
void addNormOps(OpTable& table);
void addPadOp(OpTable& table);
void addPoolOps(OpTable& table);
void addProductOps(OpTable& table);
void addRangeOp(OpTable& table);
void addRecurrentOps(OpTable& table);
void addResizeOps(OpTable& table);
void addScatterOps(OpTable& table);
/// Fourier transforms, and the windows and filters that go with them.
void addSpectrumOps(OpTable& table);
void addTopKOp(OpTable& table);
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
Value reshaped(Translation& translation, const Value& value, const Integers& sizes);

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

/// Whether a position along an axis of time or batch is the first, or the last.
bool isFirst(const Frame& frame, const Axis& axis, const Integer& position);
bool isLast(const Frame& frame, const Axis& axis, const Integer& position);

/// Throws the Fallback for an op that works across such an axis. `verb` is like "slices".
[[noreturn]] void refuseAcross(std::string_view verb, const Value& value, size_t axis);

}  // namespace rnnc::onnx
