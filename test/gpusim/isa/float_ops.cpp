// Arithmetic in f32 and f64.
#include <bit>
#include <cmath>

#include "test/gpusim/isa/float_math.h"
#include "test/gpusim/isa/opcodes.h"

namespace gpusim {
namespace {

template <class F, class Call = decltype(&F::operator())>
struct Flushing;

template <class F, class... Args>
struct Flushing<F, float (F::*)(Args...) const> {
  float operator()(Args... arguments) const { return flushSubnormal(F()(flushSubnormal(arguments)...)); }
};

/// Applies the function with .ftz, if the instruction has it.
template <class F>
Slot applyFlushing(Decoder& d, F function) {
  if constexpr (Lanewise<F>::kResultType == Type::F32) {
    if (d.take("ftz")) return d.apply(Flushing<F>());
  }
  return d.apply(function);
}

/// The same with a rounding mode and .sat.
template <class F>
void applyRounded(Decoder& d, F function) {
  const Slot result = applyFlushing(d, function);
  d.roundLast(d.takeRounding().value_or(Rounding::NearestEven));
  if (d.type() == Type::F32 && d.take("sat")) d.assign(result, [](float x) { return clampToUnit(x); }, result);
}

void decodeAdd(Decoder& d) {
  d.withFloat(d.type(), [&]<class T>(T) { applyRounded(d, [](T a, T b) { return a + b; }); });
}

void decodeSubtract(Decoder& d) {
  d.withFloat(d.type(), [&]<class T>(T) { applyRounded(d, [](T a, T b) { return a - b; }); });
}

void decodeMultiply(Decoder& d) {
  d.withFloat(d.type(), [&]<class T>(T) { applyRounded(d, [](T a, T b) { return a * b; }); });
}

void decodeMultiplyAdd(Decoder& d) {
  d.withFloat(d.type(), [&]<class T>(T) { applyRounded(d, [](T a, T b, T c) { return std::fma(a, b, c); }); });
}

void decodeAbs(Decoder& d) {
  d.withFloat(d.type(), [&]<class T>(T) { applyFlushing(d, [](T a) { return std::abs(a); }); });
}

void decodeNegate(Decoder& d) {
  d.withFloat(d.type(), [&]<class T>(T) { applyFlushing(d, [](T a) { return -a; }); });
}

void decodeCopySign(Decoder& d) {
  d.withFloat(d.type(),
              [&]<class T>(T) { d.apply([](T sign, T magnitude) { return std::copysign(magnitude, sign); }); });
}

template <bool kIsMax>
void decodeMinOrMax(Decoder& d) {
  const bool keepsNan = d.take("NaN");
  if (keepsNan) d.requireSm(80);
  d.withFloat(d.type(), [&]<class T>(T) {
    constexpr auto pick = [](T a, T b) { return kIsMax ? maximumNumber(a, b) : minimumNumber(a, b); };
    using Pick = decltype(pick);
    const auto emit = [&]<class F>(F function) {
      if (d.operandCount() < 4) return void(applyFlushing(d, function));
      d.requireSm(100);
      applyFlushing(d, [](T a, T b, T c) { return F()(F()(a, b), c); });
    };
    if (!keepsNan) return emit(pick);
    emit([](T a, T b) { return nanIfEither(Pick()(a, b), a, b); });
  });
}

void decodeTestProperty(Decoder& d) {
  const std::string_view property = d.takeOneOf({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  d.withFloat(d.type(), [&]<class T>(T) {
    if (property == "finite") d.apply([](T a) { return std::isfinite(a); });
    if (property == "infinite") d.apply([](T a) { return std::isinf(a); });
    if (property == "number") d.apply([](T a) { return !std::isnan(a); });
    if (property == "notanumber") d.apply([](T a) { return std::isnan(a); });
    if (property == "normal") d.apply([](T a) { return std::isnormal(a) || a == 0; });
    if (property == "subnormal") d.apply([](T a) { return std::fpclassify(a) == FP_SUBNORMAL; });
  });
}

// The approximate instructions err by a hash of their argument, within the manual's bounds, so that a test which
// passes here does not depend on an exactness that hardware lacks.

/// In [-1, 1).
double noise(float argument) {
  uint32_t hash = bitsOf(argument) * 0x9e3779b1;
  hash = (hash ^ hash >> 15) * 0x85ebca6b;
  return static_cast<int32_t>(hash) * 0x1p-31;
}

/// One of the two floats around `exact`, and not always the nearer: the error is below 1 ulp.
float roundEitherWay(double exact, float argument) {
  return static_cast<float>(exact * (1 + noise(argument) * 0x1.fp-26));
}

/// The f64 seeds of the division and square root routines use only the high word of argument and result.
double highWord(double value) {
  if (std::fpclassify(value) == FP_SUBNORMAL) return std::copysign(0.0, value);
  return std::isnan(value) ? value : std::bit_cast<double>(std::bit_cast<uint64_t>(value) >> 32 << 32);
}

void decodeDivide(Decoder& d) {
  if (d.type() == Type::F32 && d.take("approx")) {
    applyFlushing(
        d, [](float a, float b) { return std::abs(b) > 0x1p126F ? a * (0 / b) : roundEitherWay(1.0 * a / b, b); });
  } else if (d.type() == Type::F32 && d.take("full")) {
    applyFlushing(d, [](float a, float b) { return roundEitherWay(1.0 * a / b, b); });
  } else {
    d.withFloat(d.type(), [&]<class T>(T) { applyRounded(d, [](T a, T b) { return a / b; }); });
  }
}

void decodeReciprocal(Decoder& d) {
  if (!d.take("approx")) return d.withFloat(d.type(), [&]<class T>(T) { applyRounded(d, [](T a) { return 1 / a; }); });
  if (d.type() == Type::F64 && d.take("ftz")) {
    d.apply([](double a) { return highWord(1 / highWord(a)); });
  } else {
    applyFlushing(d, [](float a) { return roundEitherWay(1.0 / a, a); });
  }
}

void decodeSquareRoot(Decoder& d) {
  if (d.type() == Type::F32 && d.take("approx")) {
    applyFlushing(d, [](float a) { return roundEitherWay(std::sqrt(double{a}), a); });
  } else {
    d.withFloat(d.type(), [&]<class T>(T) { applyRounded(d, [](T a) { return std::sqrt(a); }); });
  }
}

template <class F>
void applyApproximation(Decoder& d, F function) {
  if (d.type() != Lanewise<F>::kResultType || !d.take("approx")) d.unknown();
  applyFlushing(d, function);
}

void decodeReciprocalSquareRoot(Decoder& d) {
  if (d.type() == Type::F32)
    return applyApproximation(d, [](float a) { return roundEitherWay(1 / std::sqrt(double{a}), a); });
  if (d.take("ftz")) return applyApproximation(d, [](double a) { return highWord(1 / std::sqrt(highWord(a))); });
  applyApproximation(d, [](double a) { return 1 / std::sqrt(a); });
}

void decodeExp2(Decoder& d) {
  applyApproximation(d, [](float a) { return roundEitherWay(std::exp2(double{a}), a); });
}

/// For functions whose bound is absolute. Whole numbers, such as sin 0 and log2 8, stay exact.
float withAbsoluteError(double exact, float argument, double bound) {
  return static_cast<float>(exact == std::trunc(exact) ? exact : exact + noise(argument) * bound);
}

void decodeLog2(Decoder& d) {
  applyApproximation(d, [](float a) { return withAbsoluteError(std::log2(double{a}), a, 0x1p-24); });
}

void decodeSine(Decoder& d) {
  applyApproximation(d, [](float a) { return withAbsoluteError(std::sin(double{a}), a, 0x1p-22); });
}

void decodeCosine(Decoder& d) {
  applyApproximation(d, [](float a) { return withAbsoluteError(std::cos(double{a}), a, 0x1p-22); });
}

void decodeTanh(Decoder& d) {
  applyApproximation(d, [](float a) {
    const double exact = std::tanh(double{a});
    return static_cast<float>(exact * (1 + noise(a) * 0x1p-12 * (1 - exact * exact)));  // never beyond ±1
  });
}

}  // namespace

Opcodes floatOpcodes() {
  return {
      {"add", decodeAdd},
      {"sub", decodeSubtract},
      {"mul", decodeMultiply},
      {"fma", decodeMultiplyAdd},
      {"mad", decodeMultiplyAdd},
      {"abs", decodeAbs},
      {"neg", decodeNegate},
      {"copysign", decodeCopySign},
      {"min", decodeMinOrMax<false>},
      {"max", decodeMinOrMax<true>},
      {"testp", decodeTestProperty},
      {"div", decodeDivide},
      {"rcp", decodeReciprocal},
      {"sqrt", decodeSquareRoot},
      {"rsqrt", decodeReciprocalSquareRoot},
      {"ex2", decodeExp2},
      {"lg2", decodeLog2},
      {"sin", decodeSine},
      {"cos", decodeCosine},
      {"tanh", decodeTanh},
  };
}

}  // namespace gpusim
