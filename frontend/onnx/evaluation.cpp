#include <algorithm>
#include <ranges>

#include "frontend/onnx/row_indices.h"
#include "frontend/onnx/stages.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// The elements of constants that a graph may make: this many, and some copies of its own.
constexpr int64_t kFreeWork = 1 << 26, kCopiesOfConstants = 16;
/// What `work` gives once they are spent.
constexpr int64_t kAllWork = 1 << 23;
/// Branches and bodies count each time that they are run.
constexpr int64_t kMaxEvaluations = 1'000'000;

OpTable tableOf(std::initializer_list<void (*)(OpTable&)> kinds) {
  OpTable ops;
  for (auto add : kinds) add(ops);
  return ops;
}

const OpTable& opTable() {
  static const OpTable table = tableOf(
      {addBlockOps,   addCastOps,   addConvolutionOps, addCumulativeOps, addEinsumOp,   addElementwiseOps, addGatherOps,
       addLayerOps,   addLayoutOps, addLookupOp,       addMaskOps,       addNormOps,    addPadOp,          addPoolOps,
       addProductOps, addRangeOp,   addRecurrentOps,   addResizeOps,     addScatterOps, addSpectrumOps,    addTopKOp});
  return table;
}

const OpTable& controlTable() {
  static const OpTable table = tableOf({addControlOps});
  return table;
}

bool isKnown(const Node& node) { return isKnownOp(node.op); }

bool hasSteps(const std::optional<Value>& value) { return value && value->isComputed() && hasRole(value->axes, kTime); }

/// The order that the operands share.
Order orderOf(const Call& call) {
  std::set<int64_t> sorts;
  std::set<bool> flips;
  Order order{.lag = INT64_MIN};
  for (const std::optional<Value>& operand : call.operands) {
    if (!operand || !operand->isComputed()) continue;
    if (hasRole(operand->axes, kBatch)) sorts.insert(order.sortedBy = operand->order.sortedBy);
    if (!hasRole(operand->axes, kTime)) continue;
    flips.insert(order.timeIsFlipped = operand->order.timeIsFlipped);
    order.lag = std::max(order.lag, operand->order.lag);
    if (const std::optional<Integer>& own = operand->order.unpadded)
      order.unpadded = call.translation.paces().lesserOf(*own, order.unpadded.value_or(*own));
  }
  if (sorts.size() > 1) fail<Fallback>("its inputs have their sequences in different orders");
  if (flips.size() > 1) fail<Fallback>("only some of its inputs are flipped in time, so it pairs different steps");
  if (flips.empty()) order.lag = 0;
  return order;
}

/// A skip connection around a stride pairs lengths such as T and 2 * ceil(T / 2), which agree only for some T. Until a
/// stream has reached such a T, the shorter counts.
void cutToCommonLength(Call& call) {
  Translation& translation = call.translation;
  Paces& paces = translation.paces();
  std::optional<Integer> common;
  for (const std::optional<Value>& operand : call.operands) {
    if (!operand || !hasRole(operand->axes, kTime)) continue;
    const Integer &own = lengthOf(*operand), other = common.value_or(own);
    if (own.rate() != other.rate()) fail<Fallback>("it pairs {} steps with {}", toString(other), toString(own));
    if (!paces.ever([&](int64_t frames) { return own.at(frames) == other.at(frames); })) return;
    common = paces.lesserOf(own, other);
  }
  for (std::optional<Value>& operand : call.operands) {
    const std::optional<size_t> axis = operand ? timeAxisOf(operand->axes) : std::nullopt;
    if (axis && operand->axes[*axis].is(kTime)) operand = withLength(translation, *operand, *axis, *common);
  }
}

void checkResult(const Value& value) {
  for (char role : {kTime, kBatch}) {
    if (std::ranges::count_if(value.axes, [&](const Axis& axis) { return hasRole({axis}, role); }) > 1) {
      fail<Fallback>("it makes a tensor of shape {}; a cell sees one step of one sequence at a time",
                     toString(value.axes));
    }
  }
  if (hasSteps(value) && value.cell->reads(value.term).round)
    fail<Fallback>("it pairs a round of a loop over time with all the steps T");
}

/// An integer as it is where `length` is `frames`.
Integer withLengthOf(const Integer& integer, const Integer& length, int64_t frames) {
  if (!integer.steps) return integer;
  if (integer.pace != length.pace || integer.scale % length.scale != 0) fail("it needs another length");
  const Integer part = Integer{frames - length.offset}.times(integer.scale / length.scale).plus(integer.extra);
  return (integer.batch ? kSequences.times(part.offset) : part).plus(integer.offset);
}

