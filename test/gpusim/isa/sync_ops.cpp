// Barriers, fences, and the instructions through which the lanes of a warp exchange values, which order no accesses.
#include <algorithm>
#include <functional>

#include "test/gpusim/base/fault.h"
#include "test/gpusim/exec/block.h"
#include "test/gpusim/isa/opcodes.h"

namespace gpusim {
namespace {

/// What a shuffle gets from a lane that does not take part. As f32, f16 or bf16 it is a NaN.
constexpr uint32_t kUndefinedValue = 0x7fdd7fdd;

Instruction& emitCollective(Decoder& d, Handler handler, std::initializer_list<Slot> operands) {
  if (!d.take("sync")) d.unknown();
  const Slot members = d.source(d.operandCount() - 1, Type::B32);
  Instruction& instruction = d.emit(handler, operands);
  instruction.control = Control::Collective;
  instruction.members = members;
  return instruction;
}

/// Calls `use(group)` for each set of lanes that named the same members.
template <class Use>
void forEachGroup(const Warp& warp, const Instruction& instruction, Mask lanes, Use use) {
  const Mask* members = warp.values<Mask>(instruction.members);
  while (lanes) {
    const Mask named = members[std::countr_zero(lanes)];
    for (const unsigned lane : SetBits{lanes & named}) {
      if (members[lane] == named) continue;
      fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "deadlock: the member masks {:#010x} and {:#010x} overlap", named,
           members[lane]);
    }
    use(lanes & named, named);
    lanes &= ~named;
  }
}

/// The result `d` or `d|p`.
std::pair<Slot, Slot> valueAndPredicate(Decoder& d) {
  const std::span<const Operand> results = d.items(0);
  if (results.empty() || results.size() > 2) d.unknown();
  return {d.destination(results[0], Type::B32),
          results.size() == 2 ? d.destination(results[1], Type::Pred) : d.temporary(Type::Pred)};
}

enum class Shuffle : uint8_t { Up, Down, Butterfly, Index };

template <Shuffle kMode>
void shuffle(Warp& warp, const Instruction& instruction, Mask lanes) {
  const uint32_t* values = warp.values<uint32_t>(instruction.operands[2]);
  const int32_t* selectors = warp.values<int32_t>(instruction.operands[3]);
  const int32_t* limits = warp.values<int32_t>(instruction.operands[4]);
  const Mask* members = warp.values<Mask>(instruction.members);
  Lanes<uint32_t> results;
  Mask inRange = 0;
  for (int32_t lane = 0; lane < kWarpSize; ++lane) {
    const int32_t b = selectors[lane] & 31;
    const int32_t segment = limits[lane] >> 8 & 31;
    const int32_t limit = (lane & segment) | (limits[lane] & 31 & ~segment);
    const int32_t wanted = kMode == Shuffle::Up          ? lane - b
                           : kMode == Shuffle::Down      ? lane + b
                           : kMode == Shuffle::Butterfly ? lane ^ b
                                                         : (lane & segment) | (b & ~segment);
    const bool isValid = kMode == Shuffle::Up ? wanted >= limit : wanted <= limit;
    const int32_t source = isValid ? wanted : lane;
    const uint32_t value = values[source];
    results[lane] = (lanes & members[lane]) >> source & 1 ? value : kUndefinedValue;
    inRange |= static_cast<Mask>(isValid) << lane;
  }
  writeLanes(warp, instruction.operands[0], results, lanes);
  writePredicate(warp, instruction.operands[1], inRange, lanes);
}

void decodeShuffle(Decoder& d) {
  const Handler handler = d.take("up")     ? shuffle<Shuffle::Up>
                          : d.take("down") ? shuffle<Shuffle::Down>
                          : d.take("bfly") ? shuffle<Shuffle::Butterfly>
                          : d.take("idx")  ? shuffle<Shuffle::Index>
                                           : nullptr;
  if (!handler || d.operandCount() != 5) d.unknown();
  const auto [value, inRange] = valueAndPredicate(d);
  emitCollective(d, handler, {value, inRange, d.source(1, Type::B32), d.source(2, Type::B32), d.source(3, Type::B32)});
}

/// Operand 0 gets the ballot, and operand 1 the lanes that voted.
void ballot(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Mask votes = warp.predicate(instruction.operands[2]);
  forEachGroup(warp, instruction, lanes, [&](Mask group, Mask) {
    for (const unsigned lane : SetBits{group}) {
      warp.values<Mask>(instruction.operands[0])[lane] = votes & group;
      warp.values<Mask>(instruction.operands[1])[lane] = group;
    }
  });
}

void decodeVote(Decoder& d) {
  const Slot ayes = d.temporary(Type::B32);
  const Slot voters = d.temporary(Type::B32);
  emitCollective(d, ballot, {ayes, voters, d.source(1, Type::Pred)});
  if (d.take("ballot")) return d.move(d.destination(0, Type::B32), ayes, Type::B32);
  const Slot result = d.destination(0, Type::Pred);
  if (d.take("any")) return d.assign(result, [](Mask yes) { return yes != 0; }, ayes);
  if (d.take("all")) return d.assign(result, [](Mask yes, Mask all) { return yes == all; }, ayes, voters);
  if (d.take("uni")) return d.assign(result, [](Mask yes, Mask all) { return yes == all || yes == 0; }, ayes, voters);
  d.unknown();
}

/// The mode says whether all lanes must match.
template <class T>
void match(Warp& warp, const Instruction& instruction, Mask lanes) {
  const T* values = warp.values<T>(instruction.operands[2]);
  Lanes<Mask> results{};
  Mask unanimous = 0;
  forEachGroup(warp, instruction, lanes, [&](Mask group, Mask) {
    for (const unsigned lane : SetBits{group}) {
      for (const unsigned other : SetBits{group})
        results[lane] |= static_cast<Mask>(values[other] == values[lane]) << other;
      if (results[lane] == group) unanimous |= group;
      if (instruction.mode && results[lane] != group) results[lane] = 0;
    }
  });
  writeLanes(warp, instruction.operands[0], results, lanes);
  writePredicate(warp, instruction.operands[1], unanimous, lanes);
}

void decodeMatch(Decoder& d) {
  const auto [lanes, unanimous] = valueAndPredicate(d);
  const Handler handler = d.type() == Type::B64 ? match<uint64_t> : match<uint32_t>;
  emitCollective(d, handler, {lanes, unanimous, d.source(1, d.type())}).mode = d.takeOneOf({"any", "all"}) == "all";
}

template <class T, class Operation>
void reduce(Warp& warp, const Instruction& instruction, Mask lanes) {
  const T* values = warp.values<T>(instruction.operands[1]);
  forEachGroup(warp, instruction, lanes, [&](Mask group, Mask) {
    T total = values[std::countr_zero(group)];
    for (const unsigned lane : SetBits{group & (group - 1)}) total = Operation()(total, values[lane]);
    for (const unsigned lane : SetBits{group}) warp.values<T>(instruction.operands[0])[lane] = total;
  });
}

template <class T>
Handler takeReduction(Decoder& d) {
  if (d.take("add")) return reduce<T, std::plus<>>;
  if (d.take("and")) return reduce<T, std::bit_and<>>;
  if (d.take("or")) return reduce<T, std::bit_or<>>;
  if (d.take("xor")) return reduce<T, std::bit_xor<>>;
  if (d.take("min")) return reduce<T, decltype([](T a, T b) { return std::min(a, b); })>;
  if (d.take("max")) return reduce<T, decltype([](T a, T b) { return std::max(a, b); })>;
  d.unknown();
}

void decodeReduce(Decoder& d) {
  d.requireSm(80);
  if (!isInteger(d.type())) d.unknown();
  const Handler handler = isSigned(d.type()) ? takeReduction<int32_t>(d) : takeReduction<uint32_t>(d);
  emitCollective(d, handler, {d.destination(0, Type::B32), d.source(1, Type::B32)});
}

void elect(Warp& warp, const Instruction& instruction, Mask lanes) {
  forEachGroup(warp, instruction, lanes, [&](Mask group, Mask) {
    const unsigned leader = std::countr_zero(group);
    for (const unsigned lane : SetBits{group}) warp.values<uint32_t>(instruction.operands[0])[lane] = leader;
    writePredicate(warp, instruction.operands[1], 1U << leader, group);
  });
}

void decodeElect(Decoder& d) {
  d.requireSm(90);
  const auto [leader, isLeader] = valueAndPredicate(d);
  emitCollective(d, elect, {leader, isLeader});
}

void activeMask(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const unsigned lane : SetBits{lanes}) warp.values<Mask>(instruction.operands[0])[lane] = lanes;
}

