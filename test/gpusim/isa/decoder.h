#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "test/gpusim/base/floats.h"
#include "test/gpusim/isa/lanewise.h"
#include "test/gpusim/isa/names.h"
#include "test/gpusim/isa/register_uses.h"

namespace gpusim {

/// Turns one PTX instruction into one or more Instructions, which all get its guard. An opcode's decoding function
/// takes the modifiers and operands that it understands, and any that are left make the instruction unknown.
class Decoder {
 public:
  Decoder(Emitter& emitter, Names& names, const RegisterUses& uses, const Statement& statement, bool isInCall);

  std::string_view opcode() const { return opcode_; }
  Type type(size_t index = 0);
  bool take(std::string_view modifier);
  /// Returns the one that is present, or an empty string.
  std::string_view takeOneOf(std::initializer_list<std::string_view> modifiers);
  /// Hints that change no result.
  void ignoreStartingWith(std::initializer_list<std::string_view> prefixes);
  Space takeSpace();
  /// Weak if there is none.
  Scope takeScope();
  /// Notes what the kernel's accesses and fences can order.
  void noteSemantics(Semantics semantics);
  /// .rn, .rz, .rm or .rp
  std::optional<Rounding> takeRounding();
  void requireSm(int sm) const;
  [[noreturn]] void unknown() const;

  size_t operandCount() const { return statement_.operands.size(); }
  const Operand& operand(size_t index);
  /// The items of a list, or else the operand itself.
  std::span<const Operand> items(size_t index);
  Slot source(const Operand& operand, Type type);
  Slot source(size_t index, Type type) { return source(operand(index), type); }
  Slot destination(const Operand& operand, Type type);
  Slot destination(size_t index, Type type) { return destination(operand(index), type); }
  /// The low and the high 64 bits of a .b128 register.
  std::array<Slot, 2> halves(const Operand& operand, bool isDestination);
  bool isPredicate(size_t index);
  uint64_t literal(size_t index);
  /// Corrects `space` where the operand shows better.
  AddressOperand address(size_t index, Space& space);

  Slot constant(uint64_t bits, Type type = Type::U32) { return emitter_.constant(bits, type); }
  Slot temporary(Type type) { return emitter_.temporary(type); }
  Names& names() { return names_; }
  const RegisterUses& uses() const { return uses_; }

  /// The reference lasts until anything else is emitted, which source() may do.
  Instruction& emit(Handler handler, std::span<const Slot> operands);
  Instruction& emit(Handler handler, std::initializer_list<Slot> operands = {}) {
    return emit(handler, std::span(operands.begin(), operands.size()));
  }
  void move(Slot to, Slot from, Type type);
  /// Makes the last instruction round in another direction than to nearest.
  void roundLast(Rounding rounding);

  template <class F, class... Slots>
  void assign(Slot result, F, Slots... arguments) {
    static_assert(sizeof...(Slots) == Lanewise<F>::kArgumentTypes.size());
    emit(&Lanewise<F>::run, {result, arguments...});
  }

  template <class F, class... Slots>
  Slot compute(F function, Slots... arguments) {
    const Slot result = temporary(Lanewise<F>::kResultType);
    assign(result, function, arguments...);
    return result;
  }

  /// The usual case: the instruction's operands are the function's result and arguments. Returns the result's slot.
  template <class F>
  Slot apply(F) {
    return apply(&Lanewise<F>::run, Lanewise<F>::kResultType, Lanewise<F>::kArgumentTypes);
  }

  /// The same where all operands have `type`, which may be narrower than the function's.
  template <class F>
  Slot applyAs(Type type, F) {
    auto arguments = Lanewise<F>::kArgumentTypes;
    arguments.fill(type);
    return apply(&Lanewise<F>::run, type, arguments);
  }

  /// Calls `use(T())` with the C++ type of a 16-, 32- or 64-bit integer type.
  template <class Use>
  void withInteger(Type type, Use use) {
    switch (type) {
      case Type::B16:
      case Type::U16: return use(uint16_t());
      case Type::B32:
      case Type::U32: return use(uint32_t());
      case Type::B64:
      case Type::U64: return use(uint64_t());
      case Type::S16: return use(int16_t());
      case Type::S32: return use(int32_t());
      case Type::S64: return use(int64_t());
      default: unknown();
    }
  }

  /// The same with uint32_t or uint64_t, for operations whose low bits depend on neither the sign nor the high bits.
  template <class Use>
  void withWord(Type type, Use use) {
    if (bitWidth(type) == 64) return use(uint64_t());
    use(uint32_t());
  }

  template <class Use>
  void withFloat(Type type, Use use) {
    if (type == Type::F32) return use(float());
    if (type == Type::F64) return use(double());
    unknown();
  }

  void finish();

 private:
  struct Widening {
    Slot to;
    Slot from;
    bool isSigned;
  };

  Slot apply(Handler handler, Type result, std::span<const Type> arguments);
  void tracePolled();
  Symbol registerOperand(const Operand& operand, Type type);

  Emitter& emitter_;
  Names& names_;
  const RegisterUses& uses_;
  const Statement& statement_;
  bool isInCall_;
  std::string_view opcode_;
  std::vector<std::string_view> modifiers_;
  std::vector<Type> types_;
  std::optional<Slot> guard_;
  size_t operandsUsed_ = 0;
  size_t typesUsed_ = 1;  // an opcode that allows only one type need not ask for it
  std::vector<Widening> widenings_;
  uint32_t position_;       // of the first Instruction
  std::vector<Slot> read_;  // registers
  std::vector<Slot> written_;
};

}  // namespace gpusim
