// Comparison and selection.
#include <algorithm>

#include "test/gpusim/isa/float_math.h"
#include "test/gpusim/isa/opcodes.h"

namespace gpusim {
namespace {

enum class Relation : uint8_t { Equal, Less, LessOrEqual, Differs, Ordered };

/// Every comparison is one of a few relations, with its operands swapped or its result negated.
struct Comparison {
  std::string_view name;
  Relation relation;
  bool swaps;
  bool negates;
};

constexpr std::array<Comparison, 18> kComparisons{{
    {"eq", Relation::Equal, false, false},
    {"ne", Relation::Differs, false, false},
    {"lt", Relation::Less, false, false},
    {"le", Relation::LessOrEqual, false, false},
    {"gt", Relation::Less, true, false},
    {"ge", Relation::LessOrEqual, true, false},
    {"lo", Relation::Less, false, false},
    {"ls", Relation::LessOrEqual, false, false},
    {"hi", Relation::Less, true, false},
    {"hs", Relation::LessOrEqual, true, false},
    {"equ", Relation::Differs, false, true},
    {"neu", Relation::Equal, false, true},
    {"ltu", Relation::LessOrEqual, true, true},
    {"leu", Relation::Less, true, true},
    {"gtu", Relation::LessOrEqual, false, true},
    {"geu", Relation::Less, false, true},
    {"num", Relation::Ordered, false, false},
    {"nan", Relation::Ordered, false, true},
}};

template <class T>
void relate(Decoder& d, Slot result, Relation relation, Slot a, Slot b) {
  switch (relation) {
    case Relation::Equal: return d.assign(result, [](T x, T y) { return x == y; }, a, b);
    case Relation::Less: return d.assign(result, [](T x, T y) { return x < y; }, a, b);
    case Relation::LessOrEqual: return d.assign(result, [](T x, T y) { return x <= y; }, a, b);
    case Relation::Differs: return d.assign(result, [](T x, T y) { return x < y || y < x; }, a, b);
    case Relation::Ordered: return d.assign(result, [](T x, T y) { return x <= y || y < x; }, a, b);
  }
}

/// What setp and set have in common: operands 1 and 2 are compared, and the result may be combined with operand 3.
class Condition {
 public:
  Condition(Decoder& d, Type type)
      : d_(d), type_(type), flushes_(d.take("ftz")), combiner_(d.takeOneOf({"and", "or", "xor"})) {
    const auto* found = std::ranges::find_if(kComparisons, [&](const Comparison& c) { return d.take(c.name); });
    if (found == kComparisons.end()) d.unknown();
    comparison_ = *found;
    if (isBfloat(type)) d.requireSm(90);
  }

  void emit(Slot result, unsigned part = 0, bool negated = false) {
    const Slot a = argument(comparison_.swaps ? 2 : 1, part);
    const Slot b = argument(comparison_.swaps ? 1 : 2, part);
    const bool negates = negated != comparison_.negates;
    Slot value = negates || !combiner_.empty() ? d_.temporary(Type::Pred) : result;
    const auto compare = [&]<class T>(T) { relate<T>(d_, value, comparison_.relation, a, b); };
    isInteger(type_) ? d_.withInteger(type_, compare) : d_.withFloat(isHalf(type_) ? Type::F32 : type_, compare);
    if (negates) d_.assign(combiner_.empty() ? result : value, [](bool x) { return !x; }, value);
    if (combiner_ == "and") d_.assign(result, [](bool x, bool y) { return x && y; }, value, d_.source(3, Type::Pred));
    if (combiner_ == "or") d_.assign(result, [](bool x, bool y) { return x || y; }, value, d_.source(3, Type::Pred));
    if (combiner_ == "xor") d_.assign(result, [](bool x, bool y) { return x != y; }, value, d_.source(3, Type::Pred));
  }

 private:
  Slot argument(size_t index, unsigned part) {
    const Slot slot = d_.source(index, type_);
    if (isHalf(type_)) return widenHalf(d_, flushes_ ? flushHalves(d_, slot, type_) : slot, type_, part);
    return flushes_ ? d_.compute([](float x) { return flushSubnormal(x); }, slot) : slot;
  }

  Decoder& d_;
  Type type_;
  bool flushes_;
  std::string_view combiner_;
  Comparison comparison_{};
};

void decodeSetPredicate(Decoder& d) {
  Condition condition(d, d.type());
  const std::span<const Operand> results = d.items(0);
  if (results.size() == 1) return condition.emit(d.destination(results[0], Type::Pred));
  if (results.size() != 2) d.unknown();
  // The second result is that of the high halves, or else the opposite of the first.
  const Slot second = d.temporary(Type::Pred);
  condition.emit(second, isPacked(d.type()), !isPacked(d.type()));
  condition.emit(d.destination(results[0], Type::Pred));
  d.move(d.destination(results[1], Type::Pred), second, Type::Pred);
}

void select(Decoder& d, Slot result, Type type, Slot a, Slot b, Slot condition) {
  d.withWord(type, [&]<class T>(T) { d.assign(result, [](T x, T y, bool c) { return c ? x : y; }, a, b, condition); });
}

void decodeSet(Decoder& d) {
  const Type to = d.type(0);
  const Slot truth = d.constant(to == Type::F32 ? bitsOf(1)
                                : isBfloat(to)  ? floatToBf16(1)
                                : isHalf(to)    ? floatToF16(1)
                                                : ~0U);
  Condition condition(d, d.type(1));
  const auto evaluate = [&](unsigned part) {
    const Slot holds = d.temporary(Type::Pred);
    const Slot value = d.temporary(Type::B32);
    condition.emit(holds, part);
    select(d, value, Type::B32, truth, d.constant(0), holds);
    return value;
  };
  if (isPacked(d.type(1))) return packHalves(d, d.destination(0, to), evaluate(0), evaluate(1));
  d.move(d.destination(0, to), evaluate(0), to);
}

void decodeSelect(Decoder& d) {
  const Type type = d.type();
  select(d, d.destination(0, type), type, d.source(1, type), d.source(2, type), d.source(3, Type::Pred));
}

void decodeSelectBySign(Decoder& d) {
  const Type type = d.type(0);
  const Slot sign = d.source(3, d.type(1));
  const Slot holds = d.type(1) == Type::S32 ? d.compute([](int32_t x) { return x >= 0; }, sign)
                                            : d.compute([](float x) { return x >= 0; }, sign);
  select(d, d.destination(0, type), type, d.source(1, type), d.source(2, type), holds);
}

}  // namespace

Opcodes compareOpcodes() {
  return {{"setp", decodeSetPredicate}, {"set", decodeSet}, {"selp", decodeSelect}, {"slct", decodeSelectBySign}};
}

}  // namespace gpusim
