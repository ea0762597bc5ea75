#include <algorithm>
#include <cmath>

#include "frontend/onnx/rewrites.h"

namespace rnnc::onnx {
namespace {

/// Where the channels of a convolution's or a product's result lie.
struct Channels {
  int64_t count;
  /// How many axes come after them.
  int64_t behind;
  /// The result has at least so many axes, and just so many if `isRankKnown`.
  int64_t rank;
  bool isRankKnown;
};

/// `x * factor + term`, for each channel.
struct Affine {
  std::vector<double> factors, terms;
};

class Folder {
 public:
  explicit Folder(Graph& graph) : graph_(graph) {
    for (const std::string& name : graph.outputs) readers_[name].push_back(nullptr);
    for (Node& node : graph.nodes) {
      for (const std::string& name : node.inputs) readers_[name].push_back(&node);
      if (node.op == "Identity" && node.outputs.size() == 1) {
        if (const Value* value = constant(node.input(0))) aliases_[node.outputs[0]] = value;
      }
    }
  }

  void foldInto(Node& node) {
    const Value *weight = constant(node.input(1)), *bias = constant(node.input(2));
    if (!weight || (!bias && !node.input(2).empty()) || node.outputs.size() != 1) return;
    // A weight that other nodes read stays one param.
    if (!graph_.constants.contains(node.input(1)) || readers_[node.input(1)].size() > 1) return;
    std::optional<Channels> channels = channelsOf(node, *weight);
    if (!channels || (bias && bias->axes != Axes{{channels->count}})) return;

    Affine whole{std::vector(channels->count, 1.0), std::vector(channels->count, 0.0)};
    if (bias) std::ranges::copy(*bias->floats(), whole.terms.begin());
    std::vector<std::pair<Node*, std::string>> folded;
    for (std::string tensor = node.outputs[0]; Node* next = onlyReader(tensor); tensor = next->outputs[0]) {
      if (passes(*next, *channels)) continue;
      const std::optional<Affine> step = affineOf(*next, tensor, *channels);
      if (!step) break;
      for (int64_t i = 0; i < channels->count; ++i) {
        whole.factors[i] *= step->factors[i];
        whole.terms[i] = whole.terms[i] * step->factors[i] + step->terms[i];
      }
      folded.emplace_back(next, tensor);
    }
    if (folded.empty() || !rescale(node, *weight, whole)) return;
    for (auto& [next, tensor] : folded) *next = {"Identity", next->name, {tensor}, {next->outputs[0]}, {}};
  }

 private:
  /// Null unless it is a constant of f32.
  const Value* constant(const std::string& name) const {
    if (const auto alias = aliases_.find(name); alias != aliases_.end()) return alias->second;
    const auto found = graph_.constants.find(name);
    const bool fits = found != graph_.constants.end() && found->second.floats() && found->second.format == Format();
    return fits && found->second.count() > 0 ? &found->second : nullptr;
  }

  Node* onlyReader(const std::string& tensor) {
    const std::vector<Node*>& readers = readers_[tensor];
    return !tensor.empty() && readers.size() == 1 && readers[0] && readers[0]->outputs.size() == 1 ? readers[0]
                                                                                                   : nullptr;
  }

  static bool isSet(const Node& node, std::string_view attribute) {
    return node.has(attribute) && node.attribute(attribute).integers != std::vector<int64_t>{0};
  }

  static int64_t groupsOf(const Node& node) {
    const std::vector<int64_t>& groups = node.attribute("group").integers;
    return groups.empty() ? 1 : groups[0];
  }

  std::optional<Channels> channelsOf(const Node& node, const Value& weight) const {
    const int64_t rank = weight.rank();
    if (node.op == "Conv" && rank > 2) return Channels{weight.axes[0].size, rank - 2, rank, true};
    if (node.op == "ConvTranspose" && rank > 2 && groupsOf(node) > 0 && weight.axes[0].size % groupsOf(node) == 0) {
      return Channels{weight.axes[1].size * groupsOf(node), rank - 2, rank, true};
    }
    if (node.op == "MatMul" && rank == 2) return Channels{weight.axes[1].size, 0, 1, false};
    const bool scalesBias = node.has("beta") && node.attribute("beta").floats != Floats{1};
    if (node.op != "Gemm" || rank != 2 || scalesBias) return std::nullopt;
    constexpr int64_t kOpsetOfAnyRank = 29;
    const bool isMatrix = graph_.opset < kOpsetOfAnyRank;
    return Channels{weight.axes[isSet(node, "transB") ? 0 : 1].size, 0, isMatrix ? 2 : 1, isMatrix};
  }

  /// Follows the channels through a node that only moves them.
  static bool passes(const Node& node, Channels& channels) {
    if (node.op != "Transpose") return node.op == "Identity";
    const std::vector<int64_t>& order = node.attribute("perm").integers;
    const auto place = std::ranges::find(order, std::ssize(order) - 1 - channels.behind);
    if (place == order.end()) return false;
    channels = {channels.count, order.end() - place - 1, std::ssize(order), true};
    return true;
  }

