#include "support/tensors/stored_types.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "support/text.h"

namespace rnnc {
namespace {

static_assert(std::endian::native == std::endian::little, "files of tensors are little-endian");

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
std::vector<Element> convert(int64_t total, const NextBytes& next) {
  constexpr int64_t kChunk = 1 << 16;
  std::vector<Element> elements;
  elements.reserve(total);
  while (const int64_t count = std::min(kChunk, total - std::ssize(elements))) {
    const std::string bytes = next(count * sizeof(Stored));
    Element* const to = &*elements.insert(elements.end(), count, 0);
    for (int64_t i = 0; i < count; ++i) {
      Stored value;
      std::memcpy(&value, bytes.data() + i * sizeof value, sizeof value);
      to[i] = static_cast<Element>(value);  // NOLINT(bugprone-signed-char-misuse): I8 holds numbers, not characters.
    }
  }
  return elements;
}

template <class Stored>
constexpr StoredType floats(std::string_view name, std::string_view numpyName) {
  return {name, numpyName, sizeof(Stored), [](const Shape& shape, const NextBytes& next) {
            return Tensor::ofFloats(shape, convert<Stored, float>(shape.elements(), next));
          }};
}

template <class Stored>
constexpr StoredType integers(std::string_view name, std::string_view numpyName) {
  return {name, numpyName, sizeof(Stored), [](const Shape& shape, const NextBytes& next) {
            return Tensor::ofIntegers(shape, convert<Stored, int64_t>(shape.elements(), next));
          }};
}

constexpr StoredType kStoredTypes[] = {
    floats<float>("F32", "f4"),      floats<double>("F64", "f8"),     floats<Half>("F16", "f2"),
    floats<BFloat>("BF16", ""),      integers<int8_t>("I8", "i1"),    integers<int16_t>("I16", "i2"),
    integers<int32_t>("I32", "i4"),  integers<int64_t>("I64", "i8"),  integers<uint8_t>("U8", "u1"),
    integers<uint16_t>("U16", "u2"), integers<uint32_t>("U32", "u4"), integers<uint8_t>("BOOL", "b1"),
};

}  // namespace

Tensor StoredType::read(const Shape& shape, uint64_t size, const NextBytes& next) const try {
  if (const uint64_t needed = shape.elements() * bytes; size != needed) {
    fail("{} of shape {} takes {} bytes, but it has {}", name, toString(shape), needed, size);
  }
  return convert(shape, next);
} catch (const std::bad_alloc&) {
  fail("out of memory for a tensor of shape {}", toString(shape));
}

std::span<const StoredType> storedTypes() { return kStoredTypes; }

const StoredType* findStoredType(std::string_view name) {
  const StoredType* found = std::ranges::find(kStoredTypes, name, &StoredType::name);
  return found == std::end(kStoredTypes) ? nullptr : found;
}

}  // namespace rnnc
