#include "frontend/onnx/sizes.h"

#include <algorithm>

#include "support/text.h"

namespace rnnc::onnx {
namespace {

std::string placeOf(const std::string& input, size_t axis) { return fmt::format("{}.{}", input, axis); }

/// Some exporters give the one name "?" to every open size.
std::string nameOf(const Declared& declared, size_t axis) {
  return axis < declared.sizeNames.size() && declared.sizeNames[axis] != "?" ? declared.sizeNames[axis] : "";
}

std::optional<int64_t>& sizeAt(Graph& graph, const OpenSize& open) {
  return (*graph.declared.at(open.input).shape)[open.axis];
}

}  // namespace

bool OpenSize::looksLikeBatch() const {
  const std::string word = lowered(name);
  if (name == placeOf(input, axis) || word.starts_with("unk")) return axis == 0;
  return word == "b" || word == "n" || word.find("batch") != std::string::npos;
}

std::vector<OpenSize> openSizes(const Graph& graph) {
  std::vector<OpenSize> open;
  for (const std::string& input : graph.inputs) {
    const auto declared = graph.declared.find(input);
    if (declared == graph.declared.end() || !declared->second.shape) continue;
    for (size_t axis = 0; axis < declared->second.shape->size(); ++axis) {
      if ((*declared->second.shape)[axis]) continue;
      const std::string name = nameOf(declared->second, axis);
      open.push_back({input, axis, name.empty() ? placeOf(input, axis) : name});
    }
  }
  return open;
}

OpenSize axisNamed(const Graph& graph, const std::string& name) {
  Names shapes;
  for (const std::string& input : graph.inputs) {
    const Declared& declared = graph.declared.at(input);
    for (size_t axis = 0; declared.shape && axis < declared.shape->size(); ++axis) {
      if (name == nameOf(declared, axis) || name == placeOf(input, axis)) return {input, axis, name};
    }
    shapes.push_back(fmt::format("{} {}", quote(input), describeShape(declared)));
  }
  fail<UsageError>("the graph has no axis {} to stream along; name one as INPUT.AXIS, where the inputs are {}",
                   quote(name), listOf(shapes));
}

void setSizes(Graph& graph, const std::map<std::string, int64_t>& sizes) {
  const std::vector<OpenSize> all = openSizes(graph);
  for (const auto& [name, size] : sizes) {
    bool isKnown = false;
    for (const OpenSize& open : all) {
      if (name != open.name && name != placeOf(open.input, open.axis)) continue;
      isKnown = true;
      if (size < 1) fail<UsageError>("the size {} must be positive, not {}", quote(name), size);
      if (const int64_t other = sizeAt(graph, open).value_or(size); other != size) {
        fail<UsageError>("axis {} of input {} is given as both {} and {}", open.axis, quote(open.input), other, size);
      }
      sizeAt(graph, open) = size;
    }
    if (isKnown) continue;
    std::vector<std::string_view> names;
    for (const OpenSize& open : all) {
      if (std::ranges::count(names, open.name) == 0) names.push_back(open.name);
    }
    fail<UsageError>("the graph has no open size named {}{}", quote(name),
                     didYouMean(name, names, "it has " + quoteAll(names)));
  }
}

void takeShapes(Graph& graph, const Shapes& shapes) {
  std::map<std::string, int64_t> named;
  for (const std::string& input : graph.inputs) {
    const auto given = shapes.find(input);
    if (given == shapes.end()) continue;
    Declared& declared = graph.declared[input];
    const auto fits = [](std::optional<int64_t> size, int64_t other) { return size.value_or(other) == other; };
    if (declared.shape && !std::ranges::equal(*declared.shape, given->second, fits)) {
      fail("input {} has shape {}, but the graph needs {}", quote(input), rnnc::toString(given->second),
           describeShape(declared));
    }
    declared.shape.emplace(given->second.begin(), given->second.end());
    for (size_t axis = 0; axis < given->second.size(); ++axis)
      named.emplace(nameOf(declared, axis), given->second[axis]);
  }
  for (const OpenSize& open : openSizes(graph)) {
    if (named.contains(open.name)) sizeAt(graph, open) = named.at(open.name);
  }
}

std::string nameOfItem(const std::string& sequence, size_t index) { return placeOf(sequence, index); }

std::map<std::string, size_t> takeSequencesApart(Graph& graph, const Shapes& shapes) {
  std::map<std::string, size_t> lengths;
  for (const std::string& input : std::exchange(graph.inputs, {})) {
    Declared item = graph.declared.at(input);
    if (!std::exchange(item.isSequence, false)) {
      graph.inputs.push_back(input);
      continue;
    }
    item.sizeNames.clear();
    Node join{"SequenceConstruct", "", {}, {input}, {}};
    for (std::string name; shapes.contains(name = nameOfItem(input, join.inputs.size()));) {
      graph.declared[name] = item;
      graph.inputs.push_back(join.inputs.emplace_back(name));
    }
    const bool isEmpty = shapes.contains(input) && shapes.at(input) == std::vector<int64_t>{0};
    if (join.inputs.empty() && !isEmpty) {
      fail("input {} is a sequence: give its tensors as a list, or as {} and so on", quote(input),
           quote(nameOfItem(input, 0)));
    }
    lengths[input] = join.inputs.size();
    graph.nodes.insert(graph.nodes.begin(), std::move(join));
  }
  return lengths;
}

std::string describeShape(const Declared& declared) {
  Names sizes;
  for (size_t axis = 0; declared.shape && axis < declared.shape->size(); ++axis) {
    const std::optional<int64_t> size = (*declared.shape)[axis];
    const std::string name = literalName(nameOf(declared, axis));
    sizes.push_back(size ? std::to_string(*size) : name == "''" ? "?" : name.substr(1, name.size() - 2));
  }
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

}  // namespace rnnc::onnx