/// The operand for the frames that lie before the cell's first, as if `length` were just those.
Value headOf(const Value& operand, const Integer& length, int64_t frames) {
  if (hasSteps(operand)) {
    if (!operand.head) fail<Fallback>("it reads the steps that were put before those of {}", quote(operand.name));
    Value head = *operand.head;
    head.name = operand.name;
    head.format = operand.format;
    return head;
  }
  Value head = operand;
  if (operand.integers()) {
    Integers integers = *operand.integers();
    for (Integer& integer : integers) integer = withLengthOf(integer, length, frames);
    head.elements = std::make_shared<const Elements>(std::move(integers));
  }
  if (const std::optional<size_t> time = timeAxisOf(operand.axes)) {
    if (!operand.axes[*time].is(kTime)) refuseAcross("pads", operand, *time);
    const Axis own{withLengthOf(lengthOf(operand), length, frames).offset};
    head = repeated(sliced(framesOf(head, *time), *time, 0, 1), spliced(operand.axes, *time, *time + 1, {own}));
  }
  return head;
}

}  // namespace

bool isKnownOp(std::string_view op) { return opTable().contains(op) || controlTable().contains(op); }

bool isElementwise(std::string_view op) {
  static const OpTable table = tableOf({addCastOps, addElementwiseOps});
  return op == "Identity" || table.contains(op);
}

bool onlyMoves(std::string_view op) {
  static const OpTable table = tableOf({addLayoutOps});
  return op == "Gather" || op == "Dropout" || table.contains(op);
}

void refuseUnknownOps(const Graph& graph) {
  const auto first = std::ranges::find_if_not(graph.nodes, isKnown);
  if (first == graph.nodes.end()) return;
  std::set<std::string_view> others;
  for (const Node& node : graph.nodes) {
    if (!isKnown(node) && node.op != first->op) others.insert(node.op);
  }
  fail("{}: rnnc cannot express this op{}", first->describe(),
       others.empty() ? "" : ", nor the graph's " + quoteAll(std::vector(others.begin(), others.end())));
}

Evaluation::Evaluation(const Graph& graph, Translation& translation)
    : graph_(graph),
      translation_(translation),
      numberTypes_(translation),
      fixedSteps_(translation),
      values_(graph.constants),
      budget_(kFreeWork) {
  for (const auto& [name, value] : graph.constants) budget_ += kCopiesOfConstants * value.count();
}

int64_t Evaluation::work() const { return work_ / (budget_ / kAllWork); }

void Evaluation::define(const std::string& name, Value value) {
  value.name = name;
  values_[name] = std::move(value);
}

const Value& Evaluation::valueOf(const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) fail("nothing gives the tensor {}", quote(name));
  return found->second;
}

void Evaluation::run() {
  for (; progress_ < graph_.nodes.size(); ++progress_) evaluate(graph_.nodes[progress_]);
}

Values Evaluation::outputs() {
  translation_.hint = "result";
  translation_.order = {};
  Values values;
  for (const std::string& name : graph_.outputs) values.push_back(numberTypes_.settled(valueOf(name)));
  return values;
}

Values Evaluation::runSubgraph(const Graph& graph, const Values& inputs) {
  if (inputs.size() != graph.inputs.size())
    fail("its subgraph has {} inputs, but gets {}", graph.inputs.size(), inputs.size());
  Bindings given;
  for (size_t i = 0; i < inputs.size(); ++i) given.insert_or_assign(graph.inputs[i], inputs[i]);
  return runPart(graph, given, graph.outputs);
}

Value Evaluation::runMadeNode(Node node, const Values& operands) {
  const Values results =
      resultsOf({translation_, madeNodes_.emplace_back(std::move(node)), {operands.begin(), operands.end()}, this});
  if (results.empty()) fail("it gives no result");
  checkResult(results[0]);
  return results[0];
}

Values Evaluation::runPart(const Graph& graph, const Bindings& given, const Names& wanted) {
  std::set<std::string> needed(wanted.begin(), wanted.end());
  std::vector<const Node*> nodes;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const auto isNeeded = [&](const std::string& name) {
      return !name.empty() && needed.contains(name) && !given.contains(name);
    };
    if (std::ranges::none_of(node.outputs, isNeeded)) continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    nodes.push_back(&node);
  }
  // Its names hide those around it until it ends.
  std::map<std::string, Value> hidden;
  Names own;
  for (const auto& [name, value] : given) own.push_back(name);
  for (const auto& [name, value] : graph.constants) own.push_back(name);
  for (const Node* node : nodes) own.insert(own.end(), node->outputs.begin(), node->outputs.end());
  for (const std::string& name : own) {
    if (values_.contains(name)) hidden.emplace(name, values_.at(name));
  }
  const auto leave = [&] {
    for (const std::string& name : own) values_.erase(name);
    values_.merge(hidden);
  };
  Values results;
  try {
    for (const auto& [name, value] : graph.constants) define(name, value);
    for (const auto& [name, value] : given) define(name, value);
    for (const Node* node : std::views::reverse(nodes)) evaluate(*node);
    for (const std::string& name : wanted) results.push_back(valueOf(name));
  } catch (const Error&) {
    leave();
    throw;
  }
  leave();
  return results;
}

