#include "frontend/onnx/tensor_reader.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "frontend/onnx/schema.h"
#include "frontend/onnx/wire.h"
#include "support/files.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

namespace fs = std::filesystem;
using namespace schema;

/// What sparse tensors may come to when they are dense.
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

}  // namespace

std::optional<ElementType> findElementType(int64_t code) {
  const Encoding* encoding = findEncoding(code);
  return encoding ? std::optional(encoding->element) : std::nullopt;
}

ElementType elementTypeOf(int64_t code) {
  const Encoding* encoding = findEncoding(code);
  if (!encoding)
    fail("ONNX's element type {} is not supported; rnnc reads floats of 16 to 64 bits, integers and bool", code);
  return encoding->element;
}

Value TensorReader::read(std::string_view message, std::optional<std::string_view> sparse) {
  try {
    const int64_t code = findInteger(message, TensorProto::data_type).value_or(0);
    const auto [type, format] = elementTypeOf(code);
    const StoredType& stored = *findStoredType(findEncoding(code)->storedType);
    const Tensor tensor = sparse ? readSparse(*sparse, readElements(message, stored)) : readElements(message, stored);
    if (code == TensorProto::UINT64 && std::ranges::any_of(tensor.integers(), [](int64_t n) { return n < 0; })) {
      fail("it holds an integer of more than 63 bits");
    }
    // Floats hold quantised weights exactly, in an eighth of the memory.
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

Tensor TensorReader::readSparse(std::string_view message, const Tensor& values) {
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

Tensor TensorReader::readElements(std::string_view message, const StoredType& type) {
  std::vector<int64_t> dimensions;
  std::string listed;
  std::map<std::string, std::string> external;
  // Narrow types, f16 among them, are listed as their bits in wider integers.
  const auto append = [&](int64_t bits) { listed.append(std::bit_cast<std::array<char, 8>>(bits).data(), type.bytes); };
  forEachField(message, [&](const Field& field) {
    switch (field.number) {
      case TensorProto::dims: field.forEachInteger([&](int64_t size) { dimensions.push_back(size); }); break;
      case TensorProto::float_data: listed += field.fixedBytes(Wire::fixed32); break;
      case TensorProto::double_data: listed += field.fixedBytes(Wire::fixed64); break;
      case TensorProto::int32_data:
      case TensorProto::int64_data:
      case TensorProto::uint64_data: field.forEachInteger(append); break;
      case TensorProto::external_data:
        if (const std::string key = textOf(field.bytes(), StringStringEntryProto::key);
            key == "location" || key == "offset" || key == "length")
          external[key] = textOf(field.bytes(), StringStringEntryProto::value);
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

std::string TensorReader::readExternal(std::map<std::string, std::string>& entries, uint64_t bytes) {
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
    fail("its external data must lie in the model's folder, but a link leads from {} to '{}'", quote(location.string()),
         real.string());
  }
  InputFile file(files_[location.string()] = real);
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

}  // namespace rnnc::onnx