void synchronizeWarp(Warp& warp, const Instruction& instruction, Mask lanes) {
  forEachGroup(warp, instruction, lanes, [&](Mask, Mask named) { warp.clock().synchronize(named, warp.alive()); });
}

BarrierKind takeBarrierKind(Decoder& d) {
  if (d.take("sync")) return BarrierKind::Sync;
  if (d.take("arrive")) return BarrierKind::Arrive;
  if (!d.take("red")) d.unknown();
  if (d.take("popc")) return BarrierKind::Count;
  if (d.take("and")) return BarrierKind::All;
  if (d.take("or")) return BarrierKind::Any;
  d.unknown();
}

void decodeClusterBarrier(Decoder& d) {
  d.requireSm(90);
  BarrierKind kind = BarrierKind::ClusterWait;
  if (d.take("arrive")) {
    kind = d.takeOneOf({"release", "relaxed"}) == "relaxed" ? BarrierKind::ClusterArriveRelaxed
                                                            : BarrierKind::ClusterArrive;
  } else {
    if (!d.take("wait")) d.unknown();
    d.take("acquire");
  }
  Instruction& instruction = d.emit(nullptr, {d.constant(0)});
  instruction.control = Control::Barrier;
  instruction.mode = static_cast<uint16_t>(kind);
  instruction.aligned = d.take("aligned");
}

