#include <algorithm>
#include <cmath>
#include <random>
#include <ranges>

#include "frontend/onnx/loop_body.h"
#include "frontend/onnx/rewrites.h"
#include "frontend/onnx/stages.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

bool contains(const Names& names, std::string_view name) { return std::ranges::find(names, name) != names.end(); }

/// Checks that each tensor is defined once, above its readers. So there are no cycles.
std::set<std::string> tensorsOf(const Graph& graph) {
  std::set<std::string> defined;
  const auto define = [&](const std::string& name) {
    if (!name.empty() && !defined.insert(name).second) fail("two tensors are named {}", quote(name));
  };
  for (const auto& [name, value] : graph.constants) define(name);
  for (const std::string& name : graph.inputs) define(name);
  for (const Node& node : graph.nodes) {
    for (const std::string& name : node.inputs) {
      if (!name.empty() && !defined.contains(name))
        fail("{} reads {}, which nothing before it gives", node.describe(), quote(name));
    }
    for (const std::string& name : node.outputs) define(name);
  }
  return defined;
}

void cut(Graph& graph, const ImportOptions& options) {
  const std::set<std::string> tensors = tensorsOf(graph);
  if (!options.outputs.empty()) graph.outputs = options.outputs;
  if (graph.outputs.empty()) fail("the graph has no outputs");
  for (const Names* names : {&options.inputs, &std::as_const(graph).outputs}) {
    for (const std::string& name : *names) {
      if (tensors.contains(name)) continue;
      const std::vector<std::string_view> all(tensors.begin(), tensors.end());
      fail("the graph has no tensor named {}{}", quote(name), didYouMean(name, all));
    }
  }
  for (const std::string& name : options.inputs) {
    if (!contains(graph.inputs, name)) graph.inputs.push_back(name);
    graph.constants.erase(name);
    for (Node& node : graph.nodes) std::ranges::replace(node.outputs, name, "");
  }
}

/// An input becomes a constant, or a constant gets a new value.
void setConstant(Prepared& prepared, const std::string& name, const Tensor& tensor) {
  Graph& graph = prepared.graph;
  Declared declared = graph.declared[name];
  if (const auto old = graph.constants.find(name); old != graph.constants.end()) {
    declared.type = old->second.type;
    declared.format = old->second.format;
    declared.shape.emplace();
    for (const Axis& axis : old->second.axes) declared.shape->emplace_back(axis.size);
  }
  const auto fits = [](std::optional<int64_t> size, int64_t given) { return size.value_or(given) == given; };
  if (declared.shape && !std::ranges::equal(*declared.shape, tensor.shape(), fits)) {
    Axes axes;
    for (const std::optional<int64_t>& size : *declared.shape) axes.push_back(size ? Axis{*size} : Axis{1, "?"});
    fail("{} has shape {}, but the graph needs {}", quote(name), rnnc::toString(tensor.shape()), toString(axes));
  }
  if ((declared.type == Type::Float) != (tensor.dtype() == DType::F32)) {
    fail("{} must hold {}", quote(name), declared.type == Type::Float ? "floats" : "integers");
  }
  Value& constant = graph.constants[name] = Value::of(tensor, declared.type);
  constant.name = name;
  constant.format = declared.format;
  std::erase(graph.inputs, name);
  prepared.ignored.insert(name);
}

void takeGivenWeights(Prepared& prepared, const ImportOptions& options) {
  const Graph& graph = prepared.graph;
  const Tensors none;
  for (const auto& [name, tensor] : options.weights ? *options.weights : none) {
    if (!graph.constants.contains(name) && !contains(graph.inputs, name)) {
      fail("the weights have {}, but the graph has no such constant or input; an ONNX model brings its own weights",
           quote(name));
    }
    if (options.arguments && options.arguments->contains(name)) fail("{} is given twice", quote(name));
    setConstant(prepared, name, tensor);
  }
  for (const auto& [name, tensor] : options.arguments ? *options.arguments : none) {
    if (options.fixed.contains(name)) fail<UsageError>("{} is fixed, so a call cannot give it", quote(name));
    if (graph.constants.contains(name)) setConstant(prepared, name, tensor);
  }
}

Tensor tensorOfNumbers(const std::string& name, const Declared& declared, const std::vector<double>& numbers) {
  std::vector<int64_t> sizes;
  if (!declared.shape && numbers.size() != 1) sizes = {std::ssize(numbers)};
  for (size_t axis = 0; declared.shape && axis < declared.shape->size(); ++axis) {
    sizes.push_back((*declared.shape)[axis].value_or(declared.shape->size() == 1 ? std::ssize(numbers) : 1));
  }
  checkGrowth(fixedAxes(sizes));
  Tensor tensor(sizes, declared.type == Type::Float ? DType::F32 : DType::I64);
  if (numbers.size() != 1 && std::ssize(numbers) != tensor.shape().elements()) {
    fail<UsageError>("input {} has shape {}, but is fixed at {}", quote(name), describeShape(declared),
                     rnnc::countOf(std::ssize(numbers), "number"));
  }
  for (int64_t i = 0; i < tensor.shape().elements(); ++i) {
    const double number = numbers[numbers.size() == 1 ? 0 : i];
    if (declared.type == Type::Float) {
      tensor.floats()[i] = static_cast<float>(number);
      continue;
    }
    const bool fits = declared.type == Type::Bool
                          ? number == 0 || number == 1
                          : number == std::trunc(number) && number >= static_cast<double>(declared.format.least) &&
                                number <= static_cast<double>(declared.format.most);
    if (!fits) fail<UsageError>("input {} is fixed at {}, which its type does not hold", quote(name), number);
    tensor.integers()[i] = number >= 0x1p63 ? INT64_MAX : static_cast<int64_t>(number);
  }
  return tensor;
}

