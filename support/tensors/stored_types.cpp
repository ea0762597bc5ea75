#include "support/tensors/stored_types.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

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
void convert(std::string_view stored, Tensor& tensor, int64_t first) {
  Element* to = static_cast<Element*>(static_cast<View>(tensor).data) + first;
  for (size_t i = 0; i < stored.size() / sizeof(Stored); ++i) {
    Stored value;
    std::memcpy(&value, stored.data() + i * sizeof value, sizeof value);
    to[i] = static_cast<Element>(value);  // NOLINT(bugprone-signed-char-misuse): I8 holds numbers, not characters.
  }
}

template <class Stored>
constexpr StoredType floats(std::string_view name, std::string_view numpyName) {
  return {name, numpyName, sizeof(Stored), DType::F32, convert<Stored, float>};
}

template <class Stored>
constexpr StoredType integers(std::string_view name, std::string_view numpyName) {
  return {name, numpyName, sizeof(Stored), DType::I64, convert<Stored, int64_t>};
}

constexpr StoredType kStoredTypes[] = {
    floats<float>("F32", "f4"),      floats<double>("F64", "f8"),     floats<Half>("F16", "f2"),
    floats<BFloat>("BF16", ""),      integers<int8_t>("I8", "i1"),    integers<int16_t>("I16", "i2"),
    integers<int32_t>("I32", "i4"),  integers<int64_t>("I64", "i8"),  integers<uint8_t>("U8", "u1"),
    integers<uint16_t>("U16", "u2"), integers<uint32_t>("U32", "u4"), integers<uint8_t>("BOOL", "b1"),
};

}  // namespace

std::span<const StoredType> storedTypes() { return kStoredTypes; }

const StoredType* findStoredType(std::string_view name) {
  const StoredType* found = std::ranges::find(kStoredTypes, name, &StoredType::name);
  return found == std::end(kStoredTypes) ? nullptr : found;
}

}  // namespace rnnc
