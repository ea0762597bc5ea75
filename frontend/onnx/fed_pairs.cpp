#include "frontend/onnx/fed_pairs.h"

#include <algorithm>

#include "support/text.h"

namespace rnnc::onnx {
namespace {

bool contains(const Names& names, const std::string& name) { return std::ranges::count(names, name) > 0; }

void requireAmong(const Names& names, const std::string& name, std::string_view kind) {
  if (contains(names, name)) return;
  const std::vector<std::string_view> all(names.begin(), names.end());
  fail<UsageError>("the graph has no {} named {} to feed{}", kind, quote(name),
                   didYouMean(name, all, "it has " + quoteAll(all)));
}

/// How many sizes the two are known to share. Nothing if they cannot be the same tensor.
std::optional<int> agreement(const Declared& input, const Declared& output) {
  if (!output.shape || !input.shape) return 0;
  if (input.type != output.type || input.shape->size() != output.shape->size()) return std::nullopt;
  int shared = 0;
  for (size_t axis = 0; axis < input.shape->size(); ++axis) {
    const std::optional<int64_t> a = (*input.shape)[axis], b = (*output.shape)[axis];
    if (a && b && a != b) return std::nullopt;
    shared += a && b ? 1 : 0;
  }
  return shared;
}

/// The share of the shorter name that a common start and end make up, from 0 to 1.
double likeness(const std::string& a, const std::string& b) {
  const auto start = std::ranges::mismatch(a, b).in1 - a.begin();
  const auto end = std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
  const auto shorter = static_cast<double>(std::max<size_t>(std::min(a.size(), b.size()), 1));
  return std::min(1.0, static_cast<double>(start + end) / shorter);
}

bool soundsLikeState(const std::string& name) {
  const std::string word = lowered(name);
  return std::ranges::any_of(std::array{"state", "cache", "hidden", "memory", "past"},
                             [&](const char* part) { return word.find(part) != std::string::npos; });
}

}  // namespace

void checkPairs(const Graph& graph, const FedPairs& pairs) {
  std::set<std::string> inputs, outputs;
  for (const auto& [output, input] : pairs) {
    if (contains(graph.inputs, output) && contains(graph.outputs, input) && !contains(graph.outputs, output)) {
      fail<UsageError>("{} is an input and {} an output; a fed pair names the output first", quote(output),
                       quote(input));
    }
    requireAmong(graph.outputs, output, "output");
    requireAmong(graph.inputs, input, "input");
    if (!inputs.insert(input).second) fail<UsageError>("input {} is fed twice", quote(input));
    outputs.insert(output);
  }
  if (pairs.empty()) return;
  if (inputs.size() == graph.inputs.size()) fail<UsageError>("every input is fed, so none gives the number of steps");
  if (outputs.size() == graph.outputs.size()) fail<UsageError>("every output is fed, so a step has no result");
}

FedPairs likelyPairs(const Graph& graph) {
  constexpr size_t kMostWork = 1 << 22;
  if ((graph.nodes.size() + graph.inputs.size()) * graph.outputs.size() > kMostWork) return {};
  const auto declared = [&](const std::string& name) {
    return graph.declared.contains(name) ? graph.declared.at(name) : Declared();
  };
  struct Candidate {
    double merit;
    size_t output, input;
  };
  std::vector<Candidate> candidates;
  const Ancestry ancestry(graph);
  for (size_t out = 0; out < graph.outputs.size(); ++out) {
    const std::string& output = graph.outputs[out];
    const std::set<std::string> sources = ancestry.of({output}, Ancestry::Through::Data);
    for (size_t in = 0; in < graph.inputs.size(); ++in) {
      const std::string& input = graph.inputs[in];
      // The first input and output are mostly the signal, and those often have one shape too.
      if ((in == 0 && !soundsLikeState(input)) || (out == 0 && !soundsLikeState(output))) continue;
      const std::optional<int> shared = agreement(declared(input), declared(output));
      const double alike = likeness(input, output);
      // A state that only holds the last frame does not depend on its old value.
      const bool depends = sources.contains(input);
      if (!shared || (alike < 0.5 && !(depends && *shared > 0))) continue;
      candidates.push_back({(depends ? 2 : 0) + alike, out, in});
    }
  }
  std::ranges::sort(candidates, {}, [](const Candidate& one) { return std::tuple(-one.merit, one.output, one.input); });
  std::map<size_t, size_t> inputOf;
  std::set<size_t> taken;
  for (const auto& [merit, output, input] : candidates) {
    if (!inputOf.contains(output) && taken.insert(input).second) inputOf[output] = input;
  }
  FedPairs pairs;
  for (const auto& [output, input] : inputOf) pairs.push_back({graph.outputs[output], graph.inputs[input]});
  return pairs.size() < std::min(graph.inputs.size(), graph.outputs.size()) ? pairs : FedPairs();
}

std::string asOptions(const FedPairs& pairs) {
  Names options;
  for (const auto& [output, input] : pairs)
    options.push_back("--feed " + literalName(fmt::format("{}={}", output, input)));
  return fmt::format("{}", fmt::join(options, " "));
}

}  // namespace rnnc::onnx
