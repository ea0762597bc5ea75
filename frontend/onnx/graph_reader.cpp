// The one file that knows ONNX's encoding.
#include <algorithm>
#include <bit>
#include <charconv>
#include <protozero/pbf_reader.hpp>

#include "frontend/onnx/graph.h"
#include "frontend/onnx/schema.h"
#include "support/files.h"
#include "support/tensors/stored_types.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

// What a string takes besides its characters.
constexpr size_t kTextBytes = 32;

namespace fs = std::filesystem;
using namespace schema;
using Wire = protozero::pbf_wire_type;

constexpr uint64_t kMaxFileBytes = uint64_t{1} << 31;  // Protobuf's own limit.
/// Of nodes, attributes, tensors and names together. It bounds the memory that a small file can claim.
constexpr int64_t kMaxParts = 400'000;
constexpr int kMaxGraphDepth = 8, kMaxCallDepth = 64;
/// What the calls of local functions may come to, and what sparse tensors may when they are dense.
constexpr size_t kMaxInlinedBytes = size_t{1} << 26;
constexpr int64_t kMaxSparseElements = int64_t{1} << 25;
constexpr int64_t kLongestIntegerList = 1 << 16;

struct Encoding {
  int code;
  std::string_view storedType;
  ElementType element;
};

constexpr Encoding kEncodings[] = {
    {TensorProto::FLOAT, "F32", {Type::Float}},
    {TensorProto::DOUBLE, "F64", {Type::Float, {Format::kF64Digits}}},
    {TensorProto::FLOAT16, "F16", {Type::Float, {Format::kF16Digits}}},
    {TensorProto::BFLOAT16, "BF16", {Type::Float, {Format::kBf16Digits}}},
    {TensorProto::INT8, "I8", {Type::Integer, {.least = INT8_MIN, .most = INT8_MAX}}},
    {TensorProto::INT16, "I16", {Type::Integer, {.least = INT16_MIN, .most = INT16_MAX}}},
    {TensorProto::INT32, "I32", {Type::Integer, {.least = INT32_MIN, .most = INT32_MAX}}},
    {TensorProto::INT64, "I64", {Type::Integer}},
    {TensorProto::UINT8, "U8", {Type::Integer, {.least = 0, .most = UINT8_MAX}}},
    {TensorProto::UINT16, "U16", {Type::Integer, {.least = 0, .most = UINT16_MAX}}},
    {TensorProto::UINT32, "U32", {Type::Integer, {.least = 0, .most = UINT32_MAX}}},
    {TensorProto::UINT64, "I64", {Type::Integer, {.least = 0}}},
    {TensorProto::BOOL, "BOOL", {Type::Bool}},
};

const Encoding* findEncoding(int64_t code) {
  const Encoding* found = std::ranges::find(kEncodings, code, &Encoding::code);
  return found == std::end(kEncodings) ? nullptr : found;
}

/// A field of a message. Asking for the wrong kind of content throws, as any other damage does.
class Field {
 public:
  explicit Field(protozero::pbf_reader& reader) : number(static_cast<int>(reader.tag())), wire_(reader.wire_type()) {
    if (wire_ == Wire::length_delimited) {
      const protozero::data_view view = reader.get_view();
      bytes_ = {view.data(), view.size()};
    } else {
      bits_ = wire_ == Wire::varint    ? reader.get_uint64()
              : wire_ == Wire::fixed32 ? reader.get_fixed32()
                                       : reader.get_fixed64();
    }
  }

  std::string_view bytes() const { return expect(Wire::length_delimited).bytes_; }
  int64_t integer() const { return static_cast<int64_t>(expect(Wire::varint).bits_); }

  /// One number, or a packed list of them.
  template <class Use>
  void forEachInteger(Use use) const {
    if (wire_ == Wire::varint) return use(integer());
    const char *at = bytes().data(), *end = at + bytes_.size();
    while (at != end) use(static_cast<int64_t>(protozero::decode_varint(&at, end)));
  }

  /// The bytes of one float or double, or of a packed list of them.
  std::string_view fixedBytes(Wire wire) const {
    if (wire_ == Wire::length_delimited) return bytes_;
    return {reinterpret_cast<const char*>(&expect(wire).bits_), wire == Wire::fixed32 ? size_t{4} : size_t{8}};
  }

  int number;

 private:
  const Field& expect(Wire wire) const {
    if (wire_ != wire) throw protozero::unknown_pbf_wire_type_exception();
    return *this;
  }

  Wire wire_;
  std::string_view bytes_;
  uint64_t bits_ = 0;
};

template <class Use>
void forEachField(std::string_view message, Use use) {
  for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) use(Field(reader));
}

std::optional<std::string_view> findBytes(std::string_view message, int number) {
  std::optional<std::string_view> found;
  forEachField(message, [&](const Field& field) {
    if (field.number == number) found = field.bytes();
  });
  return found;
}

