#include <fmt/format.h>

#include <algorithm>

#include "frontend/onnx/stages.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

constexpr std::string_view kHowToExport = R"(
Export the model again, so that each recurrent layer is one RNN, GRU or LSTM node:
  PyTorch: use torch.nn.RNN, GRU or LSTM in place of a loop over a cell, and torch.onnx.export(..., dynamo=False).
  Keras: use LSTM or GRU on the TensorFlow back end, without unroll=True or masking. If Keras 3 still writes a Loop, as
    for GRU and TimeDistributed, build the model with tf_keras, copy the weights, and call tf2onnx.convert.from_keras.
If the step is one of your own, write it as a cell in a .rnn file, and give rnnc its weights.)";

/// For each tensor that is made from a constant by way of first inputs, a number that tells that constant's contents.
std::map<std::string, size_t> weightIdentities(const Graph& graph) {
  std::map<std::string, size_t> identities;
  for (const auto& [name, value] : graph.constants) {
    if (!value.floats()) continue;
    const std::string_view bytes(reinterpret_cast<const char*>(value.floats()->data()),
                                 value.floats()->size() * sizeof(float));
    identities[name] = std::hash<std::string_view>()(bytes);
  }
  for (const Node& node : graph.nodes) {
    const auto from = identities.find(node.input(0));
    if (from == identities.end() || node.op == "Gather") continue;
    for (const std::string& output : node.outputs) identities[output] = from->second;
  }
  return identities;
}

/// The first node of a chain in which each applies the same weights to what the one before it gave.
const Node* findChain(const Graph& graph, bool ofRecurrentNodes, int links) {
  const std::map<std::string, size_t> identities = weightIdentities(graph);
  std::map<size_t, std::vector<const Node*>> users;
  for (const Node& node : graph.nodes) {
    const bool applies = ofRecurrentNodes ? node.isRecurrent() : node.op == "MatMul" || node.op == "Gemm";
    const auto weight = identities.find(node.input(ofRecurrentNodes ? size_t{kR} : 1));
    if (applies && weight != identities.end()) users[weight->second].push_back(&node);
  }
  constexpr int kMostTries = 16;
  int tries = 0;
  const Ancestry ancestry(graph);
  for (const auto& [weight, nodes] : users) {
    if (std::ssize(nodes) <= links || ++tries > kMostTries) continue;
    const auto follows = [&](int link) {
      const std::set<std::string> before =
          ancestry.of({nodes[link + 1]->input(ofRecurrentNodes ? size_t{kInitialH} : 0)});
      return std::ranges::any_of(nodes[link]->outputs, [&](const std::string& name) { return before.contains(name); });
    };
    if (follows(0) && (links == 1 || follows(1))) return nodes.front();
  }
  return nullptr;
}

struct Cut {
  Names inputs, outputs;
};

/// Around a run of recurrent nodes. With `takesAll`, their lengths and initial states become inputs too.
Cut cutAround(const Graph& graph, std::span<const Node* const> nodes, bool takesAll) {
  Cut cut{{nodes.front()->input(kX)}, {}};
  const auto add = [&](Names& names, const std::string& name) {
    if (!name.empty() && !graph.constants.contains(name) && std::ranges::count(names, name) == 0) names.push_back(name);
  };
  std::set<std::string> read(graph.outputs.begin(), graph.outputs.end());
  for (const Node& node : graph.nodes) read.insert(node.inputs.begin(), node.inputs.end());
  for (const Node* node : nodes) {
    for (size_t input = kSequenceLens; takesAll && input <= kInitialC; ++input) add(cut.inputs, node->input(input));
    for (size_t output = node == nodes.back() ? 0 : 1; output < node->outputs.size(); ++output) {
      if (read.contains(node->outputs[output])) add(cut.outputs, node->outputs[output]);
    }
  }
  return cut;
}

}  // namespace

void refuseOtherGraphs(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (node.op == "Loop" || node.op == "Scan")
      fail("{}: the recurrence was exported as a loop, which rnnc does not read.{}", node.describe(), kHowToExport);
  }
  const bool hasRecurrentNode = std::ranges::any_of(graph.nodes, &Node::isRecurrent);
  // An encoder and a decoder may share their weights, so two recurrent nodes make no chain yet.
  if (const Node* first = findChain(graph, hasRecurrentNode, hasRecurrentNode ? 2 : 1)) {
    fail("{}: the recurrence was exported unrolled, with nodes for each step.{}", first->describe(), kHowToExport);
  }
  refuseUnknownOps(graph);
  if (!hasRecurrentNode) fail("no output of the graph depends on an RNN, GRU or LSTM node.{}", kHowToExport);
}

std::string describeCuts(const Graph& graph, const std::function<bool(const Names&, const Names&)>& imports) {
  constexpr size_t kMostNodes = 12, kLargestGraph = 5'000;
  if (graph.nodes.size() > kLargestGraph) return "";
  std::vector<const Node*> nodes;
  for (const Node& node : graph.nodes) {
    if (node.isRecurrent() && nodes.size() < kMostNodes) nodes.push_back(&node);
  }
  const auto cutThatImports = [&](size_t begin, size_t end) -> std::optional<Cut> {
    for (bool takesAll : {false, true}) {
      Cut cut = cutAround(graph, std::span(nodes).subspan(begin, end - begin), takesAll);
      if (!cut.outputs.empty() && imports(cut.inputs, cut.outputs)) return cut;
    }
    return std::nullopt;
  };
  const auto listed = [](const Names& names) {
    Names quoted;
    for (const std::string& name : names) quoted.push_back(literalName(name));
    return fmt::format("{}", fmt::join(quoted, ","));
  };
  std::string text;
  for (size_t begin = 0, end = 0; begin < nodes.size(); begin = std::max(end, begin + 1)) {
    std::optional<Cut> longest;
    for (end = begin; end < nodes.size(); ++end) {
      std::optional<Cut> longer = cutThatImports(begin, end + 1);
      if (!longer) break;
      longest = std::move(longer);
    }
    if (!longest) continue;
    text += fmt::format("\n  {}{}:\n    --inputs {} --outputs {}", nodes[begin]->describe(),
                        end - begin > 1 ? " to " + nodes[end - 1]->describe() : "", listed(longest->inputs),
                        listed(longest->outputs));
  }
  return text.empty() ? "" : "\n'rnnc import' can cut out these recurrent parts:" + text;
}

}  // namespace rnnc::onnx
