// A sequence is a list of tensors whose length is known when the graph is imported, or is T.
#include "frontend/onnx/control_flow.h"
#include "frontend/onnx/stages.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

constexpr int64_t kMaxItems = 1 << 12;

const Value& tensorAt(const Call& call, size_t index) {
  if (call[index].items) fail("its input {} is a sequence, but must be a tensor", index);
  return call[index];
}

Value partAt(const Call& call, const Value& whole, const Value& position) {
  return runOp(call, "Gather", {whole, withAxes(position, {})}, {{"axis", {0}}});
}

/// It may count from the end. An insertion may also name the end itself.
size_t positionAt(const Call& call, size_t index, int64_t length, bool inserts) {
  const int64_t most = inserts ? length : length - 1;
  const std::vector<int64_t> given = call.has(index) ? call.translation.knownIntegers(call[index]) : std::vector{most};
  if (given.size() != 1) fail("its position must be one integer");
  if (given[0] < -length || given[0] > most) fail("a sequence of {} has no position {}", length, given[0]);
  return given[0] < 0 ? given[0] + length : given[0];
}

Value sequenceOf(Values items) {
  if (std::ssize(items) > kMaxItems) fail("it makes a sequence of more than {} tensors", kMaxItems);
  return Value::sequence(std::move(items));
}

Value itemAt(const Call& call) {
  const Value& position = tensorAt(call, 1);
  if (position.count() != 1) fail("its position must be one integer");
  if (const Value* whole = wholeOf(call[0])) return partAt(call, *whole, position);
  const Values items = itemsOf(call, call[0]);
  if (position.isComputed() && !items.empty()) return partAt(call, stacked(call, items), position);
  return items[positionAt(call, 1, std::ssize(items), false)];
}

Value withInserted(const Call& call) {
  Values items = itemsOf(call, call[0]);
  items.insert(items.begin() + positionAt(call, 2, std::ssize(items), true), tensorAt(call, 1));
  return sequenceOf(std::move(items));
}

Value withErased(const Call& call) {
  Values items = itemsOf(call, call[0]);
  if (items.empty()) fail("its sequence is empty");
  items.erase(items.begin() + positionAt(call, 1, std::ssize(items), false));
  return sequenceOf(std::move(items));
}

Value lengthOf(const Call& call) {
  const Value* whole = wholeOf(call[0]);
  return integerScalar(whole ? whole->axes[0].wholeSize() : Integer{std::ssize(itemsOf(call, call[0]))});
}

Value constructed(const Call& call) {
  Values items;
  for (size_t i = 0; i < call.operands.size(); ++i) items.push_back(tensorAt(call, i));
  return sequenceOf(std::move(items));
}

Value splitUp(const Call& call) {
  const Value& data = tensorAt(call, 0);
  const size_t axis = data.axisAt(call.node.integer("axis", 0));
  const bool hasSizes = call.has(1) && tensorAt(call, 1).rank() > 0;
  std::vector<int64_t> sizes = call.has(1) ? call.translation.knownIntegers(call[1]) : std::vector<int64_t>{1};
  if (!hasSizes && sizes[0] == 1) {
    const Value whole = withAxisMoved(call, data, axis, 0);
    // The specification has 'keepdims' count only without a size, but PyTorch's unbind and ONNX Runtime disagree.
    const bool keeps = call.node.integer("keepdims", 1) != 0;
    return sequenceOfParts(keeps ? runOp(call, "Unsqueeze", {whole}, {{"axes", {int64_t(axis) + 1}}}) : whole);
  }
  if (!data.axes[axis].isFixed()) refuseAcross("splits", data, axis);
  const int64_t length = data.axes[axis].size;
  if (!hasSizes) {
    const int64_t each = sizes[0];
    if (each < 1 || length / each > kMaxItems) fail("it cannot split {} elements into parts of {}", length, each);
    sizes.assign(length / each, each);
    if (length % each > 0) sizes.push_back(length % each);
  }
  Values items;
  int64_t begin = 0;
  for (int64_t size : sizes) {
    if (size < 0 || size > length - begin) break;
    items.push_back(runOp(call, "Slice", {data},
                          {{"starts", {begin}}, {"ends", {begin + size}}, {"axes", {static_cast<int64_t>(axis)}}}));
    begin += size;
  }
  if (items.size() < sizes.size() || begin != length) fail("its sizes do not add up to {}", length);
  return sequenceOf(std::move(items));
}

