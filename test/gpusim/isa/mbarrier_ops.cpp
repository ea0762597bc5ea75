// The instructions of mbarrier objects. Operand 0 is the result, and operand 1 a count, a parity or a state.
#include "test/gpusim/base/fault.h"
#include "test/gpusim/exec/memory_port.h"
#include "test/gpusim/isa/opcodes.h"

namespace gpusim {
namespace {

constexpr uint8_t kObjectBytes = sizeof Mbarrier::kBits;

// The bits of an instruction's mode.
constexpr uint16_t kMayBeRemote = 1;
constexpr uint16_t kExpectsBytes = 2;
constexpr uint16_t kDrops = 4;

/// Calls `use(port, address, lanes)` for each object that the lanes name.
template <class Use>
void forEachObject(Warp& warp, const Instruction& instruction, Mask lanes, Use use) {
  Addresses addresses = addressesOf(warp, instruction.address);
  const MemoryAccess access{instruction.access.space, kObjectBytes};
  forEachSpace(warp, access, addresses, lanes, [&](const MemoryPort& port, Mask group) {
    if (port.space() != Space::Shared) fail(CUDA_ERROR_ILLEGAL_ADDRESS, "an mbarrier must lie in shared memory");
    if (&port.owner() != &warp.block() && !(instruction.mode & kMayBeRemote)) {
      fail(CUDA_ERROR_ILLEGAL_ADDRESS, "it cannot use the mbarrier of another block");
    }
    forEachAddress(addresses, group, [&](uint64_t address, Mask same) { use(port, address, same); });
  });
}

uint32_t countOf(const Warp& warp, const Instruction& instruction, unsigned lane) {
  return warp.values<uint32_t>(instruction.operands[1])[lane];
}

void initialise(Warp& warp, const Instruction& instruction, Mask lanes) {
  forEachObject(warp, instruction, lanes, [&](const MemoryPort& port, uint64_t address, Mask same) {
    for (const unsigned lane : SetBits{same}) {
      port.write(address, lane, reinterpret_cast<const std::byte*>(&Mbarrier::kBits));
      port.owner().mbarrierAt(address).init(warp, lane, countOf(warp, instruction, lane));
    }
  });
}

void invalidate(Warp& warp, const Instruction& instruction, Mask lanes) {
  forEachObject(warp, instruction, lanes, [&](const MemoryPort& port, uint64_t address, Mask same) {
    port.owner().readyMbarrier(address, warp, same).invalidate();
  });
}

/// The owner must outlast a relaxed operation from another block, as it must an `st.async`.
Mbarrier& objectToUpdate(const MemoryPort& port, uint64_t address, Warp& warp, Mask lanes) {
  Mbarrier& object = port.owner().readyMbarrier(address, warp, lanes);
  if (&port.owner() != &warp.block() && !warp.current().access.semantics.releases) object.stampStores(warp, lanes);
  return object;
}

void arrive(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Semantics semantics = instruction.access.semantics;
  forEachObject(warp, instruction, lanes, [&](const MemoryPort& port, uint64_t address, Mask same) {
    Mbarrier& object = objectToUpdate(port, address, warp, same);
    object.release(warp, same, semantics);
    for (const unsigned lane : SetBits{same}) {
      const uint32_t count = countOf(warp, instruction, lane);
      warp.values<uint64_t>(instruction.operands[0])[lane] = object.phase();
      if (instruction.mode & kExpectsBytes) object.expect(count);
      object.arrive(instruction.mode & kExpectsBytes ? 1 : count, instruction.mode & kDrops);
    }
  });
  if (semantics.releases && semantics.scope != Scope::Block) warp.block().counts().releases += std::popcount(lanes);
}

template <int kSign>
void countBytes(Warp& warp, const Instruction& instruction, Mask lanes) {
  forEachObject(warp, instruction, lanes, [&](const MemoryPort& port, uint64_t address, Mask same) {
    Mbarrier& object = objectToUpdate(port, address, warp, same);
    // A completion is relaxed, so it carries only what a fence before it released.
    if (kSign < 0) object.release(warp, same, instruction.access.semantics);
    for (const unsigned lane : SetBits{same}) object.expect(kSign * int64_t{countOf(warp, instruction, lane)});
  });
}

unsigned parityOfState(const Mbarrier& object, uint64_t state) {
  if (object.phase() - state > 1) {
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "it waits for phase {} of an mbarrier in phase {}", state, object.phase());
  }
  return state % 2;
}

template <bool kByParity>
void test(Warp& warp, const Instruction& instruction, Mask lanes) {
  forEachObject(warp, instruction, lanes, [&](const MemoryPort& port, uint64_t address, Mask same) {
    Mbarrier& object = port.owner().readyMbarrier(address, warp, same);
    std::array<Mask, 2> byParity{};
    for (const unsigned lane : SetBits{same}) {
      const uint32_t parity = kByParity ? countOf(warp, instruction, lane)
                                        : parityOfState(object, warp.values<uint64_t>(instruction.operands[1])[lane]);
      if (parity > 1) fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the parity {} is neither 0 nor 1", parity);
      byParity[parity] |= 1U << lane;
    }
    for (unsigned parity = 0; parity < 2; ++parity) {
      const Mask group = byParity[parity];
      const bool passes = group && object.test(warp, group, parity, instruction.access.semantics);
      writePredicate(warp, instruction.operands[0], passes ? kAllLanes : 0, group);
    }
  });
}

/// `order` is what the instruction has unless it is relaxed. The scope is the block unless it says otherwise.
Semantics takeSemantics(Decoder& d, std::string_view order) {
  const Scope scope = d.takeScope();
  if (scope == Scope::Gpu) d.unknown();
  const bool isRelaxed = d.take("relaxed");
  if (isRelaxed) d.requireSm(90);
  if (!isRelaxed) d.take(order);
  return {std::max(scope, Scope::Block), !isRelaxed && order == "acquire", !isRelaxed && order == "release"};
}

Instruction& emitOnObject(Decoder& d, Handler handler, size_t addressIndex, std::initializer_list<Slot> operands,
                          Semantics semantics = {}) {
  MemoryAccess access{d.takeSpace(), kObjectBytes, semantics};
  if (access.space != Space::Generic && access.space != Space::Shared && access.space != Space::Cluster) d.unknown();
  const AddressOperand address = d.address(addressIndex, access.space);
  Instruction& instruction = d.emit(handler, operands);
  instruction.access = access;
  instruction.address = address;
  return instruction;
}

void decodeArrive(Decoder& d, bool drops) {
  const bool expectsBytes = d.take("expect_tx");
  const bool hasCount = expectsBytes || d.operandCount() == 3;
  if (hasCount) d.requireSm(90);
  const Slot count = hasCount ? d.source(2, Type::U32) : d.constant(1);
  emitOnObject(d, arrive, 1, {d.destination(0, Type::B64), count}, takeSemantics(d, "release")).mode =
      (d.operand(0).name == "_" ? kMayBeRemote : 0) | (expectsBytes ? kExpectsBytes : 0) | (drops ? kDrops : 0);
}

/// A try_wait may give up at any time, so it is a test_wait.
void decodeWait(Decoder& d, bool mayBlock) {
  if (mayBlock) d.requireSm(90);
  if (mayBlock && d.operandCount() == 4) d.source(3, Type::U32);
  const bool byParity = d.take("parity");
  emitOnObject(d, byParity ? test<true> : test<false>, 1,
               {d.destination(0, Type::Pred), d.source(2, byParity ? Type::U32 : Type::B64)},
               takeSemantics(d, "acquire"))
      .control = Control::Poll;
}

void decodeMbarrier(Decoder& d) {
  d.requireSm(80);
  if (d.type() != Type::B64) d.unknown();
  const std::string_view action =
      d.takeOneOf({"init", "inval", "arrive", "arrive_drop", "expect_tx", "complete_tx", "test_wait", "try_wait"});
  if (action.empty()) d.unknown();
  if (action == "init") return void(emitOnObject(d, initialise, 0, {0, d.source(1, Type::U32)}));
  if (action == "inval") return void(emitOnObject(d, invalidate, 0, {}));
  if (action.starts_with("arrive")) return decodeArrive(d, action == "arrive_drop");
  if (action.ends_with("wait")) return decodeWait(d, action == "try_wait");
  d.requireSm(90);
  emitOnObject(d, action == "expect_tx" ? countBytes<1> : countBytes<-1>, 0, {0, d.source(1, Type::U32)},
               takeSemantics(d, "relaxed"))
      .mode = kMayBeRemote;
}

}  // namespace

Opcodes mbarrierOpcodes() { return {{"mbarrier", decodeMbarrier}}; }

}  // namespace gpusim
