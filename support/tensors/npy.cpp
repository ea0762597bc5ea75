#include "support/tensors/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "support/tensors/stored_types.h"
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

using Next = std::function<std::string(size_t)>;

/// Takes its bytes from `size`.
std::string readHeader(uint64_t& size, const Next& next) {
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

struct Layout {
  const StoredType& type;
  Shape shape;
  bool isBigEndian, isColumnMajor;
};

template <class Element>
std::vector<Element> inRowMajorOrder(const std::vector<Element>& columnMajor, const Shape& shape) {
  std::vector<Element> reordered(columnMajor.size());
  for (int64_t from = 0; from < shape.elements(); ++from) {
    int64_t to = 0, rest = from;
    for (int64_t dimension : shape) {
      to = to * dimension + rest % dimension;
      rest /= dimension;
    }
    reordered[to] = columnMajor[from];
  }
  return reordered;
}

template <class Element>
std::vector<Element> readElements(const Layout& layout, const Next& next) {
  constexpr int64_t kChunk = 1 << 16;
  const int64_t total = layout.shape.elements();
  const size_t width = layout.type.bytes;
  Tensor chunk({std::min(kChunk, total)}, layout.type.dtype);
  const auto* converted = static_cast<const Element*>(ConstView(chunk).data);
  std::vector<Element> elements;
  elements.reserve(total);
  while (const int64_t count = std::min(kChunk, total - std::ssize(elements))) {
    std::string bytes = next(count * width);
    for (size_t at = 0; layout.isBigEndian && at < bytes.size(); at += width) {
      std::reverse(&bytes[at], &bytes[at] + width);
    }
    layout.type.convert(bytes, chunk, 0);
    elements.insert(elements.end(), converted, converted + count);
  }
  if (layout.isColumnMajor) return inRowMajorOrder(elements, layout.shape);
  return elements;
}

}  // namespace

Tensor readNpy(uint64_t size, const Next& next) {
  const std::string header = readHeader(size, next);
  const std::string_view descr = valueOf(header, "descr"), order = valueOf(header, "fortran_order");
  const StoredType& type = parseType(descr);
  const Shape shape = parseShape(valueOf(header, "shape"));
  if (const uint64_t bytes = shape.elements() * type.bytes; size != bytes) {
    fail("{} of shape {} takes {} bytes, but it has {}", type.name, toString(shape), bytes, size);
  }
  if (!order.starts_with("True") && !order.starts_with("False")) fail("its 'fortran_order' is neither True nor False");

  const Layout layout{type, shape, descr[1] == '>', order.starts_with("True")};
  try {
    return type.dtype == DType::F32 ? Tensor::ofFloats(shape, readElements<float>(layout, next))
                                    : Tensor::ofIntegers(shape, readElements<int64_t>(layout, next));
  } catch (const std::bad_alloc&) {
    fail("out of memory for a tensor of shape {}", toString(shape));
  }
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
