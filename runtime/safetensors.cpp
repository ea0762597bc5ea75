// A safetensors file is the length of its header in 8 bytes, the header in JSON, and the tensors' bytes with no gaps.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>
#include <tuple>

#include "rnnc/tensor.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace rnnc {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

using Json = nlohmann::json;

constexpr uint64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 16 << 20;
constexpr std::string_view kMetadata = "__metadata__";

struct Half {
  uint16_t bits;

  explicit operator float() const {
    const int exponent = (bits >> 10) & 0x1f, fraction = bits & 0x3ff;
    float magnitude = fraction ? NAN : INFINITY;
    if (exponent == 0) {
      magnitude = std::ldexp(static_cast<float>(fraction), -24);
    } else if (exponent < 0x1f) {
      magnitude = std::ldexp(static_cast<float>(fraction | 0x400), exponent - 25);
    }
    return (bits & 0x8000) ? -magnitude : magnitude;
  }
};

struct BFloat {
  uint16_t bits;

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

template <class Stored, class Element>
Tensor readAs(InputFile& file, uint64_t offset, const Shape& shape) {
  Tensor tensor(shape, std::is_same_v<Element, float> ? DType::F32 : DType::I64);
  auto* elements = static_cast<Element*>(static_cast<View>(tensor).data);
  if constexpr (std::is_same_v<Stored, Element>) {
    file.read(offset, elements, shape.elements() * sizeof(Element));
  } else {
    std::vector<Stored> chunk(std::min<int64_t>(shape.elements(), 1 << 16));
    for (int64_t done = 0; done < shape.elements(); done += std::ssize(chunk)) {
      chunk.resize(std::min(std::ssize(chunk), shape.elements() - done));
      file.read(offset + done * sizeof(Stored), chunk.data(), chunk.size() * sizeof(Stored));
      std::ranges::transform(chunk, elements + done, [](Stored value) { return static_cast<Element>(value); });
    }
  }
  return tensor;
}

struct StoredType {
  std::string_view name;
  uint64_t bytes;
  Tensor (*read)(InputFile&, uint64_t offset, const Shape&);
};

constexpr std::array<StoredType, 6> kStoredTypes{{
    {"F32", 4, readAs<float, float>},
    {"F64", 8, readAs<double, float>},
    {"F16", 2, readAs<Half, float>},
    {"BF16", 2, readAs<BFloat, float>},
    {"I32", 4, readAs<int32_t, int64_t>},
    {"I64", 8, readAs<int64_t, int64_t>},
}};

struct Entry {
  std::string name;
  const StoredType* type;
  Shape shape;
  uint64_t begin, end;
};

/// Knows the files that people mistake for safetensors, by their first bytes.
void refuseOtherFormats(std::string_view start, const std::filesystem::path& path) {
  if (start.empty()) fail("the file is empty");
  if (start.starts_with("version https://git-lfs")) {
    fail("this is a Git LFS pointer, not the file itself; fetch that with: git lfs pull");
  }
  if (start.size() > kLengthBytes && start[kLengthBytes] == '{') return;
  const bool isZip = start.starts_with("PK\x03\x04");
  if (start.starts_with("\x93NUMPY") || (isZip && start.find(".npy") != std::string_view::npos)) {
    fail("this is a NumPy file; save a dict of its arrays with safetensors.numpy.save_file");
  }
  const bool isPickle = start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
  if (isZip || isPickle) {
    const auto literal = [](const std::filesystem::path& file) {
      return Json(file.string()).dump(-1, ' ', false, Json::error_handler_t::replace);
    };
    fail(
        "this is a PyTorch pickle, not safetensors. Convert it in Python:\n"
        "  import torch, safetensors.torch; safetensors.torch.save_file(torch.load({}, weights_only=True), {})",
        literal(path), literal(std::filesystem::path(path).replace_extension(".safetensors")));
  }
  if (start.size() <= kLengthBytes) fail("the file is cut short: it has only {} bytes", start.size());
  fail("this is not a safetensors file: it has no JSON header");
}

std::vector<int64_t> parseCounts(const Json& entry, const char* key) {
  const auto isCount = [](const Json& value) { return value.is_number_integer() && value.get<int64_t>() >= 0; };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), isCount)) {
    fail("its \"{}\" is not a list of whole numbers", key);
  }
  return list->get<std::vector<int64_t>>();
}

