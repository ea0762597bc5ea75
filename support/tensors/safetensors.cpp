// A safetensors file is the length of its header in 8 bytes, the header in JSON, and the tensors' bytes with no gaps.
#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <tuple>

#include "rnnc/tensor.h"
#include "support/files.h"
#include "support/tensors/npz.h"
#include "support/tensors/stored_types.h"
#include "support/text.h"

namespace rnnc {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 16 << 20;
/// A parsed value takes up to a hundred times the bytes of its text. A tensor has about eight.
constexpr int64_t kMaxHeaderValues = 500'000;
constexpr std::string_view kMetadata = "__metadata__";

struct Entry {
  std::string name;
  const StoredType* type;
  Shape shape;
  uint64_t begin, end;
};

/// Knows the files that people mistake for safetensors, by their first bytes.
void refuseOtherFormats(std::string_view start, const std::filesystem::path& path) {
  refusePlaceholder(start);
  if (start.size() > kLengthBytes && start[kLengthBytes] == '{') return;
  if (start.starts_with("\x93NUMPY")) {
    fail("this is a NumPy file of one array, which has no name; save arrays by name with numpy.savez");
  }
  if (start.starts_with("\xFF\xFE")) {
    fail("this is UTF-16 text. PowerShell's > makes that of a binary file, which is then spoilt: write it again");
  }
  const bool isZip = start.starts_with("PK\x03\x04");
  // What torch.save writes is a zip archive that begins with the pickle.
  if (start.starts_with("\x1F\x8B") || (isZip && start.find("data.pkl") == std::string_view::npos)) {
    fail("this is a {} archive, not safetensors or an .npz; unpack it first", isZip ? "zip" : "gzip");
  }
  const bool isPickle = start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
  if (isZip || isPickle) {
    const auto literal = [](const std::filesystem::path& file) {
      return Json(file.string()).dump(-1, ' ', false, Json::error_handler_t::replace);
    };
    fail(
        "this is a PyTorch pickle, not safetensors. Convert it in Python; of a checkpoint, save only its state_dict:\n"
        "  import torch, safetensors.torch; weights = torch.load({}, \"cpu\", weights_only=True); "
        "safetensors.torch.save_file({{k: v.contiguous().clone() for k, v in weights.items()}}, {})",
        literal(path), literal(std::filesystem::path(path).replace_extension(".safetensors")));
  }
  if (start.size() <= kLengthBytes) fail("the file is cut short: it has only {} bytes", start.size());
  fail("this is not a safetensors file, nor an .npz from numpy.savez");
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
  const StoredType* type = findStoredType(typeName);
  if (!type) fail("its type is {}; rnnc reads F16, BF16, F32, F64, I8 to I64, U8 to U32 and BOOL", quote(typeName));

  const Shape shape(parseCounts(json, "shape"));
  const std::vector<int64_t> offsets = parseCounts(json, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) fail("its \"data_offsets\" are not a begin and an end");
  const uint64_t begin = offsets[0], end = offsets[1], bytes = shape.elements() * type->bytes;
  if (end - begin != bytes) {
    fail("{} of shape {} takes {} bytes, but the header gives it {}", type->name, toString(shape), bytes, end - begin);
  }
  return {name, type, shape, begin, end};
}

int64_t countValues(std::string_view json) {
  int64_t count = 0;
  bool inString = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char c = json[at];
    if (c == '\\') ++at;
    if (c == '"') inString = !inString;
    count += !inString && (c == ',' || c == '[' || c == '{');
  }
  return count;
}

std::vector<Entry> parseHeader(const std::string& text) {
  if (const int64_t values = countValues(text); values > kMaxHeaderValues) {
    fail("the header holds {} values; the limit is {}", values, kMaxHeaderValues);
  }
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
    entries.push_back(inContext("tensor " + quote(item.key()), [&] { return parseEntry(item.key(), item.value()); }));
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
  const std::string start = file.read(0, std::min<uint64_t>(file.size(), 512));
  if (isNpz(start)) return loadNpz(path);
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
  uint64_t offset = dataStart;
  const NextBytes next = [&](size_t count) { return file.read(std::exchange(offset, offset + count), count); };
  for (const Entry& entry : entries) tensors[entry.name] = entry.type->read(entry.shape, entry.end - entry.begin, next);
  return tensors;
}

}  // namespace

Tensors loadTensors(const std::filesystem::path& path) {
  InputFile file(path);
  return inContext(path.native(), [&] { return readTensors(file, path); });
}

void saveTensors(const std::filesystem::path& path, const Tensors& tensors) {
  if (extensionOf(path) == ".npz") return saveNpz(path, tensors);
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
