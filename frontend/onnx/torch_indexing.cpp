#include "frontend/onnx/rewrites.h"

namespace rnnc::onnx {
namespace {

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph), ancestry_(graph) {}

  /// The node that makes a tensor, if it is of this op. Casts of integers and Identity do not count.
  const Node* made(const std::string& tensor, std::string_view op) const {
    constexpr int64_t kInt64 = 7;
    const auto passes = [](const Node& node) {
      return node.op == "Identity" || (node.op == "Cast" && node.attribute("to").integers == std::vector{kInt64});
    };
    const Node* node = ancestry_.producer(tensor);
    while (node && passes(*node)) node = ancestry_.producer(node->input(0));
    return node && node->op == op ? node : nullptr;
  }

  /// Empty unless it is a constant of integers.
  std::vector<int64_t> numbers(const std::string& tensor) const {
    const auto found = graph_.constants.find(tensor);
    std::vector<int64_t> numbers;
    if (found == graph_.constants.end() || !found->second.integers()) return numbers;
    for (const Integer& integer : *found->second.integers()) numbers.push_back(integer.offset);
    return numbers;
  }

  /// The index for each axis, before they are broadcast and stacked.
  Names columnsOf(const std::string& indices) const {
    const std::vector<int64_t> last{-1};
    const Node* stack = made(indices, "Concat");
    if (!stack || stack->attribute("axis").integers != last) return {};
    Names columns;
    for (const std::string& part : stack->inputs) {
      const Node* column = made(part, "Unsqueeze");
      if (!column || (column->attribute("axes").integers != last && numbers(column->input(1)) != last)) return {};
      const Node* broadcast = made(column->input(0), "Expand");
      if (!broadcast) return {};
      columns.push_back(broadcast->input(0));
    }
    return columns;
  }

  /// If the index lists all of an axis of `data`, how many axes of size 1 it has behind that list.
  std::optional<int64_t> listsAll(const std::string& index, const std::string& data, int64_t axis) const {
    const Node* reshape = made(index, "Reshape");
    const Node* range = reshape ? made(reshape->input(0), "Range") : nullptr;
    const Node* size = range ? made(range->input(1), "Gather") : nullptr;
    const Node* shape = size ? made(size->input(0), "Shape") : nullptr;
    const auto is = [&](const std::string& tensor, int64_t number) { return numbers(tensor) == std::vector{number}; };
    if (!shape || shape->input(0) != data || !shape->attributes.empty() || !is(size->input(1), axis) ||
        !is(range->input(0), 0) || !is(range->input(2), 1)) {
      return std::nullopt;
    }
    const std::vector<int64_t> sizes = numbers(reshape->input(1));
    const int64_t ones = std::ranges::count(sizes, 1);
    return !sizes.empty() && sizes[0] == -1 && ones + 1 == std::ssize(sizes) ? std::optional(ones) : std::nullopt;
  }

 private:
  const Graph& graph_;
  Ancestry ancestry_;
};

}  // namespace

void findUnfolds(Graph& graph) {
  const Matcher matcher(graph);
  for (Node& node : graph.nodes) {
    const Node* sum = node.op == "Gather" ? matcher.made(node.input(1), "Add") : nullptr;
    const Node* column = sum ? matcher.made(sum->input(0), "Unsqueeze") : nullptr;
    const Node* range = column ? matcher.made(column->input(0), "Range") : nullptr;
    if (!range || matcher.numbers(column->input(1)) != Dims{1} || matcher.numbers(range->input(0)) != Dims{0}) continue;
    const Dims places = matcher.numbers(sum->input(1)), step = matcher.numbers(range->input(2));
    if (places.empty() || std::ranges::min(places) < 0 || step.size() != 1 || step[0] < 1 ||
        graph.constants.at(sum->input(1)).axes != Axes{{1}, {std::ssize(places)}}) {
      continue;
    }
    node.inputs = {node.input(0), sum->input(1), range->input(1), range->input(2)};
    node.attributes[std::string(kUnfolds)];
  }
}

void findAssignments(Graph& graph) {
  const Matcher matcher(graph);
  for (Node& node : graph.nodes) {
    if (node.op != "ScatterND") continue;
    const Names columns = matcher.columnsOf(node.input(1));
    const Node* updates = matcher.made(node.input(2), "Reshape");
    int64_t whole = 0, behind = 0;
    for (; whole + 1 < std::ssize(columns); ++whole) {
      const std::optional<int64_t> ones = matcher.listsAll(columns[whole], node.input(0), whole);
      if (!ones || (whole > 0 && *ones != behind - 1)) break;
      behind = *ones;
    }
    if (whole == 0 || !updates) continue;
    node.inputs = {node.input(0), updates->input(0)};
    node.inputs.insert(node.inputs.end(), columns.begin() + whole, columns.end());
    node.attributes[std::string(kWholeAxes)].integers = {whole};
    node.attributes[std::string(kIndexRank)].integers = {behind};
  }
}

}  // namespace rnnc::onnx
