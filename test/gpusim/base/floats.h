// The narrow floating-point formats. The inline conversions have no branches, so loops over them vectorise.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace gpusim {

enum class Rounding : uint8_t { NearestEven, TowardZero, Down, Up, NearestAway };

struct FloatFormat {
  int precision;  // significant bits
  int minExponent;
  double maxFinite;
};

inline constexpr FloatFormat kF16Format{11, -14, 0x1.ffcp15};
inline constexpr FloatFormat kBf16Format{8, -126, 0x1.fep127};
inline constexpr FloatFormat kTf32Format{11, -126, 0x1.ffcp127};

/// The value of `format` that `value` rounds to. Every such value is also a float.
float roundTo(double value, const FloatFormat& format, Rounding rounding);

inline uint32_t bitsOf(float value) { return std::bit_cast<uint32_t>(value); }
inline float floatOf(uint32_t bits) { return std::bit_cast<float>(bits); }

inline float flushSubnormal(float value) {
  const uint32_t bits = bitsOf(value);
  return floatOf((bits & 0x7f800000) ? bits : bits & 0x80000000);
}

inline float bf16ToFloat(uint16_t bits) { return floatOf(uint32_t{bits} << 16); }

inline uint16_t floatToBf16(float value) {
  const uint32_t bits = bitsOf(value);
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

inline constexpr uint32_t kF16Rebias = (127 - 15) << 23;

inline float f16ToFloat(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fff;
  const uint32_t subnormal = bitsOf(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 2 * kF16Rebias : kF16Rebias);
  return floatOf((magnitude < 0x400 ? subnormal : normal) | (uint32_t{bits} & 0x8000) << 16);
}

inline uint16_t floatToF16(float value) {
  const uint32_t magnitude = bitsOf(value) & 0x7fffffff;
  const uint32_t normal = std::min((magnitude - kF16Rebias + 0xfff + ((magnitude >> 13) & 1)) >> 13, 0x7c00U);
  // Floats near 0.5 are spaced like f16's subnormals, so the addition rounds to one.
  const uint32_t subnormal = bitsOf(floatOf(magnitude) + 0.5F) - bitsOf(0.5F);
  const uint32_t sign = (bitsOf(value) >> 16) & 0x8000;
  return magnitude > 0x7f800000 ? 0x7fff : (magnitude < bitsOf(0x1p-14F) ? subnormal : normal) | sign;
}

/// What a tensor core sees of a tf32 operand.
inline float truncateToTf32(uint32_t bits) { return floatOf(bits & ~0x1fffU); }

}  // namespace gpusim
