#include "frontend/onnx/loop_body.h"

#include <cmath>

#include "frontend/onnx/ops.h"
#include "frontend/onnx/schema.h"

namespace rnnc::onnx {
namespace {

/// Bounds each walk through the graph. Exporters write far shorter chains.
constexpr int kLongestWalk = 32;
constexpr int64_t kLargestCount = INT32_MAX;

/// Whether the node keeps the value of a count, which has one element.
bool keepsCount(const Node& node) {
  using schema::TensorProto;
  if (node.op != "Cast") return isAnyOf(node.op, {"Identity", "Squeeze", "Unsqueeze", "Reshape"});
  const std::vector<int64_t>& to = node.attribute("to").integers;
  return to.size() == 1 && (to[0] == TensorProto::INT32 || to[0] == TensorProto::INT64 || to[0] == TensorProto::FLOAT ||
                            to[0] == TensorProto::DOUBLE);
}

template <class Passes>
std::string before(const Ancestry& ancestry, std::string tensor, const Passes& passes) {
  for (int steps = 0; steps < kLongestWalk; ++steps) {
    const Node* node = ancestry.producer(tensor);
    if (!node || !passes(*node)) break;
    tensor = node->input(0);
  }
  return tensor;
}

bool isIdentity(const Node& node) { return node.op == "Identity"; }

/// The conditions that must all hold for this one to.
Names conjuncts(const Ancestry& ancestry, const std::string& condition) {
  const auto keepsTruth = [](const Node& node) {
    return isIdentity(node) ||
           (node.op == "Cast" && node.attribute("to").integers == std::vector<int64_t>{schema::TensorProto::BOOL});
  };
  Names open{condition}, found;
  for (int steps = 0; !open.empty(); ++steps) {
    const std::string tensor = before(ancestry, open.back(), keepsTruth);
    open.pop_back();
    const Node* node = ancestry.producer(tensor);
    if (node && node->op == "And" && steps < kLongestWalk) {
      open.insert(open.end(), {node->input(0), node->input(1)});
    } else {
      found.push_back(tensor);
    }
  }
  return found;
}

/// The a and b of a < b.
std::optional<std::pair<std::string, std::string>> sidesOf(const Node* node) {
  if (node && node->op == "Less") return std::pair(node->input(0), node->input(1));
  if (node && node->op == "Greater") return std::pair(node->input(1), node->input(0));
  return std::nullopt;
}

std::optional<int64_t> wholeNumberIn(const Graph& graph, const std::string& tensor) {
  const auto found = graph.constants.find(tensor);
  if (found == graph.constants.end() || found->second.count() != 1) return std::nullopt;
  const double number = found->second.uniformNumber().value_or(0.5);
  if (!(std::abs(number) <= kLargestCount) || number != std::trunc(number)) return std::nullopt;
  return static_cast<int64_t>(number);
}

bool isSize(const Ancestry& ancestry, const std::string& tensor) {
  const auto picks = [](const Node& node) { return keepsCount(node) || isAnyOf(node.op, {"Gather", "Slice"}); };
  const Node* source = ancestry.producer(before(ancestry, tensor, picks));
  return source && source->op == "Shape";
}

}  // namespace

void simplifyLoopConditions(Graph& graph) {
  const Ancestry ancestry(graph);
  for (Node& node : graph.nodes) {
    if (node.op != "Loop" || node.input(1).empty()) continue;
    std::set<std::string> counts;
    for (const std::string& condition : conjuncts(ancestry, node.input(1))) {
      const auto sides = sidesOf(ancestry.producer(condition));
      const bool asks = sides && wholeNumberIn(graph, before(ancestry, sides->first, keepsCount)) == 0 &&
                        isSize(ancestry, sides->second);
      counts.insert(asks ? before(ancestry, sides->second, keepsCount) : "");
    }
    if (counts.size() == 1 && !counts.contains("")) node.inputs[1] = *counts.begin();
  }
}

LoopBody::LoopBody(const Graph& body, size_t carried, Known known)
    : body_(body), ancestry_(body), known_(std::move(known)), varying_{body.inputs[0]}, starts_{{body.inputs[0], 0}} {
  for (size_t i = 0; i < carried; ++i) {
    const std::string& input = body.inputs[kCarriedInputs + i];
    if (before(ancestry_, body.outputs[kCarriedOutputs + i], isIdentity) != input) varying_.insert(input);
  }
  for (const Node& node : body.nodes) {
    if (std::ranges::all_of(node.inputs, [&](const std::string& name) { return isInvariant(name); })) continue;
    varying_.insert(node.outputs.begin(), node.outputs.end());
    varying_.erase("");
  }
  for (size_t i = 0; i < carried; ++i) {
    const std::string& input = body.inputs[kCarriedInputs + i];
    kinds_.push_back(classify(i));
    if (kinds_.back() == Kind::Counter) starts_[input] = *known_(input);
  }
}

LoopBody::Kind LoopBody::classify(size_t carried) const {
  const std::string &input = body_.inputs[kCarriedInputs + carried], &output = body_.outputs[kCarriedOutputs + carried];
  if (isInvariant(input)) return Kind::Invariant;
  if (known_(input) && asSum(output) == std::pair(input, int64_t{1})) return Kind::Counter;
  const Node* last = ancestry_.producer(before(ancestry_, output, isIdentity));
  if (!last || last->op != "SequenceInsert" || last->input(0) != input || !last->input(2).empty()) return Kind::State;
  Names others = body_.outputs;
  others[kCarriedOutputs + carried] = last->input(1);
  return ancestry_.of(others).contains(input) ? Kind::State : Kind::List;
}

const std::string& LoopBody::appended(size_t carried) const {
  return ancestry_.producer(before(ancestry_, body_.outputs[kCarriedOutputs + carried], isIdentity))->input(1);
}

std::string LoopBody::rootOf(std::string tensor) const { return before(ancestry_, std::move(tensor), keepsCount); }

std::optional<int64_t> LoopBody::constantOf(const std::string& tensor) const {
  const std::string root = rootOf(tensor);
  if (body_.constants.contains(root)) return wholeNumberIn(body_, root);
  return isInvariant(root) && !ancestry_.producer(root) ? known_(root) : std::nullopt;
}

std::pair<std::string, int64_t> LoopBody::asSum(std::string tensor) const {
  int64_t sum = 0;
  for (int steps = 0; steps < kLongestWalk; ++steps) {
    tensor = rootOf(tensor);
    const Node* node = ancestry_.producer(tensor);
    if (!node || node->op != "Add") break;
    const size_t side = constantOf(node->input(1)) ? 1 : 0;
    const std::optional<int64_t> term = constantOf(node->input(side));
    if (!term || std::abs(*term) > kLargestCount) break;
    sum += *term;
    tensor = node->input(1 - side);
  }
  return {tensor, sum};
}

std::optional<int64_t> LoopBody::offsetOf(const std::string& tensor) const {
  const auto [root, sum] = asSum(tensor);
  return starts_.contains(root) ? std::optional(starts_.at(root) + sum) : std::nullopt;
}

std::optional<std::vector<LoopBody::Bound>> LoopBody::bounds() const {
  std::vector<Bound> bounds;
  for (const std::string& condition : conjuncts(ancestry_, body_.outputs[0])) {
    if (condition == body_.inputs[1] || constantOf(condition).value_or(0) != 0) continue;
    const auto sides = sidesOf(ancestry_.producer(condition));
    const std::optional<int64_t> offset = sides ? offsetOf(sides->first) : std::nullopt;
    if (!offset || !isInvariant(sides->second)) return std::nullopt;
    bounds.push_back({rootOf(sides->second), 1 - *offset});
  }
  return bounds;
}

std::vector<LoopBody::Pick> LoopBody::picks() const {
  std::vector<Pick> picks;
  for (const Node& node : body_.nodes) {
    if (node.outputs.size() != 1 || !isInvariant(node.input(0)) || offsetOf(node.input(1)) != 0) continue;
    if (node.op == "Slice") {
      const std::optional<int64_t> axis = node.input(3).empty() ? 0 : constantOf(node.input(3));
      if (axis && offsetOf(node.input(2)) == 1 && (node.input(4).empty() || constantOf(node.input(4)) == 1)) {
        picks.push_back({&node, *axis, true});
      }
    } else if (isAnyOf(node.op, {"Gather", "SequenceAt"})) {
      picks.push_back({&node, node.integer("axis", 0), false});
    }
  }
  return picks;
}

}  // namespace rnnc::onnx
