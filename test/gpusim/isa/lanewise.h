// Turns a function of one thread's values into a handler for a warp. The handler computes all 32 lanes in a loop that
// the host compiler vectorises, and keeps the active ones, so the function must accept any bits without trapping.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>
#include <type_traits>
#include <utility>

#include "test/gpusim/exec/warp.h"

namespace gpusim {

/// How a lane holds a T.
template <class T>
using Stored = std::conditional_t<(sizeof(T) < 4), uint32_t, T>;

template <class T>
using Lanes = std::array<T, kWarpSize>;

template <class T>
constexpr Type typeOf() {
  if (std::is_same_v<T, bool>) return Type::Pred;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? Type::F32 : Type::F64;
  const Type narrowest = std::is_signed_v<T> ? Type::S8 : Type::U8;
  return static_cast<Type>(static_cast<int>(narrowest) + std::countr_zero(sizeof(T)));
}

template <class Word>
[[gnu::noinline]] void blendLanes(Word* __restrict to, const Word* __restrict from, Mask lanes) {
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    const Word keep = static_cast<Word>(lanes >> lane & 1) - 1;
    to[lane] = (to[lane] & keep) | (from[lane] & ~keep);
  }
}

template <class T>
void writeLanes(const Warp& warp, Slot slot, const Lanes<T>& values, Mask lanes) {
  using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  static_assert(sizeof(T) == sizeof(Word));
  if (lanes == kAllLanes) {
    std::memcpy(warp.values<Word>(slot), values.data(), sizeof values);
  } else {
    blendLanes(warp.values<Word>(slot), reinterpret_cast<const Word*>(values.data()), lanes);
  }
}

inline void writePredicate(const Warp& warp, Slot slot, Mask value, Mask lanes) {
  warp.predicate(slot) = (warp.predicate(slot) & ~lanes) | (value & lanes);
}

template <class T>
struct LaneInput {
  LaneInput(const Warp& warp, Slot slot) : values(warp.values<Stored<T>>(slot)) {}
  T operator[](unsigned lane) const { return static_cast<T>(values[lane]); }
  const Stored<T>* values;
};

template <>
struct LaneInput<bool> {
  LaneInput(const Warp& warp, Slot slot) : mask(warp.predicate(slot)) {}
  bool operator[](unsigned lane) const { return (mask & 1U << lane) != 0; }
  Mask mask;
};

/// F is a function object without state. Operand 0 gets its result and the others are its arguments.
template <class F, class Call = decltype(&F::operator())>
struct Lanewise;

template <class F, class R, class Object, class... Args>
struct Lanewise<F, R (Object::*)(Args...) const> {
  static constexpr Type kResultType = typeOf<R>();
  static constexpr std::array<Type, sizeof...(Args)> kArgumentTypes{typeOf<Args>()...};

  static void run(Warp& warp, const Instruction& instruction, Mask lanes) {
    runWith(warp, instruction, lanes, std::index_sequence_for<Args...>());
  }

 private:
  template <size_t... I>
  static void runWith(Warp& warp, const Instruction& instruction, Mask lanes, std::index_sequence<I...>) {
    compute(warp, instruction.operands[0], lanes, LaneInput<Args>(warp, instruction.operands[I + 1])...);
  }

  static void compute(Warp& warp, Slot result, Mask lanes, LaneInput<Args>... inputs) {
    if constexpr (std::is_same_v<R, bool>) {
      Mask value = 0;
      for (unsigned lane = 0; lane < kWarpSize; ++lane) value |= static_cast<Mask>(F()(inputs[lane]...)) << lane;
      writePredicate(warp, result, value, lanes);
    } else {
      Lanes<Stored<R>> values;
      // A narrow signed result is extended, as PTX asks of a wider destination.
      // NOLINTNEXTLINE(bugprone-signed-char-misuse)
      for (unsigned lane = 0; lane < kWarpSize; ++lane) values[lane] = F()(inputs[lane]...);
      writeLanes(warp, result, values, lanes);
    }
  }
};

}  // namespace gpusim