Value joinedUp(const Call& call) {
  const int64_t axis = call.node.integer("axis");
  const bool stacks = call.node.integer("new_axis", 0) != 0;
  if (const Value* whole = wholeOf(call[0])) {
    if (stacks) return withAxisMoved(call, *whole, 0, whole->axisAt(axis));
    if (axis < 1 - whole->rank() || axis >= whole->rank() - 1) fail("its tensors have no axis {}", axis);
    const size_t inner = axis < 0 ? axis + whole->rank() : axis + 1;
    if (whole->axes[inner] == Axis{1}) {
      const Value parts = runOp(call, "Squeeze", {*whole}, {{"axes", {static_cast<int64_t>(inner)}}});
      return withAxisMoved(call, parts, 0, inner - 1);
    }
  }
  const Values items = itemsOf(call, call[0]);
  if (items.empty()) fail("its sequence is empty");
  if (!stacks) return runOp(call, "Concat", items, {{"axis", {axis}}});
  const Value whole = stacked(call, items);
  return withAxisMoved(call, whole, 0, whole.axisAt(axis));
}

Values mapped(const Call& call) {
  const Graph& body = subgraph(call, "body");
  const Values operands = ownOperands(call);
  const size_t length = itemsOf(call, call[0]).size();
  std::vector<Values> lists, results(body.outputs.size());
  for (const Value& operand : operands) {
    lists.push_back(operand.items ? itemsOf(call, operand) : Values(length, operand));
    if (lists.back().size() != length) fail("its sequences have {} and {} tensors", length, lists.back().size());
  }
  for (size_t i = 0; i < length; ++i) {
    Values inputs;
    for (const Values& list : lists) inputs.push_back(list[i]);
    const Values outputs = call.evaluation->runSubgraph(body, inputs);
    for (size_t output = 0; output < outputs.size(); ++output) results[output].push_back(outputs[output]);
  }
  Values sequences;
  for (Values& items : results) sequences.push_back(sequenceOf(std::move(items)));
  return sequences;
}

}  // namespace

// Any other sequence has one axis.
Value sequenceOfParts(Value whole) {
  const Axis axis = whole.axes[0];
  Value sequence = Value::sequence({std::move(whole)});
  sequence.axes.push_back(axis);
  return sequence;
}

const Value* wholeOf(const Value& sequence) {
  return sequence.items && sequence.rank() == 2 ? &sequence.items->front() : nullptr;
}

Values itemsOf(const Call& call, const Value& sequence) {
  if (!sequence.items) fail("it is given a tensor where it needs a sequence");
  const Value* whole = wholeOf(sequence);
  if (!whole) return *sequence.items;
  if (!whole->axes[0].isFixed()) refuseAcross("makes a list along", *whole, 0);
  if (whole->axes[0].size > kMaxItems) fail("it makes a sequence of more than {} tensors", kMaxItems);
  Values items;
  for (int64_t i = 0; i < whole->axes[0].size; ++i) items.push_back(partAt(call, *whole, integerScalar({i})));
  return items;
}

void addSequenceOps(OpTable& table) {
  const auto add = [&](const char* op, Value (*result)(const Call&)) {
    table[op] = [result](const Call& call) { return Values{result(call)}; };
  };
  add("SequenceEmpty", [](const Call&) { return Value::sequence({}); });
  add("SequenceConstruct", constructed);
  add("SequenceAt", itemAt);
  add("SequenceInsert", withInserted);
  add("SequenceErase", withErased);
  add("SequenceLength", lengthOf);
  add("SplitToSequence", splitUp);
  add("ConcatFromSequence", joinedUp);
  table["SequenceMap"] = mapped;
}

}  // namespace rnnc::onnx