Entry parseEntry(const std::string& name, const Json& json) {
  const auto dtype = json.find("dtype");
  if (dtype == json.end() || !dtype->is_string()) fail("it has no \"dtype\"");
  const auto& typeName = dtype->get_ref<const std::string&>();
  const auto* type = std::ranges::find(kStoredTypes, typeName, &StoredType::name);
  if (type == kStoredTypes.end()) fail("its type is {}; rnnc reads F32, F64, F16, BF16, I32 and I64", quote(typeName));

  const Shape shape(parseCounts(json, "shape"));
  const std::vector<int64_t> offsets = parseCounts(json, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) fail("its \"data_offsets\" are not a begin and an end");
  const uint64_t begin = offsets[0], end = offsets[1], bytes = shape.elements() * type->bytes;
  if (end - begin != bytes) {
    fail("{} of shape {} takes {} bytes, but the header gives it {}", type->name, toString(shape), bytes, end - begin);
  }
  return {name, type, shape, begin, end};
}

std::vector<Entry> parseHeader(const std::string& text) {
  Json header;
  try {
    header = Json::parse(text);
  } catch (const Json::parse_error& error) {
    fail("the header is not valid JSON at byte {}", error.byte);
  } catch (const Json::exception&) {
    fail("the header holds a number that is out of range");
  }
  std::vector<Entry> entries;
  for (auto item = header.begin(); item != header.end(); ++item) {
    if (item.key() == kMetadata) continue;
    try {
      entries.push_back(parseEntry(item.key(), item.value()));
    } catch (const Error& error) {
      fail("tensor {}: {}", quote(item.key()), error.what());
    }
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::tie(entry.begin, entry.end); });
  return entries;
}

void checkCoverage(const std::vector<Entry>& entries, uint64_t dataBytes) {
  uint64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.end > dataBytes) {
      fail("the file is cut short: tensor {} ends at byte {} of the data, but there are only {}", quote(entry.name),
           entry.end, dataBytes);
    }
    if (entry.begin != covered) {
      fail("tensor {} {} the one before it", quote(entry.name), entry.begin < covered ? "overlaps" : "does not follow");
    }
    covered = entry.end;
  }
  if (covered != dataBytes) fail("the last {} bytes belong to no tensor", dataBytes - covered);
}

Tensors readTensors(InputFile& file, const std::filesystem::path& path) {
  const std::string start = file.read(0, std::min<uint64_t>(file.size(), 128));
  refuseOtherFormats(start, path);
  uint64_t headerBytes = 0;
  std::memcpy(&headerBytes, start.data(), kLengthBytes);
  if (headerBytes > kMaxHeaderBytes) fail("the header claims {} bytes; the limit is {}", headerBytes, kMaxHeaderBytes);
  const uint64_t dataStart = kLengthBytes + headerBytes;
  if (dataStart > file.size()) {
    fail("the file is cut short: the header claims {} bytes, but the file has only {}", headerBytes, file.size());
  }

  const std::vector<Entry> entries = parseHeader(file.read(kLengthBytes, headerBytes));
  checkCoverage(entries, file.size() - dataStart);
  Tensors tensors;
  for (const Entry& entry : entries) tensors[entry.name] = entry.type->read(file, dataStart + entry.begin, entry.shape);
  return tensors;
}

}  // namespace

Tensors loadTensors(const std::filesystem::path& path) {
  InputFile file(path);
  try {
    return readTensors(file, path);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

void saveTensors(const std::filesystem::path& path, const Tensors& tensors) {
  Json header = Json::object();
  std::vector<std::string_view> pieces(2);
  uint64_t offset = 0;
  // The wider type goes first, so that a reader that maps the file finds each tensor aligned.
  for (DType dtype : {DType::I64, DType::F32}) {
    for (const auto& [name, tensor] : tensors) {
      if (tensor.dtype() != dtype) continue;
      if (name == kMetadata) fail("cannot write '{}': safetensors reserves the name '{}'", path.string(), name);
      const ConstView view = tensor;
      header[name] = {{"dtype", dtype == DType::F32 ? "F32" : "I64"},
                      {"shape", std::vector<int64_t>(view.shape.begin(), view.shape.end())},
                      {"data_offsets", {offset, offset + view.bytes()}}};
      pieces.emplace_back(static_cast<const char*>(view.data), view.bytes());
      offset += view.bytes();
    }
  }

  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    fail("cannot write '{}': a tensor's name is not UTF-8", path.string());
  }
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(uint64_t{text.size()});
  pieces[0] = {length.data(), length.size()};
  pieces[1] = text;
  writeFile(path, pieces);
}

}  // namespace rnnc
