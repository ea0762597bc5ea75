#include "ir/interp/scalar.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace rnnc::interp {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Unlike std::max and std::fmax, these spread a NaN from either side.
double maximum(double a, double b) { return a > b || std::isnan(a) ? a : b; }
double minimum(double a, double b) { return a < b || std::isnan(a) ? a : b; }

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return maximum(x, 0) + std::log1p(std::exp(-std::abs(x))); }

// x times a gate that closes towards -∞, where the product's limit is 0.
double gated(double x, double gate) { return x == -kInfinity ? 0 : x * gate; }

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
  return std::abs(rounded) < std::ldexp(1.0, format.maxExponent) ? rounded : std::copysign(kInfinity, value);
}

void quantise(std::span<double> row) {
  constexpr float kLargestByte = 127;
  double largest = 0;
  for (const double number : row) largest = maximum(largest, std::abs(number));
  if (!(largest <= std::numeric_limits<float>::max())) return llvm::fill(row, std::numeric_limits<double>::quiet_NaN());
  const float scale = static_cast<float>(largest) / kLargestByte;
  for (double& number : row) {
    const float steps = scale > 0 ? std::nearbyint(static_cast<float>(number) / scale) : 0;
    number = static_cast<double>(std::clamp(steps, -kLargestByte, kLargestByte)) * scale;
  }
}

}  // namespace

double evaluate(rnn::Function function, double a, double b, double c) {
  using enum rnn::Function;
  switch (function) {
    case Neg: return -a;
    case Sigmoid: return sigmoid(a);
    case Tanh: return std::tanh(a);
    case Relu: return maximum(a, 0);
    case Exp: return std::exp(a);
    case Log: return std::log(a);
    case Sqrt: return std::sqrt(a);
    case Rsqrt: return 1 / std::sqrt(a);
    case Abs: return std::abs(a);
    case Sin: return std::sin(a);
    case Cos: return std::cos(a);
    case Softplus: return softplus(a);
    case LogSigmoid: return -softplus(-a);
    case Silu: return gated(a, sigmoid(a));
    case Gelu: return gated(a, std::erfc(-a / std::numbers::sqrt2) / 2);
    case IsNan: return std::isnan(a);
    case StopGrad:
    case Surrogate: return a;
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case Div: return a / b;
    case Min: return minimum(a, b);
    case Max: return maximum(a, b);
    case Less: return a < b;
    case LessEqual: return a <= b;
    case Greater: return a > b;
    case GreaterEqual: return a >= b;
    case Equal: return a == b;
    case NotEqual: return a != b;
    case Where: return a != 0 ? b : c;
  }
  llvm_unreachable("unknown function");
}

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
