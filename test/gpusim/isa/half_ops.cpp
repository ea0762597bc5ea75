// Arithmetic in f16 and bf16, single or in pairs. It is done in f64 and rounded once.
#include <cmath>

#include "test/gpusim/isa/float_math.h"
#include "test/gpusim/isa/opcodes.h"

namespace gpusim {
namespace {

/// `f16Sm` and `bf16Sm` are the first architectures that have the instruction.
template <class F>
void applyHalf(Decoder& d, int f16Sm, int bf16Sm, F) {
  const Type type = d.type();
  d.requireSm(isBfloat(type) ? bf16Sm : f16Sm);
  d.takeOneOf({"rn", "approx"});
  const bool flushes = d.take("ftz");
  const Narrowing narrowing{.saturates = d.take("sat"), .isRelu = d.take("relu")};
  const auto flushed = [&](Slot bits) { return flushes ? flushHalves(d, bits, type) : bits; };

  std::array<Slot, 2> results{};
  for (unsigned part = 0; part < (isPacked(type) ? 2 : 1); ++part) {
    std::array<Slot, Lanewise<F>::kArgumentTypes.size() + 1> slots{d.temporary(Type::F64)};
    for (size_t i = 1; i < slots.size(); ++i)
      slots[i] = widenFloat(d, widenHalf(d, flushed(d.source(i, type)), type, part));
    d.emit(&Lanewise<F>::run, slots);
    results[part] = flushed(narrow(d, slots[0], type, narrowing));
  }
  if (isPacked(type)) return packHalves(d, d.destination(0, type), results[0], results[1]);
  d.move(d.destination(0, type), results[0], type);
}

void decodeMin(Decoder& d) {
  if (!d.take("NaN")) return applyHalf(d, 80, 80, [](double a, double b) { return minimumNumber(a, b); });
  applyHalf(d, 80, 80, [](double a, double b) { return nanIfEither(minimumNumber(a, b), a, b); });
}

void decodeMax(Decoder& d) {
  if (!d.take("NaN")) return applyHalf(d, 80, 80, [](double a, double b) { return maximumNumber(a, b); });
  applyHalf(d, 80, 80, [](double a, double b) { return nanIfEither(maximumNumber(a, b), a, b); });
}

}  // namespace

Opcodes halfOpcodes() {
  return {
      {"add", [](Decoder& d) { applyHalf(d, 53, 90, [](double a, double b) { return a + b; }); }},
      {"sub", [](Decoder& d) { applyHalf(d, 53, 90, [](double a, double b) { return a - b; }); }},
      {"mul", [](Decoder& d) { applyHalf(d, 53, 90, [](double a, double b) { return a * b; }); }},
      {"fma", [](Decoder& d) { applyHalf(d, 53, 80, [](double a, double b, double c) { return std::fma(a, b, c); }); }},
      {"neg", [](Decoder& d) { applyHalf(d, 53, 80, [](double a) { return -a; }); }},
      {"abs", [](Decoder& d) { applyHalf(d, 53, 80, [](double a) { return std::abs(a); }); }},
      {"tanh", [](Decoder& d) { applyHalf(d, 75, 90, [](double a) { return std::tanh(a); }); }},
      {"ex2", [](Decoder& d) { applyHalf(d, 75, 90, [](double a) { return std::exp2(a); }); }},
      {"min", decodeMin},
      {"max", decodeMax},
  };
}

}  // namespace gpusim