void takeFixedInputs(Prepared& prepared, const ImportOptions& options) {
  Graph& graph = prepared.graph;
  for (const auto& [name, numbers] : options.fixed) {
    if (options.weights && options.weights->contains(name)) fail<UsageError>("{} is given twice", quote(name));
    if (!contains(graph.inputs, name)) {
      const std::vector<std::string_view> all(graph.inputs.begin(), graph.inputs.end());
      fail<UsageError>("the graph has no input named {} to fix{}", quote(name),
                       didYouMean(name, all, "it has " + quoteAll(all)));
    }
    setConstant(prepared, name, tensorOfNumbers(name, graph.declared[name], numbers));
  }
}

/// Exporters build a state of zeros from the shape of some earlier tensor, or with the batch size of their example.
/// Without those nodes the graph can be cut anywhere, and takes any batch.
void dropZeroStates(Graph& graph) {
  static const std::set<std::string_view> kMoves{"Cast",  "Expand", "Gather",  "Identity",  "Reshape",  "Slice",
                                                 "Split", "Tile",   "Squeeze", "Transpose", "Unsqueeze"};
  std::set<std::string> zeros;
  for (const auto& [name, value] : graph.constants) {
    if (value.uniformNumber() == 0) zeros.insert(name);
  }
  const auto isZero = [&](const std::string& name) { return zeros.contains(name); };
  for (Node& node : graph.nodes) {
    const bool fills =
        node.op == "ConstantOfShape" && node.attribute("value").tensor.value_or(Value::scalar(0)).uniformNumber() == 0;
    if (fills || (kMoves.contains(node.op) && isZero(node.input(0))) ||
        (node.op == "Concat" && std::ranges::all_of(node.inputs, isZero))) {
      zeros.insert(node.outputs.begin(), node.outputs.end());
      zeros.erase("");
    }
    for (size_t state : {kInitialH, kInitialC}) {
      if (node.isRecurrent() && isZero(node.input(state))) node.inputs[state].clear();
    }
  }
}

void dropUnneeded(Prepared& prepared, const FedPairs& feeds) {
  Graph& graph = prepared.graph;
  std::set<std::string> needed = dropUnneededNodes(graph);
  for (const FedPair& pair : feeds) needed.insert(pair.input);
  const auto isUnneeded = [&](const std::string& name) { return !needed.contains(name); };
  std::ranges::copy_if(graph.inputs, std::inserter(prepared.ignored, prepared.ignored.end()), isUnneeded);
  std::erase_if(graph.inputs, isUnneeded);
}

/// Numbers with no pattern, so that the cell is the same as for any real weights.
Tensor standIn(const Graph& graph, const std::string& name, int64_t& budget) {
  const auto declared = graph.declared.find(name);
  std::vector<int64_t> sizes;
  const bool hasRank = declared != graph.declared.end() && declared->second.shape;
  for (size_t i = 0; hasRank && i < declared->second.shape->size(); ++i)
    sizes.push_back((*declared->second.shape)[i].value_or(0));
  budget -= Shape(sizes).elements();
  if (!hasRank || Shape(sizes).elements() == 0 || budget < 0) {
    fail("the graph has the weight {} as an input, so it must be given with the weights", quote(name));
  }
  Tensor tensor(sizes);
  std::minstd_rand random(budget);
  for (float& number : tensor.floats()) number = std::uniform_real_distribution(-0.1F, 0.1F)(random);
  return tensor;
}

void takeWeightInputs(Prepared& prepared, const ImportOptions& options) {
  const Graph& graph = prepared.graph;
  Names operands, sequences;
  for (const Node& node : graph.nodes) {
    if (!node.isRecurrent()) continue;
    if (sequences.empty()) sequences.push_back(node.input(kX));
    for (size_t input : {kW, kR, kBias, kPeepholes}) operands.push_back(node.input(input));
  }
  const Ancestry ancestry(graph);
  const std::set<std::string> weights = ancestry.of(operands, Ancestry::Through::Data), data = ancestry.of(sequences);
  int64_t budget = 1 << 23;
  for (const std::string& name : Names(graph.inputs)) {
    if (!weights.contains(name) || data.contains(name)) continue;
    const bool isGiven = options.arguments && options.arguments->contains(name);
    if (!isGiven) prepared.missingWeights.push_back(name);
    setConstant(prepared, name, isGiven ? options.arguments->at(name) : standIn(graph, name, budget));
  }
}

