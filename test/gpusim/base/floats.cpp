#include "test/gpusim/base/floats.h"

#include <cmath>

namespace gpusim {
namespace {

double roundToInteger(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::NearestEven: return std::nearbyint(value);
    case Rounding::TowardZero: return std::trunc(value);
    case Rounding::Down: return std::floor(value);
    case Rounding::Up: return std::ceil(value);
    case Rounding::NearestAway: return std::round(value);
  }
  return value;
}

}  // namespace

float roundTo(double value, const FloatFormat& format, Rounding rounding) {
  if (!std::isfinite(value) || value == 0) return static_cast<float>(value);
  const double spacing = std::ldexp(1.0, std::max(std::ilogb(value), format.minExponent) - format.precision + 1);
  const double rounded = roundToInteger(value / spacing, rounding) * spacing;
  if (std::abs(rounded) <= format.maxFinite) return static_cast<float>(rounded);
  const bool staysFinite = rounding == Rounding::TowardZero || rounding == (value > 0 ? Rounding::Down : Rounding::Up);
  return static_cast<float>(std::copysign(staysFinite ? format.maxFinite : HUGE_VAL, value));
}

}  // namespace gpusim
