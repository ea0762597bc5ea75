// Decodes a model's graphs and nodes, and writes out the calls of its local functions.
#include <algorithm>

#include "frontend/onnx/schema.h"
#include "frontend/onnx/tensor_reader.h"
#include "frontend/onnx/wire.h"
#include "support/files.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

// What a string takes besides its characters.
constexpr size_t kTextBytes = 32;

namespace fs = std::filesystem;
using namespace schema;

constexpr uint64_t kMaxFileBytes = uint64_t{1} << 31;  // Protobuf's own limit.
/// Of nodes, attributes, tensors and names together. It bounds the memory that a small file can claim.
constexpr int64_t kMaxParts = 400'000;
constexpr int kMaxGraphDepth = 8, kMaxCallDepth = 64;
/// What the calls of local functions may come to.
constexpr size_t kMaxInlinedBytes = size_t{1} << 26;

bool isStandard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

Declared readDeclared(std::string_view valueInfo) {
  std::string_view type = findBytes(valueInfo, ValueInfoProto::type).value_or("");
  Declared declared;
  if (const auto sequence = findBytes(type, TypeProto::sequence_type)) {
    declared.isSequence = true;
    type = findBytes(*sequence, TypeProto::elem_type).value_or("");
  }
  const std::string_view tensor = findBytes(type, TypeProto::tensor_type).value_or("");
  if (const auto element = findElementType(findInteger(tensor, TypeProto::elem_type).value_or(0))) {
    declared.type = element->type;
    declared.format = element->format;
  }
  if (const auto shape = findBytes(tensor, TypeProto::shape)) {
    declared.shape.emplace();
    forEachField(*shape, [&](const Field& field) {
      if (field.number != TypeProto::dim) return;
      if (declared.shape->size() == Shape::kMaxRank) fail("a tensor has more than {} axes", Shape::kMaxRank);
      const std::optional<int64_t> size = findInteger(field.bytes(), TypeProto::dim_value);
      declared.shape->push_back(size >= 0 ? size : std::nullopt);
      declared.sizeNames.push_back(textOf(field.bytes(), TypeProto::dim_param));
    });
  }
  return declared;
}

Value valueOfConstantNode(const Node& node) {
  if (node.attributes.size() != 1 || node.outputs.size() != 1) fail("{} is malformed", node.describe());
  const auto& [name, attribute] = *node.attributes.begin();
  if (attribute.tensor) return *attribute.tensor;
  const bool isList = name.ends_with('s');
  const auto shapeOf = [&](size_t count) { return isList ? Shape{static_cast<int64_t>(count)} : Shape(); };
  if (name.starts_with("value_float")) {
    return Value::of(Tensor::ofFloats(shapeOf(attribute.floats.size()), attribute.floats), Type::Float);
  }
  if (!name.starts_with("value_int")) fail("{} holds a {}, which rnnc does not read", node.describe(), quote(name));
  return Value::of(Tensor::ofIntegers(shapeOf(attribute.integers.size()), attribute.integers), Type::Integer);
}

void addCaptures(Node& node) {
  std::set<std::string> captures;
  for (const auto& [name, attribute] : node.attributes) {
    if (!attribute.graph) continue;
    const Graph& graph = *attribute.graph;
    const Ancestry ancestry(graph);
    const std::set<std::string> inputs(graph.inputs.begin(), graph.inputs.end());
    for (const std::string& tensor : ancestry.of(graph.outputs)) {
      if (!ancestry.producer(tensor) && !graph.constants.contains(tensor) && !inputs.contains(tensor)) {
        captures.insert(tensor);
      }
    }
  }
  node.inputs.insert(node.inputs.end(), captures.begin(), captures.end());
  node.captures = captures.size();
}

void addConstant(Graph& graph, const std::string& name, Value value) {
  value.name = name;
  if (!graph.constants.emplace(name, std::move(value)).second) fail("two tensors are named {}", quote(name));
}

