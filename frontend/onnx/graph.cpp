#include "frontend/onnx/graph.h"

#include <algorithm>
#include <queue>

#include "support/text.h"

namespace rnnc::onnx {
namespace {

template <class Item>
const Item& only(const std::vector<Item>& items, std::string_view name, std::string_view kind) {
  if (items.size() != 1) fail("it needs {} as its attribute '{}'", kind, name);
  return items.front();
}

}  // namespace

const std::string& Node::input(size_t index) const {
  static const std::string kNone;
  return index < inputs.size() ? inputs[index] : kNone;
}

const Attribute& Node::attribute(std::string_view attributeName) const {
  static const Attribute kNone;
  const auto found = attributes.find(attributeName);
  return found == attributes.end() ? kNone : found->second;
}

int64_t Node::integer(std::string_view attributeName, std::optional<int64_t> fallback) const {
  if (fallback && !has(attributeName)) return *fallback;
  return only(attribute(attributeName).integers, attributeName, "an integer");
}

float Node::number(std::string_view attributeName, float fallback) const {
  return has(attributeName) ? only(attribute(attributeName).floats, attributeName, "a float") : fallback;
}

std::string Node::text(std::string_view attributeName, std::string_view fallback) const {
  return has(attributeName) ? only(attribute(attributeName).strings, attributeName, "a string") : std::string(fallback);
}

std::string Node::describe() const {
  const std::string quoted = quote(op), kind = quoted.substr(1, quoted.size() - 2);
  if (!name.empty()) return fmt::format("node {} ({})", quote(name), kind);
  for (const std::string& output : outputs) {
    if (!output.empty()) return fmt::format("the {} node that gives {}", kind, quote(output));
  }
  return fmt::format("a {} node", kind);
}

void sortNodes(Graph& graph) {
  std::vector<Node>& nodes = graph.nodes;
  const Ancestry ancestry(graph);
  std::vector<std::vector<size_t>> readers(nodes.size());
  std::vector<size_t> awaited(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].inputs) {
      const Node* producer = ancestry.producer(name);
      if (!producer) continue;
      readers[producer - nodes.data()].push_back(i);
      ++awaited[i];
    }
    if (awaited[i] == 0) ready.push(i);
  }
  std::vector<Node> sorted;
  sorted.reserve(nodes.size());
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    sorted.push_back(std::move(nodes[next]));
    for (size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (awaited[i] > 0) sorted.push_back(std::move(nodes[i]));
  }
  nodes = std::move(sorted);
}

std::set<std::string> dropUnneededNodes(Graph& graph) {
  std::set<std::string> needed = Ancestry(graph).of(graph.outputs);
  const auto isUnneeded = [&](const std::string& name) { return !needed.contains(name); };
  std::erase_if(graph.nodes, [&](const Node& node) { return std::ranges::all_of(node.outputs, isUnneeded); });
  for (Node& node : graph.nodes) std::ranges::replace_if(node.outputs, isUnneeded, "");
  return needed;
}

Ancestry::Ancestry(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    for (const std::string& output : node.outputs) {
      if (!output.empty()) producers_[output] = &node;
    }
  }
}

const Node* Ancestry::producer(const std::string& tensor) const {
  const auto found = producers_.find(tensor);
  return found == producers_.end() ? nullptr : found->second;
}

std::set<std::string> Ancestry::of(Names tensors, Through through) const {
  std::set<std::string> found;
  std::set<const Node*> visited;
  while (!tensors.empty()) {
    const std::string tensor = std::move(tensors.back());
    tensors.pop_back();
    if (tensor.empty()) continue;
    found.insert(tensor);
    const Node* node = producer(tensor);
    if (!node || !visited.insert(node).second) continue;
    if (through == Through::Data && (node->op == "Shape" || node->op == "Size")) continue;
    tensors.insert(tensors.end(), node->inputs.begin(), node->inputs.end());
  }
  return found;
}

std::string literalName(std::string_view name) {
  constexpr size_t kLongest = 300;
  std::string text = "'";
  for (const unsigned char c : name.substr(0, kLongest)) {
    text += c >= ' ' && c <= '~' && c != '\'' ? std::string(1, static_cast<char>(c)) : fmt::format("\\x{:02x}", c);
  }
  return text + (name.size() > kLongest ? "...'" : "'");
}

}  // namespace rnnc::onnx
