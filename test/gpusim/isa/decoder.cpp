#include "test/gpusim/isa/decoder.h"

#include <algorithm>
#include <cfenv>
#include <iterator>

#include "test/gpusim/base/fault.h"

namespace gpusim {
namespace {

void runWithRounding(Warp& warp, const Instruction& instruction, Mask lanes) {
  const auto rounding = static_cast<Rounding>(instruction.mode);
  std::fesetround(rounding == Rounding::TowardZero ? FE_TOWARDZERO
                  : rounding == Rounding::Up       ? FE_UPWARD
                                                   : FE_DOWNWARD);
  instruction.inner(warp, instruction, lanes);
  std::fesetround(FE_TONEAREST);
}

}  // namespace

Decoder::Decoder(Emitter& emitter, Names& names, const RegisterUses& uses, const Statement& statement, bool isInCall)
    : emitter_(emitter),
      names_(names),
      uses_(uses),
      statement_(statement),
      isInCall_(isInCall),
      position_(emitter.program().code.size()) {
  emitter.releaseTemporaries();
  const std::string_view name = statement.name;
  for (size_t begin = 0, end = 0; begin < name.size(); begin = end + 1) {
    end = std::min(name.find('.', begin), name.size());
    std::string_view word = name.substr(begin, end - begin);
    word = word.substr(0, word.find_last_not_of(" \t\r\n") + 1);
    if (begin == 0) {
      opcode_ = word;
    } else if (const std::optional<Type> type = findType(word)) {
      types_.push_back(*type);
      if (isBfloat(*type) || *type == Type::Tf32) requireSm(80);
    } else {
      modifiers_.push_back(word);
    }
  }
  if (!statement.guard.empty()) guard_ = names.lookup(statement.guard, Symbol::Kind::Register).value;
}

Type Decoder::type(size_t index) {
  if (index >= types_.size()) unknown();
  typesUsed_ = std::max(typesUsed_, index + 1);
  return types_[index];
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::string_view Decoder::takeOneOf(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view present : modifiers_) {
    if (std::ranges::find(modifiers, present) != modifiers.end() && take(present)) return present;
  }
  return {};
}

void Decoder::ignoreStartingWith(std::initializer_list<std::string_view> prefixes) {
  for (const std::string_view prefix : prefixes) {
    std::erase_if(modifiers_, [&](std::string_view modifier) { return modifier.starts_with(prefix); });
  }
}

Space Decoder::takeSpace() {
  for (const std::string_view modifier : modifiers_) {
    const std::optional<Space> space = findSpace(modifier);
    if (space == Space::Cluster) requireSm(90);
    if (space && take(modifier)) return *space;
  }
  return Space::Generic;
}

Scope Decoder::takeScope() {
  if (take("cta")) return Scope::Block;
  if (!take("cluster")) return takeOneOf({"gpu", "sys"}).empty() ? Scope::Weak : Scope::Gpu;
  requireSm(90);
  return Scope::Cluster;
}

void Decoder::noteSemantics(Semantics semantics) {
  emitter_.program().releasesToDevice |= semantics.releases && semantics.scope == Scope::Gpu;
}

std::optional<Rounding> Decoder::takeRounding() {
  if (take("rn")) return Rounding::NearestEven;
  if (take("rz")) return Rounding::TowardZero;
  if (take("rm")) return Rounding::Down;
  if (take("rp")) return Rounding::Up;
  return std::nullopt;
}

void Decoder::requireSm(int sm) const {
  const int target = emitter_.program().file->target;
  if (target < sm)
    fail(CUDA_ERROR_INVALID_PTX, "'{}' needs sm_{}, but the target is sm_{}", statement_.name, sm, target);
}

void Decoder::unknown() const { fail(CUDA_ERROR_INVALID_PTX, "unknown instruction '{}'", statement_.name); }

const Operand& Decoder::operand(size_t index) {
  if (index >= operandCount()) fail(CUDA_ERROR_INVALID_PTX, "'{}' has too few operands", statement_.name);
  operandsUsed_ = std::max(operandsUsed_, index + 1);
  return statement_.operands[index];
}

std::span<const Operand> Decoder::items(size_t index) {
  const Operand& list = operand(index);
  if (list.kind == Operand::Kind::List) return list.items;
  return {&list, 1};
}

Symbol Decoder::registerOperand(const Operand& operand, Type type) {
  if (operand.kind != Operand::Kind::Name) unknown();
  const Symbol symbol = names_.lookup(operand.name, Symbol::Kind::Register);
  if (bitWidth(symbol.type) < bitWidth(type) || (symbol.type == Type::Pred) != (type == Type::Pred) ||
      (symbol.type == Type::B128) != (type == Type::B128)) {
    fail(CUDA_ERROR_INVALID_PTX, "register {} does not suit '{}'", operand.name, statement_.name);
  }
  return symbol;
}

Slot Decoder::source(const Operand& operand, Type type) {
  if (operand.kind == Operand::Kind::Address || operand.kind == Operand::Kind::List || type == Type::B128) unknown();
  if (operand.kind != Operand::Kind::Name) return constant(operand.literalBits(type), type);
  if (const Symbol symbol = names_.lookup(operand.name); symbol.kind == Symbol::Kind::Variable) {
    return constant(symbol.value + operand.value, type);
  }
  const Symbol symbol = registerOperand(operand, type);
  const Slot slot = read_.emplace_back(symbol.value);
  if (operand.value != 0) unknown();
  if (operand.negated) return compute([](bool value) { return !value; }, slot);
  if (bitWidth(symbol.type) < 64 || bitWidth(type) == 64) return slot;
  return compute([](uint64_t value) { return static_cast<uint32_t>(value); }, slot);
}

Slot Decoder::destination(const Operand& operand, Type type) {
  if (type == Type::B128) unknown();
  if (operand.name == "_") return temporary(type);
  const Symbol symbol = registerOperand(operand, type);
  written_.push_back(symbol.value);
  if (bitWidth(symbol.type) < 64 || bitWidth(type) == 64) return symbol.value;
  widenings_.push_back({static_cast<Slot>(symbol.value), temporary(type), isSigned(type)});
  return widenings_.back().from;
}

std::array<Slot, 2> Decoder::halves(const Operand& operand, bool isDestination) {
  const Symbol symbol = registerOperand(operand, Type::B128);
  const std::array<Slot, 2> slots{static_cast<Slot>(symbol.value), symbol.highHalf};
  std::ranges::copy(slots, std::back_inserter(isDestination ? written_ : read_));
  return slots;
}

bool Decoder::isPredicate(size_t index) {
  return operand(index).kind == Operand::Kind::Name && names_.lookup(operand(index).name).type == Type::Pred;
}

uint64_t Decoder::literal(size_t index) {
  if (operand(index).kind != Operand::Kind::Integer) unknown();
  return operand(index).value;
}

AddressOperand Decoder::address(size_t index, Space& space) {
  const Operand& place = operand(index);
  if (place.kind != Operand::Kind::Address) unknown();
  if (place.name.empty()) return {constant(0, Type::U64), true, place.value};
  const Symbol symbol = names_.lookup(place.name);
  if (space == Space::Param && (isInCall_ || symbol.space == Space::Local)) space = Space::Local;
  if (symbol.kind == Symbol::Kind::Register) {
    return {read_.emplace_back(symbol.value), bitWidth(symbol.type) == 64, place.value};
  }
  if (space == Space::Generic || (space == Space::Cluster && symbol.space == Space::Shared)) space = symbol.space;
  if (symbol.space != space) fail(CUDA_ERROR_INVALID_PTX, "'{}' lies in another state space", place.name);
  return {constant(0, Type::U64), true, symbol.value + place.value};
}

Instruction& Decoder::emit(Handler handler, std::span<const Slot> operands) {
  Instruction& instruction = emitter_.append(statement_.line);
  if (operands.size() > instruction.operands.size()) unknown();
  instruction.run = handler;
  std::ranges::copy(operands, instruction.operands.begin());
  if (guard_) instruction.guard = *guard_;
  if (statement_.guardNegated) instruction.guardFlip = kAllLanes;
  return instruction;
}

void Decoder::move(Slot to, Slot from, Type type) {
  if (type == Type::Pred) return assign(to, [](bool value) { return value; }, from);
  withWord(type, [&]<class T>(T) { assign(to, [](T value) { return value; }, from); });
}

void Decoder::roundLast(Rounding rounding) {
  if (rounding == Rounding::NearestEven) return;
  Instruction& last = emitter_.program().code.back();
  last.inner = std::exchange(last.run, runWithRounding);
  last.mode = static_cast<uint16_t>(rounding);
}

Slot Decoder::apply(Handler handler, Type result, std::span<const Type> arguments) {
  std::array<Slot, 5> slots{destination(0, result)};
  for (size_t i = 0; i < arguments.size(); ++i) slots.at(i + 1) = source(i + 1, arguments[i]);
  emit(handler, slots);
  return slots[0];
}

/// A move is no use, since the assembler only renames the registers.
void Decoder::tracePolled() {
  std::vector<Instruction>& code = emitter_.program().code;
  if (position_ == code.size()) return;
  std::unordered_set<Slot>& polled = emitter_.polled();
  const bool readsPolled = std::ranges::any_of(read_, [&](Slot slot) { return polled.contains(slot); });
  const bool isMove = opcode_ == "mov";
  code[position_].usesPolled = readsPolled && !isMove;
  const bool polls = std::ranges::any_of(std::span(code).subspan(position_), [](const Instruction& instruction) {
    return instruction.access.elementBytes != 0 && instruction.access.space != Space::Shared;
  });
  if (polls || (readsPolled && isMove)) polled.insert(written_.begin(), written_.end());
}

void Decoder::finish() {
  tracePolled();
  if (!modifiers_.empty() || typesUsed_ < types_.size() || operandsUsed_ != operandCount()) unknown();
  for (const Slot slot : written_) {
    if (!guard_ && std::ranges::find(read_, slot) == read_.end()) emitter_.noteOverwrite({position_, slot});
  }
  for (const Widening& widening : widenings_) {
    if (widening.isSigned) {
      assign(widening.to, [](int32_t value) { return int64_t{value}; }, widening.from);
    } else {
      assign(widening.to, [](uint32_t value) { return uint64_t{value}; }, widening.from);
    }
  }
}

}  // namespace gpusim
