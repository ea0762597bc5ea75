// Floating-point operations that several families share.
#pragma once

#include <cmath>
#include <limits>

#include "test/gpusim/isa/decoder.h"

namespace gpusim {

/// .sat: NaN becomes 0.
template <class T>
T clampToUnit(T value) {
  return value > 0 ? std::min(value, T{1}) : 0;
}

/// A NaN loses to a number, and -0 is below +0.
template <class T>
T minimumNumber(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

template <class T>
T maximumNumber(T a, T b) {
  return std::isnan(b) || a > b || (a == b && std::signbit(b)) ? a : b;
}

template <class T>
T nanIfEither(T result, T a, T b) {
  return std::isnan(a) || std::isnan(b) ? std::numeric_limits<T>::quiet_NaN() : result;
}

/// What a conversion to f16, bf16 or tf32 does besides rounding.
struct Narrowing {
  Rounding rounding = Rounding::NearestEven;
  bool saturates = false;
  bool staysFinite = false;
  bool isRelu = false;
};

/// Emits the conversion to f32 of the low (0) or high (1) half of `bits`.
Slot widenHalf(Decoder& d, Slot bits, Type type, unsigned part = 0);
/// Emits the conversion of an f64 to one element of `type`.
Slot narrow(Decoder& d, Slot value, Type type, const Narrowing& narrowing);
/// Emits .ftz for both halves of `bits`.
Slot flushHalves(Decoder& d, Slot bits, Type type);
Slot widenFloat(Decoder& d, Slot value);
void packHalves(Decoder& d, Slot result, Slot low, Slot high);

}  // namespace gpusim
