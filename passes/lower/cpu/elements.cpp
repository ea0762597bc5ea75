#include "passes/lower/cpu/elements.h"

#include "passes/lower/cpu/activations.h"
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

/// As integers, which have the same order but put a NaN above infinity.
Value magnitudeOf(Emitter& emit, Value floats) {
  return arith::AndIOp::create(emit, bitcast(emit, floats, emit.getI32Type()),
                               integers(emit, floats.getType(), INT32_MAX));
}

Value largestMagnitude(Emitter& emit, VectorType type, int64_t count, function_ref<Value(Int)> floatsAt) {
  return emit.fold(0, count, 1, magnitudeOf(emit, emit.number(kTiny, type)), [&](Int i, Value largest) -> Value {
    return arith::MaxSIOp::create(emit, largest, magnitudeOf(emit, floatsAt(i)));
  });
}

struct Scale {
  Scale(Emitter& emit, Value magnitude) {
    const Value largest = bitcast(emit, magnitude, emit.getF32Type());
    const Value limit = emit.number(kLargestByte, largest.getType());
    const Value nanIfInfinite = arith::SubFOp::create(emit, largest, largest);
    value = arith::AddFOp::create(emit, arith::DivFOp::create(emit, largest, limit), nanIfInfinite);
    inverse = arith::DivFOp::create(emit, limit, largest);
  }

  Value value, inverse;
};

/// Integers whose lowest bytes are the nearest to `floats` times `inverse`.
Value roundToBytes(Emitter& emit, Value floats, Value inverse) {
  const Value rounder = emit.number(0x1.8p23, floats.getType());
  return bitcast(emit, arith::AddFOp::create(emit, arith::MulFOp::create(emit, floats, inverse), rounder),
                 emit.getI32Type());
}

}  // namespace

void storeWeights(Emitter& emit, Precision precision, Value weights, Value memory, Int index) {
  const Type type = weights.getType(), element = getElementTypeOrSelf(memory);
  weights = emitRound(emit, precision, weights);
  if (element.isF16()) weights = arith::TruncFOp::create(emit, like(type, element), weights);
  if (element.isBF16()) {
    // A NaN could have all of its payload in the half that is dropped.
    const Value isNan = arith::CmpFOp::create(emit, arith::CmpFPredicate::UNO, weights, weights);
    const Value bits = emit.select(isNan, integers(emit, type, INT32_MAX), bitcast(emit, weights, emit.getI32Type()));
    const Value upper = arith::ShRUIOp::create(emit, bits, integers(emit, type, 16));
    weights = bitcast(emit, arith::TruncIOp::create(emit, like(type, emit.getI16Type()), upper), element);
  }
  vector::StoreOp::create(emit, weights, memory, emit.valueOf(index));
}

Value loadWeights(Emitter& emit, LayoutAttr layout, Value memory, Int index) {
  const Type element = layout.getElement();
  auto type = VectorType::get({layout.getLanes() * layout.getInterleave()}, element);
  const Value stored = vector::LoadOp::create(emit, type, memory, emit.valueOf(index), false,
                                              llvm::Align(type.getNumElements() * layout.elementBytes()));
  if (element.isF16()) return arith::ExtFOp::create(emit, type.clone(emit.getF32Type()), stored);
  if (!element.isBF16()) return stored;
  const Value lower =
      arith::ExtUIOp::create(emit, type.clone(emit.getI32Type()), bitcast(emit, stored, emit.getI16Type()));
  return bitcast(emit, arith::ShLIOp::create(emit, lower, integers(emit, type, 16)), emit.getF32Type());
}

Value quantizeColumn(Emitter& emit, LayoutAttr layout, int64_t depth, function_ref<Value(Int k)> unitsAt, Value memory,
                     function_ref<Int(Int group)> indexOf) {
  const auto type = VectorType::get({layout.getLanes()}, emit.getF32Type());
  const auto bytes = VectorType::get({4 * layout.getLanes()}, emit.getI8Type());
  const Scale scale(emit, largestMagnitude(emit, type, depth, unitsAt));
  emit.loop("group", 0, ceilDiv(depth, 4), 1, [&](Int group) {
    const Int first = group * 4;
    const Value words =
        emit.fold(first, min(first + 4, depth), 1, integers(emit, type, 0), [&](Int k, Value sofar) -> Value {
          const Value byte =
              arith::AndIOp::create(emit, roundToBytes(emit, unitsAt(k), scale.inverse), integers(emit, type, 0xff));
          const Value shift = arith::IndexCastOp::create(emit, emit.getI32Type(), emit.valueOf((k - first) * 8));
          const Value placed =
              arith::ShLIOp::create(emit, byte, vector::BroadcastOp::create(emit, byte.getType(), shift));
          return arith::OrIOp::create(emit, sofar, placed);
        });
    vector::StoreOp::create(emit, vector::BitCastOp::create(emit, bytes, words), memory, emit.valueOf(indexOf(group)));
  });
  return scale.value;
}

void QuantizedOperand::emitRow(Emitter& emit, TargetAttr target, Value floats, Int first, Int address) const {
  // Four vectors of floats make one of bytes.
  const int64_t piece = std::min(4 * target.getLanes(), depth_), pieces = ceilDiv(depth_, piece);
  auto type = VectorType::get({piece}, emit.getF32Type());
  // The last piece overlaps the one before, rather than run past the end.
  auto startOf = [&](Int number) { return depth_ % piece == 0 ? number * piece : min(number * piece, depth_ - piece); };
  emit.loop("block", 0, blocks_, 1, [&](Int block) {
    auto floatsAt = [&](Int number) -> Value {
      return vector::LoadOp::create(emit, type, floats, emit.valueOf(first + block * depth_ + startOf(number)));
    };
    const Value largest = largestMagnitude(emit, type, pieces, floatsAt);
    const Scale scale(emit, vector::ReductionOp::create(emit, vector::CombiningKind::MAXSI, largest));
    const Int words = address + block * (4 * blockWords());
    emit.store(scale.value, emit.view(words, emit.getF32Type()), 0);
    const Value inverse = vector::BroadcastOp::create(emit, type, scale.inverse);
    const Value bytes = emit.view(words + 4, emit.getI8Type());
    emit.loop("piece", 0, pieces, 1, [&](Int number) {
      const Value rounded = roundToBytes(emit, floatsAt(number), inverse);
      vector::StoreOp::create(emit, arith::TruncIOp::create(emit, type.clone(emit.getI8Type()), rounded), bytes,
                              emit.valueOf(startOf(number)));
    });
  });
}

}  // namespace rnnc::lower
