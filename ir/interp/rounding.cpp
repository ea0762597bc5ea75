#include "ir/interp/rounding.h"

#include <cmath>
#include <limits>

#include "ir/rnn/functions.h"

namespace rnnc::interp {
namespace {

struct Format {
  /// With the leading one.
  int significantBits;
  /// Of the smallest subnormal, and of the first power of two that overflows.
  int minExponent, maxExponent;
  bool tiesAway;
};

double roundTo(double value, Format format) {
  if (!std::isfinite(value) || value == 0) return value;
  const int exponent = std::max(std::ilogb(value) + 1 - format.significantBits, format.minExponent);
  const double units = std::ldexp(value, -exponent);
  const double rounded = std::ldexp(format.tiesAway ? std::round(units) : std::nearbyint(units), exponent);
  return std::abs(rounded) < std::ldexp(1.0, format.maxExponent) ? rounded : std::copysign(HUGE_VAL, value);
}

void quantise(std::span<double> row) {
  constexpr float kLargestByte = 127;
  double largest = 0;
  for (const double number : row) largest = rnn::definitionOf(rnn::Function::Max).value({largest, std::abs(number)});
  if (!(largest <= std::numeric_limits<float>::max())) return llvm::fill(row, std::numeric_limits<double>::quiet_NaN());
  const float scale = static_cast<float>(largest) / kLargestByte;
  for (double& number : row) {
    const float steps = scale > 0 ? std::nearbyint(static_cast<float>(number) / scale) : 0;
    number = static_cast<double>(std::clamp(steps, -kLargestByte, kLargestByte)) * scale;
  }
}

}  // namespace

double roundOperand(double value, Precision precision) {
  switch (precision) {
    case Precision::F32:
    case Precision::Int8: return value;
    case Precision::Tf32: return roundTo(value, {11, -136, 128, true});
    case Precision::Bf16: return roundTo(value, {8, -133, 128, false});
    case Precision::F16: return roundTo(value, {11, -24, 16, false});
  }
  llvm_unreachable("unknown precision");
}

void roundRow(std::span<double> row, Precision precision) {
  if (precision == Precision::Int8) return quantise(row);
  for (double& number : row) number = roundOperand(number, precision);
}

}  // namespace rnnc::interp
