#include "test/gpusim/isa/float_math.h"

namespace gpusim {
namespace {

template <const FloatFormat& kFormat>
Slot roundInto(Decoder& d, Slot value, const Narrowing& narrowing) {
  if (narrowing.staysFinite) {
    value = d.compute([](double x) { return std::clamp(x, -kFormat.maxFinite, kFormat.maxFinite); }, value);
  }
  return d.compute([](double x, uint32_t rounding) { return roundTo(x, kFormat, static_cast<Rounding>(rounding)); },
                   value, d.constant(static_cast<uint32_t>(narrowing.rounding)));
}

}  // namespace

Slot widenHalf(Decoder& d, Slot bits, Type type, unsigned part) {
  if (part == 1) bits = d.compute([](uint32_t pair) { return pair >> 16; }, bits);
  if (isBfloat(type)) return d.compute([](uint16_t half) { return bf16ToFloat(half); }, bits);
  return d.compute([](uint16_t half) { return f16ToFloat(half); }, bits);
}

Slot narrow(Decoder& d, Slot value, Type type, const Narrowing& narrowing) {
  if (narrowing.saturates) value = d.compute([](double x) { return clampToUnit(x); }, value);
  if (narrowing.isRelu) {
    d.requireSm(80);
    value = d.compute([](double x) { return x <= 0 ? 0 : x; }, value);
  }
  if (type == Type::Tf32) {
    const Slot rounded = roundInto<kTf32Format>(d, value, narrowing);
    return d.compute([](float x) { return std::isnan(x) ? 0x7fffe000 : bitsOf(x); }, rounded);
  }
  if (isBfloat(type))
    return d.compute([](float x) { return floatToBf16(x); }, roundInto<kBf16Format>(d, value, narrowing));
  return d.compute([](float x) { return floatToF16(x); }, roundInto<kF16Format>(d, value, narrowing));
}

Slot flushHalves(Decoder& d, Slot bits, Type type) {
  const auto flush = [](uint32_t pair, uint32_t exponent) {
    return pair & ((pair & exponent ? 0xffff : 0x8000) | (pair >> 16 & exponent ? 0xffff0000 : 0x80000000));
  };
  return d.compute(flush, bits, d.constant(isBfloat(type) ? 0x7f80 : 0x7c00));
}

Slot widenFloat(Decoder& d, Slot value) {
  return d.compute([](float x) { return double{x}; }, value);
}

void packHalves(Decoder& d, Slot result, Slot low, Slot high) {
  d.assign(result, [](uint16_t a, uint16_t b) { return uint32_t{b} << 16 | a; }, low, high);
}

}  // namespace gpusim