void decodeBarrier(Decoder& d) {
  if (d.opcode() == "barrier" && d.take("cluster")) return decodeClusterBarrier(d);
  if (d.take("warp")) {
    emitCollective(d, synchronizeWarp, {}).control = Control::WarpSync;
    return;
  }
  d.take("cta");
  const BarrierKind kind = takeBarrierKind(d);
  const bool reduces = kind != BarrierKind::Sync && kind != BarrierKind::Arrive;
  const size_t first = reduces ? 1 : 0;
  const bool hasThreadCount = kind == BarrierKind::Arrive || d.operandCount() == (reduces ? 4 : 2);
  std::array<Slot, 4> slots{};
  slots[kBarrierId] = d.source(first, Type::U32);
  slots[kBarrierThreads] = hasThreadCount ? d.source(first + 1, Type::U32) : d.constant(0);
  slots[kBarrierResult] = reduces ? d.destination(0, d.type()) : 0;
  slots[kBarrierVote] = reduces ? d.source(d.operandCount() - 1, Type::Pred) : d.constant(0, Type::Pred);
  Instruction& instruction = d.emit(nullptr, slots);
  instruction.control = Control::Barrier;
  instruction.mode = static_cast<uint16_t>(kind);
  instruction.aligned = d.take("aligned") || d.opcode() == "bar";
}

void fence(Warp& warp, const Instruction& instruction, Mask lanes) {
  warp.clock().fence(lanes, instruction.access.semantics);
  warp.block().pace().flush();
  ++warp.block().counts().fences;
}

void fenceInitialisations(Warp& warp, const Instruction&, Mask lanes) {
  for (const Mbarrier& object : warp.block().mbarriers()) {
    for (const unsigned lane : SetBits{lanes})
      warp.clock().fenceOnly(1U << lane, object.initialisationBy(warp.threadOf(lane)));
  }
}

/// The order of two fence.sc is a matter of luck, so they get no more credit than fence.acq_rel.
void decodeFence(Decoder& d) {
  if (d.take("mbarrier_init")) {
    if (!d.take("release") || d.takeScope() != Scope::Cluster) d.unknown();
    return void(d.emit(fenceInitialisations));
  }
  const std::string_view order = d.takeOneOf({"sc", "acq_rel", "acquire", "release"});
  const Semantics semantics{d.take("gl") ? Scope::Gpu : d.takeScope(), order != "release", order != "acquire"};
  if (semantics.scope == Scope::Weak) d.unknown();
  d.noteSemantics(semantics);
  d.emit(fence).access.semantics = semantics;
}

void trap(Warp& warp, const Instruction&, Mask lanes) {
  fail(CUDA_ERROR_LAUNCH_FAILED, "thread {} trapped", warp.threadOf(std::countr_zero(lanes)));
}

}  // namespace

Opcodes syncOpcodes() {
  return {
      {"shfl", decodeShuffle},
      {"vote", decodeVote},
      {"match", decodeMatch},
      {"redux", decodeReduce},
      {"elect", decodeElect},
      {"activemask", [](Decoder& d) { d.emit(activeMask, {d.destination(0, Type::B32)}); }},
      {"bar", decodeBarrier},
      {"barrier", decodeBarrier},
      {"membar", decodeFence},
      {"fence", decodeFence},
      {"nanosleep", [](Decoder& d) { d.source(0, Type::U32); }},
      {"trap", [](Decoder& d) { d.emit(trap); }},
  };
}

}  // namespace gpusim