std::string textOf(std::string_view message, int number) {
  return std::string(findBytes(message, number).value_or(""));
}

std::optional<int64_t> findInteger(std::string_view message, int number) {
  std::optional<int64_t> found;
  forEachField(message, [&](const Field& field) {
    if (field.number == number) found = field.integer();
  });
  return found;
}

bool isStandard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

Declared readDeclared(std::string_view valueInfo) {
  std::string_view type = findBytes(valueInfo, ValueInfoProto::type).value_or("");
  Declared declared;
  if (const auto sequence = findBytes(type, TypeProto::sequence_type)) {
    declared.isSequence = true;
    type = findBytes(*sequence, TypeProto::elem_type).value_or("");
  }
  const std::string_view tensor = findBytes(type, TypeProto::tensor_type).value_or("");
  if (const Encoding* encoding = findEncoding(findInteger(tensor, TypeProto::elem_type).value_or(0))) {
    declared.type = encoding->element.type;
    declared.format = encoding->element.format;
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

/// Of a graph in an attribute.
void dropUnneededNodes(Graph& graph) {
  const std::set<std::string> needed = Ancestry(graph).of(graph.outputs);
  const auto isUnneeded = [&](const std::string& name) { return !needed.contains(name); };
  std::erase_if(graph.nodes, [&](const Node& node) { return std::ranges::all_of(node.outputs, isUnneeded); });
  for (Node& node : graph.nodes) std::ranges::replace_if(node.outputs, isUnneeded, "");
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

Tensor scattered(const Tensor& values, const Tensor& indices, const Shape& shape) {
  const int64_t count = values.shape().elements();
  const std::vector<int64_t> sizes =
      indices.shape().rank() == 2 ? std::vector(shape.begin(), shape.end()) : std::vector{shape.elements()};
  if (indices.dtype() != DType::I64 || indices.shape().elements() != count * std::ssize(sizes)) {
    fail("its indices do not match its values");
  }
  Tensor dense(shape, values.dtype());
  const int64_t* index = indices.integers().data();
  for (int64_t i = 0; i < count; ++i) {
    int64_t place = 0;
    for (int64_t size : sizes) {
      if (*index < 0 || *index >= size) fail("it has the index {}, but the shape {}", *index, rnnc::toString(shape));
      place = place * size + *index++;
    }
    if (values.dtype() == DType::F32) {
      dense.floats()[place] = values.floats()[i];
    } else {
      dense.integers()[place] = values.integers()[i];
    }
  }
  return dense;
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

/// With all links resolved.
fs::path realPath(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::canonical(path.empty() ? "." : path, error);
  if (error) fail("cannot read '{}': {}", path.string(), error.message());
  return real;
}

bool liesIn(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

class Reader {
 public:
  explicit Reader(fs::path model) : model_(std::move(model)) {}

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
    for (const auto& [file, bytes] : externalBytes_) graph.dataFiles.push_back(file);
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
          if (findEncoding(findInteger(field.bytes(), TensorProto::data_type).value_or(0))) {
            return addConstant(graph, name, readTensor(field.bytes()));
          }
          unreadable[name] = field.bytes();
          return;
        }
        case GraphProto::sparse_initializer: {
          const std::string_view values = findBytes(counted(field), SparseTensorProto::values).value_or("");
          return addConstant(graph, scope.tensor(textOf(values, TensorProto::name)), readTensor(values, field.bytes()));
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
      if (unreadable.contains(name)) readTensor(unreadable.at(name));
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
        case AttributeProto::t: attribute.tensor = readTensor(counted(field)); break;
        case AttributeProto::sparse_tensor:
          attribute.tensor =
              readTensor(findBytes(counted(field), SparseTensorProto::values).value_or(""), field.bytes());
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

  /// The message may be the values of a sparse tensor.
  Value readTensor(std::string_view message, std::optional<std::string_view> sparse = std::nullopt) {
    try {
      const int64_t code = findInteger(message, TensorProto::data_type).value_or(0);
      const auto [type, format] = elementTypeOf(code);
      const StoredType& stored = *findStoredType(findEncoding(code)->storedType);
      const Tensor tensor = sparse ? readSparse(*sparse, readElements(message, stored)) : readElements(message, stored);
      if (code == TensorProto::UINT64 && std::ranges::any_of(tensor.integers(), [](int64_t n) { return n < 0; })) {
        fail("it holds an integer of more than 63 bits");
      }
      // Floats hold quantised weights exactly, in a sixth of the memory.
      const bool isQuantised =
          type != Type::Float && stored.bytes <= 2 && tensor.shape().elements() > kLongestIntegerList;
      Value value = isQuantised ? Value::of(fixedAxes({tensor.shape().begin(), tensor.shape().end()}),
                                            Floats(tensor.integers().begin(), tensor.integers().end()), type)
                                : Value::of(tensor, type);
      value.format = format;
      return value;
    } catch (const Error& error) {
      fail("tensor {}: {}", quote(textOf(message, TensorProto::name)), error.what());
    }
  }

  Tensor readSparse(std::string_view message, const Tensor& values) {
    std::vector<int64_t> dimensions;
    forEachField(message, [&](const Field& field) {
      if (field.number == SparseTensorProto::dims) field.forEachInteger([&](int64_t n) { dimensions.push_back(n); });
    });
    const Shape shape(dimensions);
    sparseElements_ += shape.elements();
    if (sparseElements_ > kMaxSparseElements) fail("the sparse tensors have more than {} elements", kMaxSparseElements);
    const auto indices = findBytes(message, SparseTensorProto::indices);
    if (!indices) return scattered(values, Tensor({0}, DType::I64), shape);
    const Encoding* encoding = findEncoding(findInteger(*indices, TensorProto::data_type).value_or(0));
    if (!encoding) fail("its indices are not integers");
    return scattered(values, readElements(*indices, *findStoredType(encoding->storedType)), shape);
  }

  Tensor readElements(std::string_view message, const StoredType& type) {
    std::vector<int64_t> dimensions;
    std::string listed;
    std::map<std::string, std::string> external;
    // Narrow types, f16 among them, are listed as their bits in wider integers.
    const auto append = [&](int64_t bits) {
      listed.append(std::bit_cast<std::array<char, 8>>(bits).data(), type.bytes);
    };
    forEachField(message, [&](const Field& field) {
      switch (field.number) {
        case TensorProto::dims: field.forEachInteger([&](int64_t size) { dimensions.push_back(size); }); break;
        case TensorProto::float_data: listed += field.fixedBytes(Wire::fixed32); break;
        case TensorProto::double_data: listed += field.fixedBytes(Wire::fixed64); break;
        case TensorProto::int32_data:
        case TensorProto::int64_data:
        case TensorProto::uint64_data: field.forEachInteger(append); break;
        case TensorProto::external_data:
          external[textOf(counted(field), StringStringEntryProto::key)] =
              textOf(field.bytes(), StringStringEntryProto::value);
          break;
        default: break;
      }
    });
    const Shape shape(dimensions);
    std::string_view data = findBytes(message, TensorProto::raw_data).value_or(listed);
    if (findInteger(message, TensorProto::data_location) == TensorProto::EXTERNAL) {
      data = listed = readExternal(external, shape.elements() * type.bytes);
    }
    return type.read(shape, data.size(),
                     [&](size_t count) { return std::string(std::exchange(data, data.substr(count)), 0, count); });
  }

  std::string readExternal(std::map<std::string, std::string>& entries, uint64_t bytes) {
    const auto number = [&](const std::string& key, uint64_t value) {
      const char *begin = entries[key].data(), *end = begin + entries[key].size();
      if (const auto [stop, error] = std::from_chars(begin, end, value);
          begin != end && (error != std::errc() || stop != end)) {
        fail("the {} of its external data is {}", key, quote(entries[key]));
      }
      return value;
    };
    const fs::path location = fs::path(entries["location"]).lexically_normal();
    if (location.empty() || location.is_absolute() || *location.begin() == ".." ||
        entries["location"].find('\0') != std::string::npos) {
      fail("its external data must lie in the model's folder, not at {}", quote(entries["location"]));
    }
    // In Hugging Face's cache the model is a link too, and the real files of both share a folder.
    const fs::path real = realPath(model_.parent_path() / location);
    if (!liesIn(real, realPath(model_.parent_path())) && !liesIn(real, realPath(model_).parent_path())) {
      fail("its external data must lie in the model's folder, but a link leads from {} to '{}'",
           quote(location.string()), real.string());
    }
    InputFile file(real);
    const uint64_t offset = number("offset", 0), length = number("length", bytes);
    if (length != bytes) fail("it takes {} bytes, but its external data has {}", bytes, length);
    if (offset > file.size() || bytes > file.size() - offset) {
      fail("{} is cut short, or is a Git LFS pointer: it has only {} bytes", quote(location.string()), file.size());
    }
    // Tensors may share bytes, but a small model must not multiply a large file without bound.
    constexpr uint64_t kMostReadings = 4;
    externalBytes_[real] += bytes;
    if (externalBytes_[real] > kMostReadings * file.size()) {
      fail("too many tensors share the data in {}", quote(location.string()));
    }
    return file.read(offset, bytes);
  }

  fs::path model_;
  /// By domain, name and overload.
  std::map<std::array<std::string, 3>, std::string_view> functions_;
  int64_t parts_ = 0, calls_ = 0, sparseElements_ = 0;
  size_t inlinedBytes_ = 0;
  std::map<fs::path, uint64_t> externalBytes_;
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

ElementType elementTypeOf(int64_t code) {
  const Encoding* encoding = findEncoding(code);
  if (!encoding)
    fail("ONNX's element type {} is not supported; rnnc reads floats of 16 to 64 bits, integers and bool", code);
  return encoding->element;
}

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
