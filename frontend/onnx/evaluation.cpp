#include <algorithm>

#include "frontend/onnx/ops.h"
#include "frontend/onnx/stages.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// The elements that a graph may make: this many, and some copies of its constants.
constexpr int64_t kFreeWork = 1 << 22, kCopiesOfConstants = 8;

OpTable tableOf(std::initializer_list<void (*)(OpTable&)> kinds) {
  OpTable ops;
  for (auto add : kinds) add(ops);
  return ops;
}

const OpTable& opTable() {
  static const OpTable table =
      tableOf({addCastOps, addElementwiseOps, addIndexOps, addLayerOps, addLayoutOps, addRecurrentOps});
  return table;
}

bool isKnown(const Node& node) { return node.op == "If" || opTable().contains(node.op); }

/// The order that the operands share.
Order orderOf(const Call& call) {
  std::set<int64_t> sorts;
  std::set<bool> flips;
  for (const std::optional<Value>& operand : call.operands) {
    if (!operand || !operand->lanes()) continue;
    if (hasRole(operand->axes, kBatch)) sorts.insert(operand->order.sortedBy);
    if (hasRole(operand->axes, kTime)) flips.insert(operand->order.timeIsFlipped);
  }
  if (sorts.size() > 1) fail("its inputs have their sequences in different orders");
  if (flips.size() > 1) fail("only some of its inputs are flipped in time, so it pairs different steps");
  return {sorts.empty() ? 0 : *sorts.begin(), flips.contains(true)};
}

void checkResult(const Value& value) {
  for (char role : {kTime, kBatch}) {
    if (std::ranges::count_if(value.axes, [&](const Axis& axis) { return hasRole({axis}, role); }) > 1) {
      fail("it makes a tensor of shape {}; a cell sees one step of one sequence at a time", toString(value.axes));
    }
  }
}

}  // namespace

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

int64_t Evaluation::work() const { return work_ / (budget_ / kFreeWork); }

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

/// PyTorch's squeeze becomes an If on a size.
Values Evaluation::takeBranch(const Call& call) {
  const std::optional<double> condition = call[0].uniformNumber();
  if (!condition) fail("its condition is known only at run time");
  const std::shared_ptr<const Graph>& branch =
      call.node.attribute(*condition != 0 ? "then_branch" : "else_branch").graph;
  if (!branch) fail("it lacks a branch");
  for (const auto& [name, value] : branch->constants) define(name, value);
  for (const Node& node : branch->nodes) evaluate(node);
  Values results;
  for (const std::string& name : branch->outputs) results.push_back(valueOf(name));
  return results;
}

Values Evaluation::resultsOf(const Call& call) {
  if (call.node.op == "If") return takeBranch(call);
  if (!isKnown(call.node)) fail("rnnc cannot express this op");
  if (call.node.outputs.empty()) return {};
  translation_.hint = scopeOf(call.node, call.node.op);
  translation_.order = orderOf(call);
  std::optional<Values> results = applyToRowIndex(call);
  if (!results) {
    results = numberTypes_.evaluate(call, opTable().find(call.node.op)->second);
    if (!results->empty()) results->front() = fixedSteps_.generalized(call, results->front());
  }
  followSqueezes(call, *results);
  for (Value& result : *results) {
    if (result.rowIndex != RowIndex::None) continue;
    const Order& order = translation_.order;
    result.order = {result.lanes() && hasRole(result.axes, kBatch) ? order.sortedBy : 0,
                    result.lanes() && hasRole(result.axes, kTime) && order.timeIsFlipped};
  }
  return *results;
}

void Evaluation::evaluate(const Node& node) {
  try {
    Call call{translation_, node, {}};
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
      const bool isShared = call.has(0) && call[0].elements == results[i].elements;
      work_ += isShared ? 0 : results[i].count();
      if (work_ > budget_) fail("the graph makes more than {} elements while it is imported", budget_);
      define(node.outputs[i], results[i]);
    }
  } catch (const Misfit& error) {
    fail<Misfit>("{}: {}", node.describe(), error.what());
  } catch (const Error& error) {
    fail("{}: {}", node.describe(), error.what());
  }
}

}  // namespace rnnc::onnx