/// Where nodes are read: in the model's graph, or in one call of a local function.
struct Scope {
  /// The call, whose attributes the function's nodes refer to.
  const Node* call = nullptr;
  /// The caller's tensors for the function's inputs and outputs. Its other tensors get a prefix.
  std::map<std::string, std::string, std::less<>> tensors = {};
  std::string prefix = {};
  int graphDepth = 0, callDepth = 0;

  std::string tensor(std::string_view name) const {
    const auto found = tensors.find(name);
    return found != tensors.end() ? found->second : name.empty() ? "" : prefix + std::string(name);
  }
};

class Reader {
 public:
  explicit Reader(fs::path model) : tensors_(std::move(model)) {}

  Graph readModel(std::string_view model) {
    const auto body = findBytes(model, ModelProto::graph);
    if (!body) fail("this is not an ONNX model: it has no graph");
    int64_t opset = 0;
    const auto readOpset = [](const Field& field, int64_t& version) {
      if (!isStandard(textOf(field.bytes(), OperatorSetIdProto::domain))) return;
      version = findInteger(field.bytes(), OperatorSetIdProto::version).value_or(0);
    };
    int64_t opsetOfFunctions = 0;
    forEachField(model, [&](const Field& field) {
      if (field.number == ModelProto::opset_import) readOpset(field, opset);
      if (field.number != ModelProto::functions) return;
      const std::string_view function = counted(field);
      functions_[{textOf(function, FunctionProto::domain), textOf(function, FunctionProto::name),
                  textOf(function, FunctionProto::overload)}] = function;
      forEachField(function, [&](const Field& part) {
        if (part.number == FunctionProto::opset_import) readOpset(part, opsetOfFunctions);
      });
    });
    Graph graph = readBody(*body, {});
    graph.opset = opset != 0 ? opset : opsetOfFunctions;
    if (graph.opset == 0) fail("the model names no opset; the file may be cut short");
    graph.dataFiles = tensors_.files();
    return graph;
  }

 private:
  std::string_view counted(const Field& field) {
    if (++parts_ > kMaxParts) fail("the graph has more than {} nodes, attributes, tensors and names", kMaxParts);
    return field.bytes();
  }

  Graph readBody(std::string_view body, const Scope& scope) {
    if (scope.graphDepth > kMaxGraphDepth) fail("If, Loop and Scan nodes are nested more than {} deep", kMaxGraphDepth);
    Graph graph;
    // Exporters leave behind tensors of any type, such as strings, that no node reads.
    std::map<std::string, std::string_view> unreadable;
    forEachField(body, [&](const Field& field) {
      switch (field.number) {
        case GraphProto::node: return addNode(graph, counted(field), scope);
        case GraphProto::initializer: {
          const std::string name = scope.tensor(textOf(counted(field), TensorProto::name));
          if (findElementType(findInteger(field.bytes(), TensorProto::data_type).value_or(0))) {
            return addConstant(graph, name, tensors_.read(field.bytes()));
          }
          unreadable[name] = field.bytes();
          return;
        }
        case GraphProto::sparse_initializer: {
          const std::string_view values = findBytes(counted(field), SparseTensorProto::values).value_or("");
          return addConstant(graph, scope.tensor(textOf(values, TensorProto::name)),
                             tensors_.read(values, field.bytes()));
        }
        case GraphProto::input:
        case GraphProto::output:
        case GraphProto::value_info: {
          const std::string name = scope.tensor(textOf(counted(field), ValueInfoProto::name));
          if (field.number == GraphProto::input) graph.inputs.push_back(name);
          if (field.number == GraphProto::output) graph.outputs.push_back(name);
          if (field.number == GraphProto::input || !graph.declared.contains(name)) {
            graph.declared[name] = readDeclared(field.bytes());
          }
          return;
        }
        default: return;
      }
    });
    std::erase_if(graph.inputs,
                  [&](const std::string& name) { return graph.constants.contains(name) || unreadable.contains(name); });
    sortNodes(graph);
    if (scope.graphDepth > 0) dropUnneededNodes(graph);
    for (const std::string& name : unreadable.empty() ? std::set<std::string>() : Ancestry(graph).of(graph.outputs)) {
      if (unreadable.contains(name)) tensors_.read(unreadable.at(name));
    }
    return graph;
  }

