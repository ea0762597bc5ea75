#include "passes/lower/cpu/elements.h"

#include "passes/lower/cpu/activations.h"
#include "passes/lower/cpu/narrow_operands.h"
#include "passes/lower/packing.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

// The least magnitude for which a scale and its inverse are both normal.
constexpr double kTiny = 0x1p-119;

Value bitcast(Emitter& emit, Value value, Type element) {
  return arith::BitcastOp::create(emit, like(value.getType(), element), value);
}

Value magnitudeOf(Emitter& emit, Value floats) {
  return arith::AndIOp::create(emit, bitcast(emit, floats, emit.getI32Type()),
                               integers(emit, floats.getType(), INT32_MAX));
}

}  // namespace

Value asVectorOf(Emitter& emit, Value bits, Type element) {
  const auto type = cast<VectorType>(bits.getType());
  if (type.getElementType() == element) return bits;
  const int64_t count = type.getNumElements() * type.getElementTypeBitWidth() / element.getIntOrFloatBitWidth();
  return vector::BitCastOp::create(emit, VectorType::get({count}, element), bits);
}

Value loadWeights(Emitter& emit, LayoutAttr layout, Value memory, Int index) {
  const auto type = VectorType::get({layout.getLanes() * layout.getInterleave()}, layout.getElement());
  return vector::LoadOp::create(emit, type, memory, emit.valueOf(index), false,
                                llvm::Align(type.getNumElements() * layout.elementBytes()));
}

Value halfOfWords(Emitter& emit, Value words, bool isUpper) {
  const Type type = words.getType();
  const Value bits = isUpper ? Value(arith::AndIOp::create(emit, words, integers(emit, type, ~0xffff)))
                             : arith::ShLIOp::create(emit, words, integers(emit, type, 16));
  return bitcast(emit, bits, emit.getF32Type());
}

Value wordsOfHalves(Emitter& emit, Value lower, Value upper) {
  const Value moved =
      arith::ShRUIOp::create(emit, bitcast(emit, lower, emit.getI32Type()), integers(emit, lower.getType(), 16));
  return arith::OrIOp::create(emit, moved, bitcast(emit, upper, emit.getI32Type()));
}

Value interleaveWords(Emitter& emit, ArrayRef<Value> words) {
  return words.size() == 1 ? words.front() : vector::InterleaveOp::create(emit, words.front(), words.back());
}

Value ByteScale::least(Emitter& emit, VectorType floats) { return magnitudeOf(emit, emit.number(kTiny, floats)); }

Value ByteScale::larger(Emitter& emit, Value magnitudes, Value floats) {
  return arith::MaxSIOp::create(emit, magnitudes, magnitudeOf(emit, floats));
}

ByteScale::ByteScale(Emitter& emit, Value magnitude) {
  const Value largest = bitcast(emit, magnitude, emit.getF32Type());
  const Value limit = emit.number(kLargestByte, largest.getType());
  const Value nanIfInfinite = arith::SubFOp::create(emit, largest, largest);
  value = arith::AddFOp::create(emit, arith::DivFOp::create(emit, largest, limit), nanIfInfinite);
  inverse = arith::DivFOp::create(emit, limit, largest);
}

Value roundToBytes(Emitter& emit, Value floats, Value inverse) {
  const Value rounder = emit.number(0x1.8p23, floats.getType());
  return bitcast(emit, arith::AddFOp::create(emit, arith::MulFOp::create(emit, floats, inverse), rounder),
                 emit.getI32Type());
}

Value storedBytes(Emitter& emit, TargetAttr target, Value words) {
  if (factorsOf(target) != Factors::Unsigned) return words;
  return arith::XOrIOp::create(emit, words, integers(emit, words.getType(), static_cast<int32_t>(0x80808080)));
}

}  // namespace rnnc::lower