/// An op that works within each step does the same to the steps that were put before the first.
void Evaluation::addHeads(const Call& call, Values& results) {
  const auto timed = std::ranges::find_if(call.operands, hasSteps);
  if (timed == call.operands.end()) return;
  const Order order = translation_.order;
  const Integer length = lengthOf(**timed);
  std::optional<Values> heads;
  for (size_t i = 0; i < results.size(); ++i) {
    Value& result = results[i];
    if (!hasSteps(result) || order.lag >= 0) result.head = nullptr;
    if (!hasSteps(result) || order.lag >= 0) continue;
    if (order.lag != (*timed)->order.lag || lengthOf(result) != length) continue;
    if (result.head && result.head != (*timed)->head) continue;
    result.head = nullptr;
    try {
      if (!heads) {
        Call early = call;
        for (std::optional<Value>& operand : early.operands) {
          if (operand) operand = headOf(*operand, length, -order.lag);
        }
        heads = numberTypes_.evaluate(early, opTable().find(call.node.op)->second);
      }
    } catch (const Error&) {
      // Only an op that reads the head needs it, and says so.
      heads.emplace();
    }
    translation_.order = order;
    if (i < heads->size() && (*heads)[i].rank() == result.rank() &&
        (*heads)[i].count() * length.rate() == -order.lag * result.count())
      result.head = std::make_shared<const Value>((*heads)[i]);
  }
}

Values Evaluation::resultsOf(Call call) {
  translation_.hint = scopeOf(call.node, call.node.op);
  translation_.node = &call.node;
  translation_.order = {};
  if (const auto op = controlTable().find(call.node.op); op != controlTable().end()) return op->second(call);
  if (!isKnown(call.node)) fail("rnnc cannot express this op");
  if (call.node.outputs.empty()) return {};
  for (const std::optional<Value>& operand : call.operands) {
    if (operand && operand->items && call.node.op == "Identity") return {*operand};
    if (operand && operand->items) fail("{} is a sequence of tensors", quote(operand->name));
  }
  if (translation_.forms.period > 1) cutToCommonLength(call);
  translation_.order = orderOf(call);
  for (std::optional<Value>& operand : call.operands) {
    if (hasSteps(operand)) operand = delayedTo(translation_, *operand, translation_.order.lag);
  }
  std::optional<Values> results = applyToRowIndex(call);
  if (!results) {
    results = numberTypes_.evaluate(call, opTable().find(call.node.op)->second);
    if (!results->empty()) results->front() = fixedSteps_.generalized(call, results->front());
    addHeads(call, *results);
  }
  followSqueezes(call, *results);
  for (Value& result : *results) {
    if (result.rowIndex != RowIndex::None) continue;
    result.order = result.isComputed() ? translation_.order.within(result.axes) : Order();
    if (hasSteps(result)) noteIfSpansCall(translation_, result);
  }
  return *results;
}

void Evaluation::evaluate(const Node& node) {
  try {
    if (++evaluations_ > kMaxEvaluations)
      fail("the graph runs more than {} nodes while it is imported", kMaxEvaluations);
    Call call{translation_, node, {}, this};
    for (const std::string& name : node.inputs)
      call.operands.push_back(name.empty() ? std::nullopt : std::optional(valueOf(name)));
    for (const std::optional<Value>& operand : call.operands) {
      if (operand) checkGrowth(operand->axes, operand->count());
    }
    const Values results = resultsOf(call);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= results.size()) fail("rnnc cannot give its output {}", quote(node.outputs[i]));
      checkResult(results[i]);
      const bool isShared = results[i].isComputed() || (call.has(0) && call[0].elements == results[i].elements);
      work_ += isShared ? 0 : results[i].count();
      if (work_ > budget_) fail("the graph makes more than {} elements while it is imported", budget_);
      define(node.outputs[i], results[i]);
    }
  } catch (const Misfit& error) {
    fail<Misfit>("{}: {}", node.describe(), error.what());
  } catch (const Fallback& error) {
    fail<Fallback>("{}: {}", node.describe(), error.what());
  } catch (const Error& error) {
    fail("{}: {}", node.describe(), error.what());
  }
}

}  // namespace rnnc::onnx
