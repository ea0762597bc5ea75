#include <fmt/format.h>

#include <algorithm>

#include "frontend/onnx/stages.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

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

std::string describeDecidingInputs(const Graph& graph) {
  const Ancestry ancestry(graph);
  const auto isSetting = [&](const std::string& name) {
    const auto declared = graph.declared.find(name);
    return declared != graph.declared.end() && declared->second.type != Type::Float && declared->second.shape &&
           std::ranges::all_of(*declared->second.shape, [](std::optional<int64_t> size) { return size == 1; });
  };
  constexpr int kMostNodes = 64;
  int tried = 0;
  for (const Node& node : graph.nodes) {
    if ((node.op != "If" && node.op != "Loop") || ++tried > kMostNodes) continue;
    const std::set<std::string> deciding = ancestry.of({node.input(0)}, Ancestry::Through::Data);
    for (const std::string& input : graph.inputs) {
      if (!deciding.contains(input) || !isSetting(input)) continue;
      return fmt::format("input {} decides {}; --fix {} makes it a constant", literalName(input), node.describe(),
                         literalName(input + "=N"));
    }
  }
  return "";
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
