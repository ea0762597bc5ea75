// Integer arithmetic. Signed overflow wraps, because the simulator is compiled with -fwrapv.
#include <algorithm>
#include <functional>
#include <limits>

#include "test/gpusim/isa/opcodes.h"

namespace gpusim {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

template <class T, class Signed, class Unsigned>
using SignedLike = std::conditional_t<std::is_signed_v<T>, Signed, Unsigned>;

template <class T>
using Wide = std::conditional_t<
    sizeof(T) == 2, SignedLike<T, int32_t, uint32_t>,
    std::conditional_t<sizeof(T) == 4, SignedLike<T, int64_t, uint64_t>, SignedLike<T, Int128, Uint128>>>;

template <class T>
T highProduct(T a, T b) {
  return static_cast<T>(Wide<T>{a} * b >> 8 * sizeof(T));
}

int32_t saturate(int64_t value) {
  return std::clamp<int64_t>(value, std::numeric_limits<int32_t>::min(), std::numeric_limits<int32_t>::max());
}

/// The extended-precision forms: operand 0 = a ± b ± the carry, which .cc then replaces.
void addWithCarry(Decoder& d, Slot a, Slot b, bool subtracts, bool setsCarry) {
  const Slot carry = d.names().carry();
  const bool readsCarry = d.opcode().ends_with('c');
  const Slot carryIn = readsCarry ? carry : d.constant(0);
  d.withWord(d.type(), [&]<class T>(T) {
    Slot result = 0;
    if (subtracts) {
      result = d.compute([](T x, T y, uint32_t c) -> T { return x - y - c; }, a, b, carryIn);
      if (setsCarry)
        d.assign(carry, [](T x, T y, uint32_t c) -> uint32_t { return x < y || x - y < c; }, a, b, carryIn);
    } else {
      result = d.compute([](T x, T y, uint32_t c) -> T { return x + y + c; }, a, b, carryIn);
      if (setsCarry) {
        d.assign(carry, [](T x, T y, uint32_t c) -> uint32_t { return x + y < x || x + y + c < c; }, a, b, carryIn);
      }
    }
    d.move(d.destination(0, d.type()), result, d.type());
  });
}

void decodeAddOrSubtract(Decoder& d) {
  const bool subtracts = d.opcode().starts_with("sub");
  if (const bool setsCarry = d.take("cc"); setsCarry || d.opcode().ends_with('c')) {
    return addWithCarry(d, d.source(1, d.type()), d.source(2, d.type()), subtracts, setsCarry);
  }
  if (d.type() == Type::S32 && d.take("sat")) {
    if (subtracts) {
      d.apply([](int32_t a, int32_t b) { return saturate(int64_t{a} - b); });
    } else {
      d.apply([](int32_t a, int32_t b) { return saturate(int64_t{a} + b); });
    }
  } else if (subtracts) {
    d.withWord(d.type(), [&]<class T>(T) { d.applyAs(d.type(), [](T a, T b) { return a - b; }); });
  } else {
    d.withWord(d.type(), [&]<class T>(T) { d.applyAs(d.type(), [](T a, T b) { return a + b; }); });
  }
}

void decodeMultiply(Decoder& d) {
  if (d.take("lo"))
    return d.withWord(d.type(), [&]<class T>(T) { d.applyAs(d.type(), [](T a, T b) { return a * b; }); });
  d.withInteger(d.type(), [&]<class T>(T) {
    if (d.take("hi")) return void(d.apply([](T a, T b) { return highProduct(a, b); }));
    if constexpr (sizeof(T) < 8) {
      if (d.take("wide")) return void(d.apply([](T a, T b) { return Wide<T>{a} * b; }));
    }
    d.unknown();
  });
}

void decodeMultiplyAdd(Decoder& d) {
  const bool setsCarry = d.take("cc");
  const bool usesCarry = setsCarry || d.opcode() == "madc";
  if (!usesCarry && d.take("lo")) {
    return d.withWord(d.type(), [&]<class T>(T) { d.applyAs(d.type(), [](T a, T b, T c) { return a * b + c; }); });
  }
  d.withInteger(d.type(), [&]<class T>(T) {
    if (usesCarry) {
      const Slot a = d.source(1, d.type());
      const Slot b = d.source(2, d.type());
      const Slot product = d.takeOneOf({"hi", "lo"}) == "hi"
                               ? d.compute([](T x, T y) { return highProduct(x, y); }, a, b)
                               : d.compute([](T x, T y) -> T { return x * y; }, a, b);
      return addWithCarry(d, product, d.source(3, d.type()), false, setsCarry);
    }
    if (d.take("hi")) return void(d.apply([](T a, T b, T c) -> T { return highProduct(a, b) + c; }));
    if constexpr (sizeof(T) < 8) {
      if (d.take("wide")) return void(d.apply([](T a, T b, Wide<T> c) { return Wide<T>{a} * b + c; }));
    }
    d.unknown();
  });
}

void decodeMultiply24(Decoder& d) {
  const Slot addend = d.opcode() == "mad24" ? d.source(3, Type::U32) : d.constant(0);
  const Slot shift = d.constant(d.takeOneOf({"hi", "lo"}) == "hi" ? 16 : 0);
  const auto emit = [&]<class T>(T) {
    d.assign(
        d.destination(0, d.type()),
        [](T a, T b, T c, uint32_t by) {
          return static_cast<T>(Wide<T>{a << 8 >> 8} * (b << 8 >> 8) >> (by & 31)) + c;
        },
        d.source(1, d.type()), d.source(2, d.type()), addend, shift);
  };
  isSigned(d.type()) ? emit(int32_t()) : emit(uint32_t());
}

template <class T>
bool isMinusOne(T value) {
  return std::is_signed_v<T> && value == static_cast<T>(-1);
}

// The result of a division by zero is unspecified; the host must not trap.
void decodeDivide(Decoder& d) {
  d.withInteger(d.type(), [&]<class T>(T) {
    d.apply([](T a, T b) -> T { return b == 0 ? ~T{0} : isMinusOne(b) ? -a : a / b; });
  });
}

void decodeRemainder(Decoder& d) {
  d.withInteger(d.type(), [&]<class T>(T) {
    d.apply([](T a, T b) -> T { return b == 0 ? ~T{0} : isMinusOne(b) ? 0 : a % b; });
  });
}

void decodeMinOrMax(Decoder& d) {
  d.withInteger(d.type(), [&]<class T>(T) {
    const Slot result = d.opcode() == "min" ? d.apply([](T a, T b) { return std::min(a, b); })
                                            : d.apply([](T a, T b) { return std::max(a, b); });
    if (d.type() != Type::S32 || !d.take("relu")) return;
    d.requireSm(90);
    d.assign(result, [](int32_t value) { return std::max(value, 0); }, result);
  });
}

void decodeAbs(Decoder& d) {
  d.withInteger(d.type(), [&]<class T>(T) { d.apply([](T a) -> T { return a > 0 ? a : -a; }); });
}

void decodeNegate(Decoder& d) {
  d.withWord(d.type(), [&]<class T>(T) { d.applyAs(d.type(), [](T a) { return -a; }); });
}

void decodeSumOfDifference(Decoder& d) {
  d.withInteger(d.type(), [&]<class T>(T) { d.apply([](T a, T b, T c) -> T { return c + (a < b ? b - a : a - b); }); });
}

/// dp4a multiplies four bytes of a by those of b; dp2a two halves of a by the low or high two bytes of b.
template <unsigned kTerms>
void decodeDotProduct(Decoder& d) {
  const auto dot = [](uint32_t a, uint32_t b, int32_t sum, bool aIsSigned, bool bIsSigned) {
    const auto element = [](uint32_t word, unsigned index, unsigned bits, bool extendsSign) {
      const uint32_t top = word << (32 - bits * (index + 1));
      return extendsSign ? static_cast<int32_t>(top) >> (32 - bits) : static_cast<int32_t>(top >> (32 - bits));
    };
    for (unsigned i = 0; i < kTerms; ++i) sum += element(a, i, 32 / kTerms, aIsSigned) * element(b, i, 8, bIsSigned);
    return sum;
  };
  Slot b = d.source(2, Type::B32);
  if (kTerms == 2 && d.takeOneOf({"lo", "hi"}) == "hi") b = d.compute([](uint32_t word) { return word >> 16; }, b);
  d.assign(d.destination(0, Type::B32), dot, d.source(1, Type::B32), b, d.source(3, Type::B32),
           d.constant(isSigned(d.type(0)), Type::Pred), d.constant(isSigned(d.type(1)), Type::Pred));
}

/// Applies the operation to both 16-bit halves.
template <class Operation>
void decodePair(Decoder& d) {
  d.requireSm(90);
  d.withInteger(d.type() == Type::S16x2 ? Type::S16 : Type::U16, [&]<class T>(T) {
    if constexpr (sizeof(T) == 2) {
      d.apply([](uint32_t a, uint32_t b) {
        const auto half = [](T x, T y) { return uint32_t{static_cast<uint16_t>(Operation()(x, y))}; };
        return half(a, b) | half(a >> 16, b >> 16) << 16;
      });
    }
  });
}

}  // namespace

Opcodes integerOpcodes() {
  return {
      {"add", decodeAddOrSubtract},  {"addc", decodeAddOrSubtract},
      {"sub", decodeAddOrSubtract},  {"subc", decodeAddOrSubtract},
      {"mul", decodeMultiply},       {"mad", decodeMultiplyAdd},
      {"madc", decodeMultiplyAdd},   {"mul24", decodeMultiply24},
      {"mad24", decodeMultiply24},   {"div", decodeDivide},
      {"rem", decodeRemainder},      {"min", decodeMinOrMax},
      {"max", decodeMinOrMax},       {"abs", decodeAbs},
      {"neg", decodeNegate},         {"sad", decodeSumOfDifference},
      {"dp4a", decodeDotProduct<4>}, {"dp2a", decodeDotProduct<2>},
  };
}

Opcodes integerPairOpcodes() {
  return {
      {"add", decodePair<std::plus<>>},
      {"min", decodePair<decltype([](int a, int b) { return std::min(a, b); })>},
      {"max", decodePair<decltype([](int a, int b) { return std::max(a, b); })>},
  };
}

}  // namespace gpusim