/// What a recurrent node implies of its input.
std::optional<Declared> impliedBy(const Graph& graph, const Node& node, size_t input) {
  const auto lastSize = [&](size_t weight) -> std::optional<int64_t> {
    const auto found = graph.constants.find(node.input(weight));
    if (found == graph.constants.end() || found->second.axes.empty()) return std::nullopt;
    return found->second.axes.back().size;
  };
  using Sizes = std::vector<std::optional<int64_t>>;
  if (input == kX) return Declared{Type::Float, Sizes{{}, {}, lastSize(kW)}};
  if (input == kSequenceLens) return Declared{Type::Integer, Sizes(1)};
  if (input != kInitialH && input != kInitialC) return std::nullopt;
  Sizes sizes{node.attribute("direction").strings == Names{"bidirectional"} ? 2 : 1, {}, lastSize(kR)};
  if (node.attribute("layout").integers == std::vector<int64_t>{1}) std::swap(sizes[0], sizes[1]);
  return Declared{Type::Float, sizes};
}

/// The same of the tensor before the nodes that only transpose it.
std::string beforeTransposes(const Ancestry& ancestry, std::string tensor, Declared& implied) {
  for (const Node* node = ancestry.producer(tensor); node && node->op == "Transpose";
       node = ancestry.producer(tensor)) {
    const std::vector<int64_t>& order = node->attribute("perm").integers;
    if (!std::ranges::is_permutation(order, std::views::iota(0, static_cast<int>(implied.shape->size())))) break;
    const auto after = *implied.shape;
    for (size_t axis = 0; axis < order.size(); ++axis) (*implied.shape)[order[axis]] = after[axis];
    tensor = node->input(0);
  }
  return tensor;
}

void completeShapes(Graph& graph) {
  for (const std::string& input : graph.inputs) graph.declared.try_emplace(input);
  const Ancestry ancestry(graph);
  for (const Node& node : graph.nodes) {
    for (size_t input = 0; node.isRecurrent() && input < node.inputs.size(); ++input) {
      std::optional<Declared> implied = impliedBy(graph, node, input);
      if (!implied) continue;
      Declared& declared = graph.declared[beforeTransposes(ancestry, node.inputs[input], *implied)];
      if (!declared.shape) declared = {implied->type, implied->shape, declared.format};
      for (size_t i = 0; i < std::min(declared.shape->size(), implied->shape->size()); ++i) {
        if (!(*declared.shape)[i]) (*declared.shape)[i] = (*implied->shape)[i];
      }
    }
  }
}

void checkSize(const Graph& graph) {
  constexpr size_t kMaxNodes = 20'000;
  if (graph.nodes.size() > kMaxNodes) {
    fail("the graph's outputs need {} nodes; the limit is {}", graph.nodes.size(), kMaxNodes);
  }
}

/// Gives a MatMul the bias that the next node adds, so that the two become one Linear layer.
void fuseBiases(Graph& graph) {
  std::map<std::string, int> readers;
  std::map<std::string, Node*> products;
  for (const std::string& name : graph.outputs) ++readers[name];
  for (Node& node : graph.nodes) {
    for (const std::string& name : node.inputs) ++readers[name];
    if (node.op == "MatMul" && node.inputs.size() == 2) products[node.outputs[0]] = &node;
  }
  for (Node& node : graph.nodes) {
    for (size_t side = 0; side < 2 && node.op == "Add" && node.inputs.size() == 2; ++side) {
      const std::string product = node.inputs[side], bias = node.inputs[1 - side];
      if (!products.contains(product) || readers[product] != 1 || !graph.constants.contains(bias) || node.has("axis"))
        continue;
      products[product]->inputs.push_back(bias);
      node.op = "Identity";
      node.inputs = {product};
    }
  }
}

}  // namespace

Prepared prepare(Graph graph, const ImportOptions& options) {
  constexpr size_t kMaxInputs = 1024;
  if (graph.inputs.size() > kMaxInputs)
    fail("the graph has {} inputs; the limit is {}", graph.inputs.size(), kMaxInputs);
  Prepared prepared{std::move(graph)};
  cut(prepared.graph, options);
  setSizes(prepared.graph, options.sizes);
  takeFixedInputs(prepared, options);
  takeGivenWeights(prepared, options);
  checkPairs(prepared.graph, options.feeds);
  prepared.inputs = prepared.graph.inputs;
  dropZeroStates(prepared.graph);
  simplifyLoopConditions(prepared.graph);
  findAssignments(prepared.graph);
  findUnfolds(prepared.graph);
  dropUnneeded(prepared, options.feeds);
  refuseUnknownOps(prepared.graph);
  checkSize(prepared.graph);
  takeWeightInputs(prepared, options);
  std::erase_if(prepared.inputs, [&](const std::string& name) { return prepared.graph.constants.contains(name); });
  completeShapes(prepared.graph);
  fuseBiases(prepared.graph);
  foldScales(prepared.graph);
  return prepared;
}

}  // namespace rnnc::onnx
