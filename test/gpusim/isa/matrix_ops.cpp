// Tensor-core instructions. The layouts are those of "Matrix Fragments for mma" in the PTX ISA: a warp is 8 groups of 4
// lanes, and a register of each lane together holds a tile of 8 rows by 16 bytes, with one row in each group.
#include <cmath>
#include <cstring>

#include "test/gpusim/exec/memory_port.h"
#include "test/gpusim/isa/float_math.h"
#include "test/gpusim/isa/opcodes.h"

namespace gpusim {
namespace {

constexpr unsigned kM = 16;
constexpr unsigned kN = 8;
constexpr unsigned kTileRows = 8;
constexpr unsigned kTileRowBytes = 16;

// Where the fragments start among the operands.
constexpr unsigned kD = 0;
constexpr unsigned kA = 4;
constexpr unsigned kB = 8;
constexpr unsigned kC = 10;

struct F16Element {
  using Bits = uint16_t;
  static float value(Bits bits) { return f16ToFloat(bits); }
};

struct Bf16Element {
  using Bits = uint16_t;
  static float value(Bits bits) { return bf16ToFloat(bits); }
};

struct Tf32Element {
  using Bits = uint32_t;
  static float value(Bits bits) { return truncateToTf32(bits); }
};

template <class T>
struct ByteElement {
  using Bits = T;
  static int32_t value(Bits bits) { return bits; }
};

/// The tile that one register holds, by rows. Lanes are in row order, so this is the register's own memory order.
template <class Element>
auto readTile(const Warp& warp, Slot slot) {
  using Bits = typename Element::Bits;
  constexpr unsigned kColumns = kTileRowBytes / sizeof(Bits);
  std::array<decltype(Element::value(0)), kTileRows * kColumns> tile;
  const Bits* bits = warp.values<Bits>(slot);
  for (size_t i = 0; i < tile.size(); ++i) tile[i] = Element::value(bits[i]);
  return tile;
}

/// A has a tile for the upper and one for the lower 8 rows at each step along K; B has one, transposed. The mode is the
/// number of steps. Accumulator i of a lane is row group + 8 * (i / 2), column 2 * (lane % 4) + i % 2.
template <class ElementA, class ElementB = ElementA>
void multiplyAccumulate(Warp& warp, const Instruction& instruction, Mask) {
  using Number = decltype(ElementA::value(0));
  constexpr unsigned kDepth = kTileRowBytes / sizeof(typename ElementA::Bits);
  const auto& operands = instruction.operands;

  std::array<std::array<Number, kN>, kM> products{};
  for (unsigned step = 0; step < instruction.mode; ++step) {
    const auto bTransposed = readTile<ElementB>(warp, operands[kB + step]);
    std::array<std::array<Number, kN>, kDepth> b;
    for (unsigned k = 0; k < kDepth; ++k) {
      for (unsigned n = 0; n < kN; ++n) b[k][n] = bTransposed[n * kDepth + k];
    }
    for (unsigned half = 0; half < 2; ++half) {
      const auto a = readTile<ElementA>(warp, operands[kA + 2 * step + half]);
      for (unsigned row = 0; row < kTileRows; ++row) {
        std::array<Number, kN> sums = products[half * kTileRows + row];
        for (unsigned k = 0; k < kDepth; ++k) {
          for (unsigned n = 0; n < kN; ++n) sums[n] += a[row * kDepth + k] * b[k][n];
        }
        products[half * kTileRows + row] = sums;
      }
    }
  }

  std::array<Lanes<Number>, 4> results;
  for (unsigned i = 0; i < results.size(); ++i) {
    const Number* c = warp.values<Number>(operands[kC + i]);
    const Number* half = products[i / 2 * kTileRows].data();
    for (unsigned lane = 0; lane < kWarpSize; ++lane) results[i][lane] = c[lane] + half[2 * lane + i % 2];
  }
  for (unsigned i = 0; i < results.size(); ++i) writeLanes(warp, operands[kD + i], results[i], kAllLanes);
  ++warp.block().counts().mma;
  warp.block().counts().mmaMultiplyAdds += kM * kN * kDepth * instruction.mode;
}

Handler integerMultiply(Decoder& d) {
  using S8 = ByteElement<int8_t>;
  using U8 = ByteElement<uint8_t>;
  if (byteWidth(d.type(1)) != 1 || byteWidth(d.type(2)) != 1) d.unknown();
  if (isSigned(d.type(1))) return isSigned(d.type(2)) ? multiplyAccumulate<S8, S8> : multiplyAccumulate<S8, U8>;
  return isSigned(d.type(2)) ? multiplyAccumulate<U8, S8> : multiplyAccumulate<U8, U8>;
}

Handler multiplyFor(Decoder& d) {
  const Type accumulator = d.type(0);
  const Type input = d.type(1);
  if (d.type(3) != accumulator) d.unknown();
  if (accumulator == Type::S32) return integerMultiply(d);
  if (d.type(2) != input) d.unknown();
  if (input == Type::F16 && (accumulator == Type::F32 || accumulator == Type::F16))
    return multiplyAccumulate<F16Element>;
  if (input == Type::Bf16 && accumulator == Type::F32) return multiplyAccumulate<Bf16Element>;
  if (input == Type::Tf32 && accumulator == Type::F32) return multiplyAccumulate<Tf32Element>;
  d.unknown();
}

std::span<const Operand> fragment(Decoder& d, size_t index, size_t registers) {
  if (d.items(index).size() != registers) d.unknown();
  return d.items(index);
}

void takeSyncAligned(Decoder& d) {
  if (!d.take("sync") || !d.take("aligned")) d.unknown();
}

void decodeMultiply(Decoder& d) {
  takeSyncAligned(d);
  const Handler handler = multiplyFor(d);
  const unsigned k = d.take("m16n8k4")    ? 4
                     : d.take("m16n8k8")  ? 8
                     : d.take("m16n8k16") ? 16
                     : d.take("m16n8k32") ? 32
                                          : 0;
  const unsigned steps = k * byteWidth(d.type(1)) / kTileRowBytes;
  if (steps < 1 || steps > 2 || d.takeOneOf({"row", "col"}) != "row" || !d.take("col")) d.unknown();
  d.requireSm(d.type(1) == Type::F16 && k == 8 ? 75 : 80);

  std::array<Slot, kC + 4> slots{};
  for (unsigned i = 0; i < 2 * steps; ++i) slots[kA + i] = d.source(fragment(d, 1, 2 * steps)[i], Type::B32);
  for (unsigned i = 0; i < steps; ++i) slots[kB + i] = d.source(fragment(d, 2, steps)[i], Type::B32);
  const Type accumulator = d.type(0);
  const bool inPairs = accumulator == Type::F16;
  for (unsigned i = 0; i < 4; ++i) {
    slots[kC + i] = inPairs ? widenHalf(d, d.source(fragment(d, 3, 2)[i / 2], Type::B32), accumulator, i % 2)
                            : d.source(fragment(d, 3, 4)[i], accumulator);
    slots[kD + i] = inPairs ? d.temporary(Type::F32) : d.destination(fragment(d, 0, 4)[i], accumulator);
  }
  Instruction& instruction = d.emit(handler, slots);
  instruction.control = Control::WholeWarp;
  instruction.mode = steps;
  for (unsigned i = 0; inPairs && i < 2; ++i) {
    d.assign(
        d.destination(fragment(d, 0, 2)[i], Type::B32),
        [](float low, float high) { return floatToF16(low) | uint32_t{floatToF16(high)} << 16; }, slots[kD + 2 * i],
        slots[kD + 2 * i + 1]);
  }
}

using Tile = std::array<std::array<uint16_t, kTileRows>, kTileRows>;

void copyTile(void* to, const void* from, bool transposes) {
  Tile source;
  std::memcpy(&source, from, sizeof source);
  Tile result = source;
  for (unsigned row = 0; transposes && row < kTileRows; ++row) {
    for (unsigned column = 0; column < kTileRows; ++column) result[row][column] = source[column][row];
  }
  std::memcpy(to, &result, sizeof result);
}

/// Lane 8 * i + r gives the address of row r of matrix i.
Addresses rowAddresses(const Warp& warp, const Instruction& instruction) {
  Addresses addresses = addressesOf(warp, instruction.address);
  if (instruction.access.space == Space::Generic) {
    for (uint64_t& address : addresses) address -= windowOf(Space::Shared);
  }
  return addresses;
}

Mask rowLanes(const Instruction& instruction) { return kAllLanes >> (kWarpSize - instruction.mode * kTileRows); }

/// The mode is the number of matrices.
template <bool kTransposes>
void loadMatrices(Warp& warp, const Instruction& instruction, Mask) {
  const Addresses addresses = rowAddresses(warp, instruction);
  const MemoryPort port(warp, {Space::Shared, kTileRowBytes});
  for (unsigned matrix = 0; matrix < instruction.mode; ++matrix) {
    Tile tile;
    for (unsigned row = 0; row < kTileRows; ++row) {
      std::memcpy(&tile[row], port.read(addresses[matrix * kTileRows + row], kAllLanes), kTileRowBytes);
    }
    copyTile(warp.values<void>(instruction.operands[matrix]), &tile, kTransposes);
  }
  port.countLoad(addresses, rowLanes(instruction));
}

template <bool kTransposes>
void storeMatrices(Warp& warp, const Instruction& instruction, Mask) {
  const Addresses addresses = rowAddresses(warp, instruction);
  const MemoryPort port(warp, {Space::Shared, kTileRowBytes});
  for (unsigned matrix = 0; matrix < instruction.mode; ++matrix) {
    Tile tile;
    copyTile(&tile, warp.values<void>(instruction.operands[matrix]), kTransposes);
    for (unsigned row = 0; row < kTileRows; ++row) {
      const unsigned lane = matrix * kTileRows + row;
      port.write(addresses[lane], lane, reinterpret_cast<const std::byte*>(&tile[row]));
    }
  }
  port.countStore(addresses, rowLanes(instruction));
}

void decodeLoadOrStore(Decoder& d) {
  const bool loads = d.opcode() == "ldmatrix";
  d.requireSm(loads ? 75 : 90);
  takeSyncAligned(d);
  const std::string_view count = d.takeOneOf({"x1", "x2", "x4"});
  Space space = d.takeSpace();
  const AddressOperand address = d.address(loads ? 1 : 0, space);
  if (count.empty() || !d.take("m8n8") || d.type() != Type::B16 ||
      (space != Space::Generic && space != Space::Shared)) {
    d.unknown();
  }
  std::vector<Slot> slots;
  for (const Operand& matrix : fragment(d, loads ? 0 : 1, count[1] - '0')) {
    slots.push_back(loads ? d.destination(matrix, Type::B32) : d.source(matrix, Type::B32));
  }
  const bool transposes = d.take("trans");
  Instruction& instruction = d.emit(loads ? (transposes ? loadMatrices<true> : loadMatrices<false>)
                                          : (transposes ? storeMatrices<true> : storeMatrices<false>),
                                    slots);
  instruction.control = Control::WholeWarp;
  instruction.mode = slots.size();
  instruction.access.space = space;
  instruction.address = address;
}

void transposeMatrix(Warp& warp, const Instruction& instruction, Mask) {
  copyTile(warp.values<void>(instruction.operands[0]), warp.values<void>(instruction.operands[1]), true);
}

void decodeTranspose(Decoder& d) {
  takeSyncAligned(d);
  if (!d.take("m8n8") || !d.take("trans")) d.unknown();
  d.emit(transposeMatrix, {d.destination(0, Type::B32), d.source(1, Type::B32)}).control = Control::WholeWarp;
}

}  // namespace

Opcodes matrixOpcodes() {
  return {
      {"mma", decodeMultiply},
      {"ldmatrix", decodeLoadOrStore},
      {"stmatrix", decodeLoadOrStore},
      {"movmatrix", decodeTranspose},
  };
}

}  // namespace gpusim
