// What the ops for branches, loops and sequences share.
#pragma once

#include "frontend/onnx/ops.h"

namespace rnnc::onnx {

void addLoopOps(OpTable& table);
void addSequenceOps(OpTable& table);

/// Throws if the node lacks it.
const Graph& subgraph(const Call& call, std::string_view attribute);
/// The node's own operands from `first` on, without what its graphs capture.
Values ownOperands(const Call& call, size_t first = 0);

/// Another op's one result, as a part of the node of `call`. Each attribute is a list of integers.
Value runOp(const Call& call, std::string op, const Values& operands,
            const std::map<std::string, std::vector<int64_t>>& attributes = {});
Value withAxisMoved(const Call& call, const Value& value, size_t from, size_t to);
/// Along a new first axis.
Value stacked(const Call& call, const Values& parts);
Value integerScalar(Integer integer);

/// The sequence of a tensor's parts along its first axis, which may be time. It is not taken apart until it must be.
Value sequenceOfParts(Value whole);
/// That tensor, or null for any other value.
const Value* wholeOf(const Value& sequence);
/// Throws for a tensor.
Values itemsOf(const Call& call, const Value& sequence);

}  // namespace rnnc::onnx
