// A Squeeze without axes also drops time or batch, in a call where that is 1. The importer keeps those axes and marks
// the tensor. While ops treat both ranks alike the mark goes on to the output, where the axis is dropped after the
// call. Any other op makes such a call an error.
#include <algorithm>

#include "frontend/onnx/ops.h"

namespace rnnc::onnx {
namespace {

/// The axes after the last with a role, which keep their places from the end.
int64_t trailingAxes(const Value& value) {
  return std::find_if_not(value.axes.rbegin(), value.axes.rend(), std::mem_fn(&Axis::isFixed)) - value.axes.rbegin();
}

bool broadcastsAlike(const Value& squeezed, const Value& other) {
  if (other.squeezedBy) return std::ranges::equal(squeezed.axes, other.axes, {}, &Axis::roles, &Axis::roles);
  return other.rank() <= trailingAxes(squeezed);
}

/// Broadcasting puts a first axis back.
bool isRestoredBy(const Value& squeezed, const Value& other) {
  return trailingAxes(squeezed) == squeezed.rank() - 1 && !other.squeezedBy && other.rank() >= squeezed.rank();
}

/// The graph cannot run at all on the lower rank, or it sets the shape anew.
bool settlesRank(const Call& call) {
  const Node& node = call.node;
  if (node.op == "Reshape") return std::ranges::count(call.translation.integers(call[1]), Integer{0}) == 0;
  return node.isRecurrent() || node.op == "Gemm" || node.op == "Size" || (node.op == "Transpose" && node.has("perm"));
}

bool worksOnTrailingAxes(const Call& call, const Value& squeezed) {
  const std::string& op = call.node.op;
  std::vector<int64_t> axes;
  if (op == "MatMul") {
    if (call[1].squeezedBy || call[1].rank() > 2) return false;
    axes = {-1};
  } else if (op.starts_with("Reduce")) {
    axes = call.list("axes", 1).value_or(axes);
  } else if (isAnyOf(op, {"ArgMax", "ArgMin", "Concat", "Gather", "Split"})) {
    axes = {call.node.integer("axis", 0)};
  } else if (isAnyOf(op, {"Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"})) {
    axes = {call.node.integer("axis", op.ends_with("max") && call.translation.opset < 13 ? 1 : -1)};
  }
  const auto trails = [&](int64_t axis) { return axis < 0 && axis >= -trailingAxes(squeezed); };
  return !axes.empty() && std::ranges::all_of(axes, trails);
}

/// The Squeeze whose mark the results get, or null.
const Node* markOfResults(const Call& call) {
  const Node* mark = nullptr;
  bool isRestored = false;
  for (const std::optional<Value>& squeezed : call.operands) {
    if (!squeezed || !squeezed->squeezedBy || settlesRank(call)) continue;
    const bool broadcasts = isElementwise(call.node.op);
    bool isAlike = broadcasts || worksOnTrailingAxes(call, *squeezed);
    for (size_t i = 0; i < call.operands.size(); ++i) {
      if (!call.has(i) || (call.node.op == "MatMul" && i == 1) || broadcastsAlike(*squeezed, call[i])) continue;
      isRestored = true;
      isAlike = isAlike && broadcasts && isRestoredBy(*squeezed, call[i]);
    }
    mark = squeezed->squeezedBy;
    for (const Axis& axis : squeezed->axes) {
      if (isAlike || axis.isFixed()) continue;
      call.translation.boundary.lostAxes.push_back({axis, mark->describe(), call.node.describe()});
    }
  }
  return isRestored ? nullptr : mark;
}

}  // namespace

void followSqueezes(const Call& call, Values& results) {
  const bool squeezesAll = call.node.op == "Squeeze" && call.list("axes", 1).value_or(std::vector<int64_t>()).empty();
  const Node* mark = squeezesAll ? &call.node : markOfResults(call);
  for (Value& result : results) result.squeezedBy = std::ranges::all_of(result.axes, &Axis::isFixed) ? nullptr : mark;
}

}  // namespace rnnc::onnx