  void addNode(Graph& graph, std::string_view message, const Scope& scope) {
    Node node = readNode(message, scope);
    const std::string domain = textOf(message, NodeProto::domain);
    const auto function = functions_.find({domain, node.op, textOf(message, NodeProto::overload)});
    if (function != functions_.end()) return addCall(graph, std::move(node), function->second, scope);
    if (!isStandard(domain)) node.op = domain + "." + node.op;
    if (node.op == "Constant") {
      Value value = valueOfConstantNode(node);
      return addConstant(graph, node.outputs.front(), std::move(value));
    }
    addCaptures(node);
    graph.nodes.push_back(std::move(node));
  }

  void addCall(Graph& graph, Node call, std::string_view function, const Scope& outer) {
    if (outer.callDepth == kMaxCallDepth) {
      fail("{}: local functions call each other more than {} deep", call.describe(), kMaxCallDepth);
    }
    constexpr size_t kLongestName = 200;
    call.name = (call.name.empty() ? call.op : call.name).substr(0, kLongestName);
    Scope scope{&call, {}, fmt::format("{}#{}/", call.name, ++calls_), outer.graphDepth, outer.callDepth + 1};
    countInlined(function.size());
    Names outputs;
    size_t inputs = 0;
    forEachField(function, [&](const Field& field) {
      if (field.number == FunctionProto::input) scope.tensors[std::string(counted(field))] = call.input(inputs++);
      if (field.number == FunctionProto::output) outputs.emplace_back(counted(field));
      if (field.number != FunctionProto::attribute_proto) return;
      const std::string name = textOf(counted(field), AttributeProto::name);
      if (!call.has(name)) call.attributes[name] = readAttribute(field.bytes(), {.graphDepth = outer.graphDepth});
    });
    if (call.inputs.size() > inputs || call.outputs.size() > outputs.size()) {
      fail("{} has more inputs or outputs than its function", call.describe());
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].empty() || scope.tensors.emplace(outputs[i], call.outputs[i]).second) continue;
      graph.nodes.push_back({"Identity", call.name, {scope.tensor(outputs[i])}, {call.outputs[i]}, {}});
    }
    forEachField(function, [&](const Field& field) {
      if (field.number == FunctionProto::node) addNode(graph, counted(field), scope);
    });
  }

  void countInlined(size_t bytes) {
    inlinedBytes_ += bytes;
    if (inlinedBytes_ > kMaxInlinedBytes) {
      fail("the calls of its local functions come to more than {} bytes", kMaxInlinedBytes);
    }
  }

  Node readNode(std::string_view message, const Scope& scope) {
    Node node;
    node.name = textOf(message, NodeProto::name);
    node.op = textOf(message, NodeProto::op_type);
    if (scope.call) node.name = scope.call->name + "/" + (node.name.empty() ? node.op : node.name);
    forEachField(message, [&](const Field& field) {
      if (field.number == NodeProto::input || field.number == NodeProto::output) {
        Names& names = field.number == NodeProto::input ? node.inputs : node.outputs;
        names.push_back(scope.tensor(counted(field)));
        if (scope.call) countInlined(names.back().size());
      }
      if (field.number != NodeProto::attribute) return;
      const std::string name = textOf(counted(field), AttributeProto::name);
      const std::string referred = textOf(field.bytes(), AttributeProto::ref_attr_name);
      if (referred.empty()) {
        node.attributes[name] = readAttribute(field.bytes(), scope);
      } else if (scope.call && scope.call->has(referred)) {
        const Attribute& attribute = node.attributes[name] = scope.call->attribute(referred);
        countInlined(attribute.integers.size() * sizeof(int64_t) + attribute.floats.size() * sizeof(float));
        for (const std::string& text : attribute.strings) countInlined(kTextBytes + text.size());
      }
    });
    return node;
  }

  Attribute readAttribute(std::string_view message, const Scope& scope) {
    Attribute attribute;
    std::string floats;
    forEachField(message, [&](const Field& field) {
      switch (field.number) {
        case AttributeProto::i:
        case AttributeProto::ints: field.forEachInteger([&](int64_t n) { attribute.integers.push_back(n); }); break;
        case AttributeProto::f:
        case AttributeProto::floats: floats += field.fixedBytes(Wire::fixed32); break;
        case AttributeProto::s:
        case AttributeProto::strings: attribute.strings.emplace_back(counted(field)); break;
        case AttributeProto::t: attribute.tensor = tensors_.read(counted(field)); break;
        case AttributeProto::sparse_tensor:
          attribute.tensor =
              tensors_.read(findBytes(counted(field), SparseTensorProto::values).value_or(""), field.bytes());
          break;
        case AttributeProto::g: {
          Scope inner = scope;
          ++inner.graphDepth;
          attribute.graph = std::make_shared<const Graph>(readBody(counted(field), inner));
          break;
        }
        default: break;
      }
    });
    attribute.floats.resize(floats.size() / sizeof(float));
    floats.copy(reinterpret_cast<char*>(attribute.floats.data()), attribute.floats.size() * sizeof(float));
    // A writer that treats the schema as proto3 leaves out a number that is 0.
    const int64_t type = findInteger(message, AttributeProto::type).value_or(0);
    if (type == AttributeProto::INT && attribute.integers.empty()) attribute.integers = {0};
    if (type == AttributeProto::FLOAT && attribute.floats.empty()) attribute.floats = {0};
    return attribute;
  }

  TensorReader tensors_;
  /// By domain, name and overload.
  std::map<std::array<std::string, 3>, std::string_view> functions_;
  int64_t parts_ = 0, calls_ = 0;
  size_t inlinedBytes_ = 0;
};