  std::optional<Affine> normOf(const Node& node, const Channels& channels) const {
    if (!channels.isRankKnown || channels.behind != channels.rank - 2 || isSet(node, "training_mode")) return {};
    std::vector<Floats> lists;
    for (size_t input = 1; input <= 4; ++input) {
      const Value* list = constant(node.input(input));
      if (!list || list->axes != Axes{{channels.count}}) return {};
      lists.push_back(*list->floats());
    }
    const Floats &gain = lists[0], &bias = lists[1], &mean = lists[2], &variance = lists[3];
    const Floats& epsilon = node.attribute("epsilon").floats;
    Affine affine;
    for (int64_t i = 0; i < channels.count; ++i) {
      affine.factors.push_back(gain[i] / std::sqrt(double{variance[i]} + (epsilon.empty() ? 1e-5F : epsilon[0])));
      affine.terms.push_back(bias[i] - mean[i] * affine.factors[i]);
    }
    return affine;
  }

  std::optional<Affine> affineOf(const Node& node, const std::string& tensor, const Channels& channels) const {
    const bool isFirst = node.input(0) == tensor, adds = node.op == "Add" || node.op == "Sub";
    if (node.op == "BatchNormalization" && isFirst) return normOf(node, channels);
    const bool commutes = node.op == "Add" || node.op == "Mul";
    if ((!commutes && !(isFirst && (adds || node.op == "Div"))) || !node.attributes.empty()) return {};
    const Value* other = constant(node.input(isFirst ? 1 : 0));
    if (!other || other->rank() > channels.rank) return {};
    const bool isForEach = other->count() == channels.count && other->rank() > channels.behind &&
                           other->axes.end()[-1 - channels.behind].size == channels.count;
    if (other->count() != 1 && !isForEach) return {};
    Affine affine;
    for (int64_t i = 0; i < channels.count; ++i) {
      const double number = (*other->floats())[isForEach ? i : 0];
      affine.factors.push_back(adds ? 1 : commutes ? number : 1 / number);
      affine.terms.push_back(!adds ? 0 : commutes ? number : -number);
    }
    // One divisor for all may be the graph's fixed T, which the cell must be able to follow.
    return other->isUniform() && std::abs(affine.factors[0]) < 1 ? std::nullopt : std::optional(affine);
  }

  /// Declines if a number would leave the range of f32.
  bool rescale(Node& node, const Value& weight, const Affine& affine) {
    const int64_t rows = weight.axes[0].size, columns = weight.axes[1].size, taps = weight.count() / rows / columns;
    const bool hasRowForEach = node.op == "Conv" || (node.op == "Gemm" && isSet(node, "transB"));
    const int64_t rowsInGroup = node.op == "ConvTranspose" ? rows / groupsOf(node) : rows;
    Floats numbers = *weight.floats();
    for (int64_t i = 0; i < weight.count(); ++i) {
      const int64_t row = i / taps / columns, column = i / taps % columns;
      const double factor = affine.factors[hasRowForEach ? row : row / rowsInGroup * columns + column];
      numbers[i] = static_cast<float>(numbers[i] * factor);
    }
    const Floats terms(affine.terms.begin(), affine.terms.end());
    const auto isFinite = [](float number) { return std::isfinite(number); };
    const auto isModerate = [](double factor) { return factor == 0 || std::abs(factor) > 1e-12; };
    if (!std::ranges::all_of(numbers, isFinite) || !std::ranges::all_of(terms, isFinite) ||
        !std::ranges::all_of(affine.factors, isModerate)) {
      return false;
    }
    const std::string name = node.input(1);
    if (numbers != *weight.floats()) node.inputs[1] = add(name + " scaled", weight.axes, std::move(numbers));
    if (node.input(2).empty() && terms == Floats(terms.size())) return true;
    node.inputs.resize(3);
    node.inputs[2] =
        add(node.inputs[2].empty() ? name + " shift" : node.inputs[2] + " shifted", {{std::ssize(terms)}}, terms);
    return true;
  }

  std::string add(std::string name, const Axes& axes, Floats numbers) {
    while (graph_.constants.contains(name) || readers_.contains(name)) name += '_';
    Value& value = graph_.constants[name] = Value::of(axes, std::move(numbers), Type::Float);
    value.name = name;
    return name;
  }

  Graph& graph_;
  /// Null stands for an output of the graph.
  std::map<std::string, std::vector<Node*>> readers_;
  /// Exporters keep equal constants once, and give them their other names with Identity.
  std::map<std::string, const Value*> aliases_;
};

}  // namespace

void foldScales(Graph& graph) {
  Folder folder(graph);
  for (Node& node : graph.nodes) folder.foldInto(node);
}

}  // namespace rnnc::onnx
