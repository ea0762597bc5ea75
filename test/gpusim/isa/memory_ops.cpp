// Loads, stores, atomics and asynchronous copies.
#include <cstring>

#include "test/gpusim/base/fault.h"
#include "test/gpusim/exec/memory_port.h"
#include "test/gpusim/isa/float_math.h"
#include "test/gpusim/isa/opcodes.h"

namespace gpusim {
namespace {

template <class T>
Stored<T> elementAt(const std::byte* bytes, unsigned index) {
  T value;
  std::memcpy(&value, bytes + index * sizeof(T), sizeof(T));
  return value;  // NOLINT(bugprone-signed-char-misuse): signed loads extend
}

/// The operands are the elements of the vector.
template <class T>
void load(Warp& warp, const Instruction& instruction, Mask lanes) {
  const unsigned elements = instruction.access.bytes / sizeof(T);
  Addresses addresses = addressesOf(warp, instruction.address);
  forEachSpace(warp, instruction.access, addresses, lanes, [&](const MemoryPort& port, Mask group) {
    const bool isWhole =
        instruction.access.unusedBytes == 0 && instruction.access.elementBytes % instruction.access.bytes == 0;
    if (const std::byte* bytes = isWhole ? port.readBroadcast(addresses, group) : nullptr) {
      for (unsigned element = 0; element < elements; ++element) {
        Lanes<Stored<T>> values;
        values.fill(elementAt<T>(bytes, element));
        writeLanes(warp, instruction.operands[element], values, group);
      }
      return;
    }
    LanePointers pointers;
    LaneBytes storage;
    isWhole ? port.read(addresses, group, pointers) : port.readInParts(addresses, group, storage, pointers);
    port.countLoad(addresses, group);
    for (unsigned element = 0; element < elements; ++element) {
      Stored<T>* values = warp.values<Stored<T>>(instruction.operands[element]);
      forEachLane(group, [&](unsigned lane) { values[lane] = elementAt<T>(pointers[lane], element); });
    }
  });
}

template <class T>
LaneBytes gatherElements(const Warp& warp, const Instruction& instruction) {
  LaneBytes bytes;
  for (unsigned element = 0; element < instruction.access.bytes / sizeof(T); ++element) {
    const Stored<T>* values = warp.values<Stored<T>>(instruction.operands[element]);
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      const auto value = static_cast<T>(values[lane]);
      std::memcpy(&bytes[lane][element * sizeof(T)], &value, sizeof(T));
    }
  }
  return bytes;
}

template <class T>
void store(Warp& warp, const Instruction& instruction, Mask lanes) {
  const LaneBytes bytes = gatherElements<T>(warp, instruction);
  Addresses addresses = addressesOf(warp, instruction.address);
  forEachSpace(warp, instruction.access, addresses, lanes, [&](const MemoryPort& port, Mask group) {
    port.write(addresses, group, bytes);
    port.countStore(addresses, group);
  });
}

/// Of st.async, after those of the elements.
constexpr unsigned kMbarrierOperand = 4;

/// The data moves and the bytes are counted at once, but only a wait for the mbarrier's phase orders the stores.
template <class T>
void storeAsynchronously(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (warp.block().cluster().size() == 1) fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "it needs a cluster of several blocks");
  const LaneBytes bytes = gatherElements<T>(warp, instruction);
  Addresses addresses = addressesOf(warp, instruction.address);
  Addresses objects = addressesOf(warp, {instruction.operands[kMbarrierOperand], false});
  for (const unsigned lane : SetBits{lanes}) {
    if (ownerField(objects[lane]) != ownerField(addresses[lane])) {
      fail(CUDA_ERROR_ILLEGAL_ADDRESS, "the data and the mbarrier of thread {} lie in different blocks",
           warp.threadOf(lane));
    }
    objects[lane] %= 1U << kRankShift;
  }
  forEachSpace(warp, instruction.access, addresses, lanes, [&](const MemoryPort& port, Mask group) {
    if (port.space() != Space::Shared) fail(CUDA_ERROR_ILLEGAL_ADDRESS, "it can store only to shared memory");
    port.write(addresses, group, bytes);
    port.countStore(addresses, group);
    forEachAddress(objects, group, [&](uint64_t address, Mask same) {
      Mbarrier& object = port.owner().readyMbarrier(address, warp, same);
      const Write stamp = object.stampStores(warp, same);
      for (const unsigned lane : SetBits{same}) port.setWriter(addresses[lane], stamp);
      object.release(warp, same, {.scope = Scope::Cluster, .releases = true});
      object.expect(-instruction.access.bytes * std::popcount(same));
    });
  });
}