/// Skips through the first fields, so that a large file that is cut short, or of another kind, is not read in vain.
void checkOutline(InputFile& file) {
  constexpr int kMostFields = 64;
  constexpr uint64_t kLongestStart = 64;
  const auto startAt = [&](uint64_t offset) {
    return file.read(offset, std::min(kLongestStart, file.size() - offset));
  };
  refusePlaceholder(startAt(0));
  if (startAt(0).starts_with("PK\x03\x04")) {
    fail("this is a zip archive, as PyTorch and Keras save; export the model to ONNX first");
  }
  uint64_t offset = 0;
  for (int field = 0; field < kMostFields && offset < file.size(); ++field) {
    const std::string start = startAt(offset);
    protozero::pbf_reader reader(start);
    reader.next();
    uint64_t length = 0;
    if (reader.wire_type() == Wire::length_delimited) {
      const char* at = reader.data().data();
      length = protozero::decode_varint(&at, at + reader.length());
      offset += at - start.data();
    } else {
      reader.skip();
      offset += start.size() - reader.length();
    }
    if (length > file.size() - offset) throw protozero::end_of_buffer_exception();
    offset += length;
  }
}

}  // namespace

Graph readGraph(const fs::path& path) {
  InputFile file(path);
  try {
    if (file.size() > kMaxFileBytes) fail("the file has {} bytes; the limit is {}", file.size(), kMaxFileBytes);
    checkOutline(file);
    Graph graph = Reader(path).readModel(file.read(0, file.size()));
    // Some exporters write 0 for an open size. Without a recurrent node, it is taken at its word.
    if (std::ranges::none_of(graph.nodes, &Node::isRecurrent)) return graph;
    for (auto& [name, declared] : graph.declared) {
      if (declared.shape) std::ranges::replace(*declared.shape, 0, std::optional<int64_t>());
    }
    return graph;
  } catch (const protozero::end_of_buffer_exception&) {
    fail("{}: the file is cut short, or is not an ONNX model", path.string());
  } catch (const protozero::exception&) {
    fail("{}: the file is damaged, or is not an ONNX model", path.string());
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace rnnc::onnx
