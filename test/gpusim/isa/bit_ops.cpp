// Moves, logic, shifts and bit fields.
#include <algorithm>
#include <bit>
#include <functional>

#include "test/gpusim/isa/opcodes.h"

namespace gpusim {
namespace {

template <class T>
constexpr uint32_t kBits = 8 * sizeof(T);

template <class T>
T lowBits(uint32_t count) {
  return count >= kBits<T> ? ~T{0} : (T{1} << count) - 1;
}

Type partType(Decoder& d, size_t parts) {
  const size_t width = bitWidth(d.type()) / parts;
  if (width != 8 && width != 16 && width != 32) d.unknown();
  return width == 8 ? Type::B8 : width == 16 ? Type::B16 : Type::B32;
}

void decodeUnpack(Decoder& d) {
  const std::span<const Operand> parts = d.items(0);
  const Type type = partType(d, parts.size());
  const Slot whole = d.temporary(d.type());  // a part may overwrite the source
  d.move(whole, d.source(1, d.type()), d.type());
  d.withWord(d.type(), [&]<class T>(T) {
    for (size_t i = 0; i < parts.size(); ++i) {
      d.assign(
          d.destination(parts[i], type), [](T value, uint32_t shift) { return static_cast<uint32_t>(value >> shift); },
          whole, d.constant(i * bitWidth(type)));
    }
  });
}

void decodePack(Decoder& d) {
  const std::span<const Operand> parts = d.items(1);
  const Type type = partType(d, parts.size());
  d.withWord(d.type(), [&]<class T>(T) {
    Slot whole = d.constant(0, d.type());
    for (size_t i = parts.size(); i-- > 0;) {
      const Slot next = i == 0 ? d.destination(0, d.type()) : d.temporary(d.type());
      d.assign(
          next, [](T high, uint32_t part, uint32_t width) { return high << width | (part & ~0U >> (32 - width)); },
          whole, d.source(parts[i], type), d.constant(bitWidth(type)));
      whole = next;
    }
  });
}

/// Each side is a .b128 register, or a list of two or four parts.
void decodeMoveOf128Bits(Decoder& d) {
  const std::span<const Operand> to = d.items(0);
  const std::span<const Operand> from = d.items(1);
  const size_t parts = to.size() * from.size();
  if ((parts != 1 && parts != 2 && parts != 4) || (to.size() > 1 && from.size() > 1)) d.unknown();
  for (size_t half = 0; half < 2; ++half) {
    const Slot value = from.size() == 1 ? d.halves(from[0], false)[half]
                       : from.size() == 2
                           ? d.source(from[half], Type::B64)
                           : d.compute([](uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; },
                                       d.source(from[2 * half], Type::B32), d.source(from[2 * half + 1], Type::B32));
    if (to.size() < 4) {
      d.move(to.size() == 1 ? d.halves(to[0], true)[half] : d.destination(to[half], Type::B64), value, Type::B64);
      continue;
    }
    d.assign(d.destination(to[2 * half], Type::B32), [](uint64_t both) -> uint32_t { return both; }, value);
    d.assign(d.destination(to[2 * half + 1], Type::B32), [](uint64_t both) -> uint32_t { return both >> 32; }, value);
  }
}

void decodeMove(Decoder& d) {
  if (d.type() == Type::B128) return decodeMoveOf128Bits(d);
  if (d.items(0).size() > 1) return decodeUnpack(d);
  if (d.items(1).size() > 1) return decodePack(d);
  if (d.items(0).empty() || d.items(1).empty()) d.unknown();
  const Slot from = d.source(d.items(1)[0], d.type());
  d.move(d.destination(d.items(0)[0], d.type()), from, d.type());
}

template <class Operation>
void combinePredicates(Warp& warp, const Instruction& instruction, Mask lanes) {
  const auto& operands = instruction.operands;
  writePredicate(warp, operands[0], Operation()(warp.predicate(operands[1]), warp.predicate(operands[2])), lanes);
}

template <class Operation>
void decodeLogic(Decoder& d) {
  if (d.type() == Type::Pred) {
    d.emit(combinePredicates<Operation>,
           {d.destination(0, Type::Pred), d.source(1, Type::Pred), d.source(2, Type::Pred)});
    return;
  }
  d.withWord(d.type(), [&]<class T>(T) { d.applyAs(d.type(), [](T a, T b) -> T { return Operation()(a, b); }); });
}

void decodeNot(Decoder& d) {
  if (d.type() == Type::Pred) return void(d.apply([](bool a) { return !a; }));
  d.withWord(d.type(), [&]<class T>(T) { d.applyAs(d.type(), [](T a) { return ~a; }); });
}

void decodeLogicalNot(Decoder& d) {
  d.withInteger(d.type(), [&]<class T>(T) { d.apply([](T a) -> T { return a == 0; }); });
}

void decodeLookupLogic(Decoder& d) {
  d.apply([](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
    uint32_t result = 0;
    for (unsigned row = 0; row < 8; ++row) {
      result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) & -(table >> row & 1);
    }
    return result;
  });
}

void decodeShiftLeft(Decoder& d) {
  d.withInteger(d.type(),
                [&]<class T>(T) { d.apply([](T a, uint32_t by) -> T { return by < kBits<T> ? a << by : 0; }); });
}

void decodeShiftRight(Decoder& d) {
  d.withInteger(d.type(), [&]<class T>(T) {
    d.apply([](T a, uint32_t by) -> T {
      if (std::is_signed_v<T>) return a >> std::min(by, kBits<T> - 1);
      return by < kBits<T> ? a >> by : 0;
    });
  });
}

/// A bit position or count, as .wrap or .clamp limits it.
Slot limitedCount(Decoder& d, size_t index, bool wraps) {
  const Slot count = d.source(index, Type::U32);
  if (wraps) return d.compute([](uint32_t n) { return n & 31; }, count);
  return d.compute([](uint32_t n) { return std::min(n, 32U); }, count);
}

bool takeWrap(Decoder& d) { return d.takeOneOf({"wrap", "clamp"}) == "wrap"; }

void decodeFunnelShift(Decoder& d) {
  Slot by = limitedCount(d, 3, takeWrap(d));
  if (d.takeOneOf({"l", "r"}) == "l") by = d.compute([](uint32_t n) { return 32 - n; }, by);
  d.assign(
      d.destination(0, Type::B32),
      [](uint32_t low, uint32_t high, uint32_t n) -> uint32_t { return (uint64_t{high} << 32 | low) >> (n & 63); },
      d.source(1, Type::B32), d.source(2, Type::B32), by);
}

void decodeBitMask(Decoder& d) {
  const bool wraps = takeWrap(d);
  d.assign(
      d.destination(0, Type::B32),
      [](uint32_t first, uint32_t count) { return lowBits<uint32_t>(first + count) & ~lowBits<uint32_t>(first); },
      limitedCount(d, 1, wraps), limitedCount(d, 2, wraps));
}

template <class T>
T extractField(T value, uint32_t position, uint32_t length) {
  using Bits = std::make_unsigned_t<T>;
  position &= 0xff;
  length &= 0xff;
  if (length == 0) return 0;
  const uint32_t present = position < kBits<T> ? std::min(length, kBits<T> - position) : 0;
  const Bits field = present ? static_cast<Bits>(value) >> position & lowBits<Bits>(present) : 0;
  const bool isNegative = std::is_signed_v<T> && (value >> std::min(position + length - 1, kBits<T> - 1) & 1);
  return isNegative ? field | ~lowBits<Bits>(present) : field;
}

void decodeExtractField(Decoder& d) {
  d.withInteger(d.type(), [&]<class T>(T) {
    d.apply([](T a, uint32_t position, uint32_t length) { return extractField(a, position, length); });
  });
}

void decodeExtend(Decoder& d) {
  const Slot length = limitedCount(d, 2, takeWrap(d));
  const auto emit = [&]<class T>(T) {
    d.assign(
        d.destination(0, d.type()), [](T a, uint32_t n) { return extractField(a, 0, n); }, d.source(1, d.type()),
        length);
  };
  isSigned(d.type()) ? emit(int32_t()) : emit(uint32_t());
}

void decodeInsertField(Decoder& d) {
  d.withWord(d.type(), [&]<class T>(T) {
    d.apply([](T field, T base, uint32_t position, uint32_t length) {
      position &= 0xff;
      if (position >= kBits<T>) return base;
      const T mask = lowBits<T>(length & 0xff) << position;
      return (base & ~mask) | (field << position & mask);
    });
  });
}

void decodePermute(Decoder& d) {
  d.apply([](uint32_t a, uint32_t b, uint32_t selectors) {
    uint32_t result = 0;
    for (unsigned i = 0; i < 4; ++i) {
      const uint32_t selector = selectors >> 4 * i;
      const uint32_t byte = (selector & 4 ? b : a) >> 8 * (selector & 3) & 0xff;
      result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
  });
}

void decodePopulationCount(Decoder& d) {
  d.withWord(d.type(), [&]<class T>(T) { d.apply([](T a) { return std::popcount(a); }); });
}

void decodeLeadingZeros(Decoder& d) {
  d.withWord(d.type(), [&]<class T>(T) { d.apply([](T a) { return std::countl_zero(a); }); });
}

void decodeReverse(Decoder& d) {
  d.withWord(d.type(), [&]<class T>(T) {
    d.apply([](T a) {
      T reversed = 0;
      for (unsigned bit = 0; bit < kBits<T>; ++bit) reversed = reversed << 1 | (a >> bit & 1);
      return reversed;
    });
  });
}

void decodeFindHighestBit(Decoder& d) {
  d.withInteger(d.type(), [&]<class T>(T) {
    const Slot result = d.apply([](T a) -> int32_t {
      return static_cast<int32_t>(std::bit_width(static_cast<std::make_unsigned_t<T>>(std::cmp_less(a, 0) ? ~a : a))) -
             1;
    });
    if (!d.take("shiftamt")) return;
    d.assign(result, [](int32_t bit) -> int32_t { return bit < 0 ? bit : kBits<T> - 1 - bit; }, result);
  });
}

void decodeFindNthBit(Decoder& d) {
  d.apply([](uint32_t mask, uint32_t base, int32_t offset) -> uint32_t {
    if (offset == 0) return base < 32 && (mask >> base & 1) ? base : ~0U;
    const int32_t step = offset > 0 ? 1 : -1;
    for (uint32_t bit = base; bit < 32; bit += step) {
      offset -= (mask >> bit & 1) ? step : 0;
      if (offset == 0) return bit;
    }
    return ~0U;
  });
}

}  // namespace

Opcodes bitOpcodes() {
  return {
      {"mov", decodeMove},
      {"and", decodeLogic<std::bit_and<>>},
      {"or", decodeLogic<std::bit_or<>>},
      {"xor", decodeLogic<std::bit_xor<>>},
      {"not", decodeNot},
      {"cnot", decodeLogicalNot},
      {"lop3", decodeLookupLogic},
      {"shl", decodeShiftLeft},
      {"shr", decodeShiftRight},
      {"shf", decodeFunnelShift},
      {"bmsk", decodeBitMask},
      {"bfe", decodeExtractField},
      {"szext", decodeExtend},
      {"bfi", decodeInsertField},
      {"prmt", decodePermute},
      {"popc", decodePopulationCount},
      {"clz", decodeLeadingZeros},
      {"brev", decodeReverse},
      {"bfind", decodeFindHighestBit},
      {"fns", decodeFindNthBit},
  };
}

}  // namespace gpusim