Handler loadOf(Type type) {
  switch (byteWidth(type)) {
    case 1: return isSigned(type) ? load<int8_t> : load<uint8_t>;
    case 2: return isSigned(type) ? load<int16_t> : load<uint16_t>;
    case 4: return load<uint32_t>;
    default: return load<uint64_t>;
  }
}

Handler storeOf(Type type) {
  switch (byteWidth(type)) {
    case 1: return store<uint8_t>;
    case 2: return store<uint16_t>;
    case 4: return store<uint32_t>;
    default: return store<uint64_t>;
  }
}

/// An atomic is relaxed, and its scope the device, unless it says otherwise.
Semantics takeSemantics(Decoder& d, bool isAtomic) {
  const Scope scope = d.takeScope();
  const std::string_view order = d.takeOneOf({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel"});
  const bool isStrong = isAtomic || (!order.empty() && order != "weak");
  const Semantics semantics{isStrong && scope == Scope::Weak ? Scope::Gpu : scope,
                            order == "acquire" || order == "acq_rel", order == "release" || order == "acq_rel"};
  if (!isStrong && scope != Scope::Weak) d.unknown();
  d.noteSemantics(semantics);
  return semantics;
}

void takeCacheHints(Decoder& d) {
  if (d.take("L2::cache_hint")) d.operand(d.operandCount() - 1);
  d.takeOneOf({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  d.ignoreStartingWith({"L1::", "L2::"});
}

MemoryAccess takeVectorAccess(Decoder& d, size_t elements) {
  const std::string_view vector = d.takeOneOf({"v2", "v4", "v8"});
  const size_t bytes = elements * byteWidth(d.type());
  if (elements != (vector.empty() ? 1U : vector[1] - '0') || bytes == 0 || bytes > kMaxAccessBytes) d.unknown();
  if (d.type() == Type::B128 && elements != 1) d.unknown();
  if (bytes > 16) d.requireSm(100);
  takeCacheHints(d);
  MemoryAccess access{d.takeSpace(), static_cast<uint8_t>(bytes), takeSemantics(d, false)};
  if (access.semantics.scope != Scope::Weak) access.elementBytes = byteWidth(d.type());
  return access;
}

/// The handlers take .b128 as two elements of 64 bits.
std::vector<Slot> elementSlots(Decoder& d, size_t index, bool isDestination) {
  if (d.type() == Type::B128) {
    const auto [low, high] = d.halves(d.items(index)[0], isDestination);
    return {low, high};
  }
  std::vector<Slot> slots;
  for (const Operand& element : d.items(index)) {
    slots.push_back(isDestination ? d.destination(element, d.type()) : d.source(element, d.type()));
  }
  return slots;
}

/// A load of which nothing is used was written on purpose, and is checked whole.
uint32_t unusedBytes(Decoder& d) {
  const unsigned width = byteWidth(d.type());
  const unsigned element = (1U << width) - 1;
  uint32_t unused = 0;
  unsigned offset = 0;
  for (const Operand& result : d.items(0)) {
    const unsigned read = d.uses().bytesRead(result.name);
    const bool readsSign = isSigned(d.type()) && read > element;
    unused |= (readsSign ? 0 : ~read & element) << offset;
    offset += width;
  }
  return std::popcount(unused) == static_cast<int>(offset) ? 0 : unused;
}

void decodeLoad(Decoder& d) {
  MemoryAccess access = takeVectorAccess(d, d.items(0).size());
  access.nonCoherent = d.take("nc") || d.opcode() == "ldu";
  if (d.items(0).size() > 1 && access.elementBytes == 0) access.unusedBytes = unusedBytes(d);
  const AddressOperand address = d.address(1, access.space);
  Instruction& instruction = d.emit(loadOf(d.type()), elementSlots(d, 0, true));
  instruction.access = access;
  instruction.address = address;
  if (access.semantics.scope != Scope::Weak) instruction.control = Control::Poll;
}

void decodeAsynchronousStore(Decoder& d) {
  d.requireSm(90);
  if (!d.take("mbarrier::complete_tx::bytes")) d.unknown();
  d.take("cluster");
  MemoryAccess access = takeVectorAccess(d, d.items(1).size());
  const bool hasSpace = access.space == Space::Cluster || access.space == Space::Generic;
  if (!hasSpace || access.semantics.scope != Scope::Weak || byteWidth(d.type()) < 4 || access.bytes > 16) d.unknown();
  Space space = access.space;
  const AddressOperand object = d.address(2, space);
  const Slot offset = d.constant(object.offset);
  std::vector<Slot> slots = elementSlots(d, 1, false);
  slots.resize(kMbarrierOperand);
  // The low half of a generic address of shared memory is its address in the cluster.
  slots.push_back(object.wide ? d.compute([](uint64_t a, uint32_t b) -> uint32_t { return a + b; }, object.base, offset)
                              : d.compute([](uint32_t a, uint32_t b) { return a + b; }, object.base, offset));
  const AddressOperand address = d.address(0, access.space);
  Instruction& instruction =
      d.emit(byteWidth(d.type()) == 4 ? storeAsynchronously<uint32_t> : storeAsynchronously<uint64_t>, slots);
  instruction.access = access;
  instruction.address = address;
}

void decodeStore(Decoder& d) {
  if (d.take("async")) return decodeAsynchronousStore(d);
  MemoryAccess access = takeVectorAccess(d, d.items(1).size());
  const AddressOperand address = d.address(0, access.space);
  Instruction& instruction = d.emit(storeOf(d.type()), elementSlots(d, 1, false));
  instruction.access = access;
  instruction.address = address;
  if (access.semantics.scope == Scope::Weak) return;
  instruction.control = access.semantics.releases ? Control::Signal : Control::RelaxedStore;
}

/// For one lane after another: loads operand 1, lets the inner handler compute operand 0, and stores that. The mode
/// says whether the thread gets the old value.
void readModifyWrite(Warp& warp, const Instruction& instruction, Mask lanes) {
  warp.block().counts().atomics += std::popcount(lanes);
  const unsigned bytes = instruction.access.bytes;
  const auto laneOf = [&](Slot slot, unsigned lane) {
    return warp.values<std::byte>(slot) + lane * std::max(bytes, 4U);
  };
  Addresses addresses = addressesOf(warp, instruction.address);
  forEachSpace(warp, instruction.access, addresses, lanes, [&](const MemoryPort& port, Mask group) {
    for (const unsigned lane : SetBits{group}) {
      std::memcpy(laneOf(instruction.operands[1], lane), port.readToUpdate(addresses[lane], lane, instruction.mode),
                  bytes);
      instruction.inner(warp, instruction, 1U << lane);
      port.write(addresses[lane], lane, laneOf(instruction.operands[0], lane), true);
    }
    port.countStore(addresses, group);
  });
}

template <class F>
Handler handlerOf(F) {
  return &Lanewise<F>::run;
}

template <float (*kWiden)(uint16_t), uint16_t (*kNarrow)(float)>
Handler halfAddition() {
  return handlerOf([](uint32_t a, uint32_t b) {
    return kNarrow(kWiden(a) + kWiden(b)) | uint32_t{kNarrow(kWiden(a >> 16) + kWiden(b >> 16))} << 16;
  });
}

Handler floatAddition(Decoder& d) {
  if (d.type() == Type::F64) return handlerOf([](double old, double b) { return old + b; });
  if (d.type() == Type::F32) {
    return handlerOf([](float old, float b) { return flushSubnormal(flushSubnormal(old) + flushSubnormal(b)); });
  }
  if (!d.take("noftz")) d.unknown();
  if (!isBfloat(d.type())) return halfAddition<f16ToFloat, floatToF16>();
  d.requireSm(90);
  return halfAddition<bf16ToFloat, floatToBf16>();
}

template <class T>
Handler integerUpdate(std::string_view operation) {
  if (operation == "add") return handlerOf([](T old, T b) -> T { return old + b; });
  if (operation == "and") return handlerOf([](T old, T b) -> T { return old & b; });
  if (operation == "or") return handlerOf([](T old, T b) -> T { return old | b; });
  if (operation == "xor") return handlerOf([](T old, T b) -> T { return old ^ b; });
  if (operation == "min") return handlerOf([](T old, T b) { return std::min(old, b); });
  if (operation == "max") return handlerOf([](T old, T b) { return std::max(old, b); });
  if (operation == "inc") return handlerOf([](T old, T b) -> T { return old >= b ? 0 : old + 1; });
  if (operation == "dec") return handlerOf([](T old, T b) -> T { return old == 0 || old > b ? b : old - 1; });
  if (operation == "cas") return handlerOf([](T old, T b, T c) { return old == b ? c : old; });
  return handlerOf([](T, T b) { return b; });
}

void decodeAtomic(Decoder& d) {
  const Type type = d.type();
  const std::string_view operation =
      d.takeOneOf({"add", "and", "or", "xor", "min", "max", "inc", "dec", "cas", "exch"});
  if (operation.empty() || (!isInteger(type) && operation != "add")) d.unknown();
  Handler update = nullptr;
  if (isInteger(type)) {
    d.withInteger(type, [&]<class T>(T) { update = integerUpdate<T>(operation); });
  } else {
    update = floatAddition(d);
  }
  takeCacheHints(d);

  const size_t first = d.opcode() == "atom" ? 1 : 0;  // red has no result
  MemoryAccess access{d.takeSpace(), static_cast<uint8_t>(byteWidth(type)), takeSemantics(d, true)};
  access.elementBytes = access.bytes;
  const AddressOperand address = d.address(first, access.space);
  const Slot old = d.temporary(type);
  Instruction& instruction = d.emit(readModifyWrite, {d.temporary(type), old, d.source(first + 1, type),
                                                      operation == "cas" ? d.source(first + 2, type) : old});
  instruction.inner = update;
  instruction.mode = first;
  instruction.access = access;
  instruction.address = address;
  instruction.control = first == 0 ? Control::Signal : Control::Atomic;
  if (first != 0) d.move(d.destination(0, type), old, type);
}

/// `global` has the copy's size. Zeros fill what the copy does not read.
std::array<std::byte, 16> readSource(Warp& warp, const MemoryPort& global, const AsyncCopies::Copy& copy) {
  std::array<std::byte, 16> bytes{};
  if (copy.sourceBytes == copy.bytes) {
    std::memcpy(bytes.data(), global.read(copy.source, 1U << copy.lane), copy.bytes);
    return bytes;
  }
  const MemoryPort bytewise(warp, {Space::Global, 1});
  for (unsigned i = 0; i < copy.sourceBytes; ++i) bytes[i] = *bytewise.read(copy.source + i, 1U << copy.lane);
  return bytes;
}

/// Operand 0 is the global address and operand 1 the number of bytes to read there. The data moves at once, but any
/// access to the destination is a race until the copy has been waited for.
void startCopy(Warp& warp, const Instruction& instruction, Mask lanes) {
  const uint8_t size = instruction.access.bytes;
  const Addresses to = addressesOf(warp, instruction.address);
  const Addresses from = addressesOf(warp, {instruction.operands[0]});
  const MemoryPort shared(warp, instruction.access);
  const MemoryPort global(warp, {Space::Global, size});
  AsyncCopies& copies = warp.asyncCopies();
  Mask readers = 0;
  uint64_t unread = 0;
  for (const unsigned lane : SetBits{lanes}) {
    const uint32_t readBytes = warp.values<uint32_t>(instruction.operands[1])[lane];
    if (readBytes > size) fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "it reads {} bytes for a copy of {}", readBytes, size);
    if (readBytes > 0) {
      if (from[lane] % size != 0) fail(CUDA_ERROR_MISALIGNED_ADDRESS, "the source {:#x} is misaligned", from[lane]);
      readers |= 1U << lane;
      unread += size - readBytes;
    }
    copies.inFlight.push_back({from[lane], static_cast<uint32_t>(to[lane]), copies.committedGroups[lane],
                               warp.clock().now(), size, static_cast<uint8_t>(readBytes), static_cast<uint8_t>(lane)});
    shared.write(to[lane], lane, readSource(warp, global, copies.inFlight.back()).data());
    shared.setWriteTime(to[lane], kInFlight);
  }
  uint64_t& used = warp.block().counts().loads.usedBytes;
  const uint64_t usedBefore = used;
  global.countLoad(from, readers);
  used -= std::min(unread, used - usedBefore);
  shared.countStore(to, lanes);
}

/// The copy may read its source as late as this. That is another access, unless the clock has stood still.
void finishCopy(Warp& warp, const MemoryPort& shared, const AsyncCopies::Copy& copy) {
  if (copy.started != warp.clock().now()) readSource(warp, MemoryPort(warp, {Space::Global, copy.bytes}), copy);
  shared.setWriteTime(copy.address, warp.clock().now());
  if (copy.sourceBytes == 0) return;
  const Buffer& source = *warp.block().find(Space::Global, copy.source);
  const std::byte* copied = warp.block().find(Space::Shared, copy.address)->at(copy.address);
  if (std::memcmp(source.at(copy.source), copied, copy.sourceBytes) != 0) {
    fail(CUDA_ERROR_LAUNCH_FAILED,
         "race with a cp.async that was not waited for: the source of thread {} changed, at {}",
         warp.threadOf(copy.lane), source.describe(copy.source));
  }
}

void commitCopies(Warp& warp, const Instruction&, Mask lanes) {
  for (const unsigned lane : SetBits{lanes}) ++warp.asyncCopies().committedGroups[lane];
}

/// The mode is the number of groups that may stay in flight.
void waitForCopies(Warp& warp, const Instruction& instruction, Mask lanes) {
  AsyncCopies& copies = warp.asyncCopies();
  const std::array ports{MemoryPort(warp, {Space::Shared, 4}), MemoryPort(warp, {Space::Shared, 8}),
                         MemoryPort(warp, {Space::Shared, 16})};
  std::erase_if(copies.inFlight, [&](const AsyncCopies::Copy& copy) {
    if (!(lanes >> copy.lane & 1) || copy.group + instruction.mode >= copies.committedGroups[copy.lane]) return false;
    finishCopy(warp, ports[copy.bytes / 8], copy);
    return true;
  });
}

void decodeStartCopy(Decoder& d) {
  const std::string_view cache = d.takeOneOf({"ca", "cg"});
  if (cache.empty() || d.takeSpace() != Space::Shared || d.takeSpace() != Space::Global) d.unknown();
  const uint64_t size = d.literal(2);
  if (size != 16 && (cache == "cg" || (size != 4 && size != 8))) d.unknown();
  const bool hasPolicy = d.take("L2::cache_hint");
  if (hasPolicy) d.operand(d.operandCount() - 1);
  takeCacheHints(d);

  Slot readBytes = d.constant(size);
  if (d.operandCount() - hasPolicy > 3) {
    readBytes = !d.isPredicate(3) ? d.source(3, Type::U32)
                                  : d.compute([](bool ignores, uint32_t all) { return ignores ? 0 : all; },
                                              d.source(3, Type::Pred), readBytes);
  }
  Space global = Space::Global;
  const AddressOperand from = d.address(1, global);
  if (!from.wide) d.unknown();
  const Slot source =
      d.compute([](uint64_t a, uint64_t b) { return a + b; }, from.base, d.constant(from.offset, Type::U64));
  MemoryAccess access{Space::Shared, static_cast<uint8_t>(size)};
  const AddressOperand to = d.address(0, access.space);
  Instruction& instruction = d.emit(startCopy, {source, readBytes});
  instruction.access = access;
  instruction.address = to;
}

void decodeCopy(Decoder& d) {
  if (!d.take("async")) d.unknown();
  d.requireSm(80);
  const std::string_view step = d.takeOneOf({"commit_group", "wait_group", "wait_all"});
  if (step.empty()) return decodeStartCopy(d);
  if (step != "wait_group") d.emit(commitCopies);
  if (step != "commit_group") d.emit(waitForCopies).mode = step == "wait_all" ? 0 : d.literal(0);
}

void decodePrefetch(Decoder& d) {
  d.ignoreStartingWith({"L1", "L2", "global", "local"});
  d.operand(0);
}

}  // namespace

Opcodes memoryOpcodes() {
  return {
      {"ld", decodeLoad},    {"ldu", decodeLoad}, {"st", decodeStore},          {"atom", decodeAtomic},
      {"red", decodeAtomic}, {"cp", decodeCopy},  {"prefetch", decodePrefetch},
  };
}

}  // namespace gpusim
