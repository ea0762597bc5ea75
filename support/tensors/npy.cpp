#include "support/tensors/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "support/text.h"

namespace rnnc {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr uint32_t kMaxHeaderBytes = 1 << 16;

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// The header from the value of `key` on.
std::string_view valueOf(std::string_view header, std::string_view key) {
  const size_t at = header.find(fmt::format("'{}':", key));
  if (at == std::string_view::npos) fail("its header has no '{}'", key);
  return skip(header.substr(at + key.size() + 3), " ");
}

Shape parseShape(std::string_view text) {
  if (!text.starts_with('(')) fail("its shape is not a tuple");
  std::vector<int64_t> dimensions;
  // Python 2 wrote an L after each number.
  for (text = skip(text.substr(1), " "); !text.starts_with(')'); text = skip(text, "L, ")) {
    const char* begin = text.data();
    const auto [end, error] = std::from_chars(begin, begin + text.size(), dimensions.emplace_back());
    if (error != std::errc()) fail("its shape is not a tuple of whole numbers");
    text.remove_prefix(end - begin);
  }
  return dimensions;
}

const StoredType& parseType(std::string_view text) {
  if (!text.starts_with('\'')) fail("it is a structured array; save each field as an array");
  const std::string_view descr = text.substr(1, text.find('\'', 1) - 1);
  if (descr == "|O") fail("it holds pickled Python objects; save each array under its own name");
  for (const StoredType& type : storedTypes()) {
    if (descr.size() == 3 && descr.find_first_of("<>|") == 0 && descr.substr(1) == type.numpyName) return type;
  }
  fail("its type is {}; rnnc reads float16 to float64, int8 to int64, uint8 to uint32 and bool", quote(descr));
}

/// Takes its bytes from `size`.
std::string readHeader(uint64_t& size, const NextBytes& next) {
  constexpr size_t kLengthAt = kMagic.size() + 2;
  const std::string start = size < kLengthAt + 4 ? "" : next(kLengthAt);
  if (!start.starts_with(kMagic)) fail("it is not a NumPy array");
  const size_t lengthBytes = start[kMagic.size()] == 1 ? 2 : 4;
  uint32_t headerBytes = 0;
  std::memcpy(&headerBytes, next(lengthBytes).data(), lengthBytes);
  size -= kLengthAt + lengthBytes;
  if (headerBytes > size) fail("its header is cut short");
  if (headerBytes > kMaxHeaderBytes) fail("its header has {} bytes; the limit is {}", headerBytes, kMaxHeaderBytes);
  size -= headerBytes;
  return next(headerBytes);
}

template <class Element>
void toRowMajorOrder(std::span<Element> elements, const Shape& shape) {
  const std::vector<Element> columnMajor(elements.begin(), elements.end());
  for (int64_t from = 0; from < shape.elements(); ++from) {
    int64_t to = 0, rest = from;
    for (int64_t dimension : shape) {
      to = to * dimension + rest % dimension;
      rest /= dimension;
    }
    elements[to] = columnMajor[from];
  }
}

}  // namespace

Tensor readNpy(uint64_t size, const NextBytes& next) {
  const std::string header = readHeader(size, next);
  const std::string_view descr = valueOf(header, "descr"), order = valueOf(header, "fortran_order");
  const StoredType& type = parseType(descr);
  const Shape shape = parseShape(valueOf(header, "shape"));
  if (!order.starts_with("True") && !order.starts_with("False")) fail("its 'fortran_order' is neither True nor False");

  Tensor tensor = type.read(shape, size, [&](size_t count) {
    std::string bytes = next(count);
    for (size_t at = 0; descr[1] == '>' && at < count; at += type.bytes)
      std::reverse(&bytes[at], &bytes[at] + type.bytes);
    return bytes;
  });
  if (!order.starts_with("True")) return tensor;
  tensor.dtype() == DType::F32 ? toRowMajorOrder(tensor.floats(), shape) : toRowMajorOrder(tensor.integers(), shape);
  return tensor;
}

std::string npyHeader(const ConstView& view) {
  constexpr size_t kAlignment = 64, kPrefixBytes = kMagic.size() + 4;
  std::string header = fmt::format(
      "{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", view.dtype == DType::F32 ? "f4" : "i8",
      fmt::join(view.shape.begin(), view.shape.end(), ", "), view.shape.rank() == 1 ? "," : "");
  header.append(kAlignment - 1 - (kPrefixBytes + header.size()) % kAlignment, ' ').push_back('\n');
  const char versionAndLength[] = {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  return std::string(kMagic).append(versionAndLength, sizeof versionAndLength) + header;
}

}  // namespace rnnc
