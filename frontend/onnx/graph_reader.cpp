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

namespace fs = std::filesystem;
using namespace schema;
using Wire = protozero::pbf_wire_type;

constexpr uint64_t kMaxFileBytes = uint64_t{1} << 31;  // Protobuf's own limit.
/// Of nodes, attributes, tensors and names together. It bounds the memory that a small file can claim.
constexpr int64_t kMaxParts = 400'000;
constexpr int kMaxBranchDepth = 8;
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
  const std::string_view type = findBytes(valueInfo, ValueInfoProto::type).value_or("");
  const std::string_view tensor = findBytes(type, TypeProto::tensor_type).value_or("");
  Declared declared;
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
      declared.shape->push_back(size > 0 ? size : std::nullopt);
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

/// Adds to the inputs of an If what its branches take from the graph around them.
void addCaptures(Node& node) {
  std::set<std::string> captures;
  for (const auto& [name, attribute] : node.attributes) {
    if (!attribute.graph) continue;
    const Ancestry ancestry(*attribute.graph);
    for (const std::string& tensor : ancestry.of(attribute.graph->outputs)) {
      if (!ancestry.producer(tensor) && !attribute.graph->constants.contains(tensor)) captures.insert(tensor);
    }
  }
  node.inputs.insert(node.inputs.end(), captures.begin(), captures.end());
}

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
    Graph graph = readBody(*body, 0);
    forEachField(model, [&](const Field& field) {
      if (field.number != ModelProto::opset_import) return;
      if (isStandard(textOf(field.bytes(), OperatorSetIdProto::domain))) {
        graph.opset = findInteger(field.bytes(), OperatorSetIdProto::version).value_or(0);
      }
    });
    if (graph.opset == 0) fail("the model names no opset; the file may be cut short");
    for (const auto& [file, bytes] : externalBytes_) graph.dataFiles.push_back(file);
    return graph;
  }

 private:
  std::string_view counted(const Field& field) {
    if (++parts_ > kMaxParts) fail("the graph has more than {} nodes, attributes, tensors and names", kMaxParts);
    return field.bytes();
  }

  Graph readBody(std::string_view body, int depth) {
    if (depth > kMaxBranchDepth) fail("If nodes are nested more than {} deep", kMaxBranchDepth);
    Graph graph;
    const auto addConstant = [&](const std::string& name, Value value) {
      value.name = name;
      if (!graph.constants.emplace(name, std::move(value)).second) fail("two tensors are named {}", quote(name));
    };
    forEachField(body, [&](const Field& field) {
      switch (field.number) {
        case GraphProto::node: {
          Node node = readNode(counted(field), depth);
          if (node.op != "Constant") return graph.nodes.push_back(std::move(node));
          const Value value = valueOfConstantNode(node);
          return addConstant(node.outputs.front(), value);
        }
        case GraphProto::initializer:
          return addConstant(textOf(field.bytes(), TensorProto::name), readTensor(counted(field)));
        case GraphProto::sparse_initializer: fail("the graph has sparse weights, which rnnc does not read");
        case GraphProto::input:
        case GraphProto::output:
        case GraphProto::value_info: {
          const std::string name = textOf(counted(field), ValueInfoProto::name);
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
    std::erase_if(graph.inputs, [&](const std::string& name) { return graph.constants.contains(name); });
    return graph;
  }

  Node readNode(std::string_view message, int depth) {
    Node node;
    node.name = textOf(message, NodeProto::name);
    node.op = textOf(message, NodeProto::op_type);
    if (const std::string domain = textOf(message, NodeProto::domain); !isStandard(domain)) {
      node.op = domain + "." + node.op;
    }
    forEachField(message, [&](const Field& field) {
      if (field.number == NodeProto::input) node.inputs.emplace_back(counted(field));
      if (field.number == NodeProto::output) node.outputs.emplace_back(counted(field));
      if (field.number != NodeProto::attribute) return;
      Attribute& attribute = node.attributes[textOf(counted(field), AttributeProto::name)];
      attribute = readAttribute(field.bytes());
      if (const auto branch = findBytes(field.bytes(), AttributeProto::g); branch && node.op == "If") {
        attribute.graph = std::make_shared<const Graph>(readBody(*branch, depth + 1));
      }
    });
    addCaptures(node);
    return node;
  }

  Attribute readAttribute(std::string_view message) {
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

  Value readTensor(std::string_view message) {
    try {
      const int64_t code = findInteger(message, TensorProto::data_type).value_or(0);
      const auto [type, format] = elementTypeOf(code);
      const StoredType& stored = *findStoredType(findEncoding(code)->storedType);
      const Tensor tensor = readElements(message, stored);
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
  int64_t parts_ = 0;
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
    return Reader(path).readModel(file.read(0, file.size()));
  } catch (const protozero::end_of_buffer_exception&) {
    fail("{}: the file is cut short, or is not an ONNX model", path.string());
  } catch (const protozero::exception&) {
    fail("{}: the file is damaged, or is not an ONNX model", path.string());
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace rnnc::onnx
