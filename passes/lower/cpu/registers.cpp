#include "passes/lower/cpu/registers.h"

#include <bit>

#include "passes/lower/cpu/activations.h"

using namespace mlir;

namespace rnnc::lower {

// A step of a whole group is short with 16 registers. With AVX-512, two steps halve the loop's own instructions, which
// take the FMAs' issue slots on a narrow core. With NEON, LLVM would hoist the second step's loads and spill.
int64_t groupFmasPerIteration(kernel::TargetAttr target) {
  if (target.getRegisters() == 16) return 4 * kFmasPerIteration;
  return target.getLanes() == 16 ? 2 * kFmasPerIteration : kFmasPerIteration;
}

SmallVector<Value> foldSums(Emitter& emit, Int begin, Int end, int64_t step, ArrayRef<Value> sums,
                            function_ref<void(Int, MutableArrayRef<Value>)> body) {
  SmallVector<Value> next(sums);
  if (begin.isKnown() && end.isKnown() && end.number() <= begin.number() + step) {
    if (begin.number() < end.number()) body(begin, next);
    return next;
  }
  auto loop = scf::ForOp::create(emit, emit.valueOf(begin), emit.valueOf(end), emit.valueOf(step), sums);
  const OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPointToStart(loop.getBody());
  next.assign(loop.getRegionIterArgs().begin(), loop.getRegionIterArgs().end());
  body(emit.wrap(loop.getInductionVar()), next);
  // A loop that carries nothing comes with its end.
  if (!next.empty()) scf::YieldOp::create(emit, next);
  return loop.getResults();
}

void updateSums(Emitter& emit, Value condition, MutableArrayRef<Value> sums, function_ref<void()> body) {
  if (!condition) return body();
  auto branch = scf::IfOp::create(emit, ValueRange(sums).getTypes(), condition, true);
  const OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(emit, sums);
  emit.setInsertionPointToStart(branch.thenBlock());
  body();
  scf::YieldOp::create(emit, sums);
  llvm::copy(branch.getResults(), sums.begin());
}

SmallVector<int64_t> progression(int64_t count, int64_t first, int64_t step) {
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t i) { return first + i * step; });
}

namespace {

Value splat(Emitter& emit, Int number, Type type) {
  const Value narrow = arith::IndexCastOp::create(emit, emit.getI32Type(), emit.valueOf(number));
  return vector::BroadcastOp::create(emit, type, narrow);
}

int64_t lengthOf(Value vector) { return cast<VectorType>(vector.getType()).getNumElements(); }

}  // namespace

Value blendLanes(Emitter& emit, Value vector, Value other, ArrayRef<int64_t> lanes) {
  if (std::ssize(lanes) == lengthOf(vector)) return other;
  SmallVector<int64_t> sources = progression(lengthOf(vector));
  for (const int64_t lane : lanes) sources[lane] += lengthOf(vector);
  return vector::ShuffleOp::create(emit, vector, other, sources);
}

Value lanesFrom(Emitter& emit, Int first, ArrayRef<int64_t> offsets) {
  const Value lanes = arith::ConstantOp::create(emit, emit.getI32VectorAttr(llvm::to_vector_of<int32_t>(offsets)));
  return arith::AddIOp::create(emit, lanes, splat(emit, first, lanes.getType()));
}

Value lanesBelow(Emitter& emit, Value lanes, Int end) {
  return arith::CmpIOp::create(emit, arith::CmpIPredicate::ult, lanes, splat(emit, end, lanes.getType()));
}

// Each round joins neighbouring lanes of two vectors into one, so no lane is idle until the last.
Value joinLanes(Emitter& emit, rnn::Function join, SmallVector<Value> vectors) {
  const int64_t count = std::ssize(vectors);
  vectors.resize(std::bit_ceil(vectors.size()), vectors.back());
  for (int64_t parts = lengthOf(vectors.front()); parts > 1 || vectors.size() > 1; parts = (parts + 1) / 2) {
    const int64_t length = lengthOf(vectors.front()) * std::min<int64_t>(std::ssize(vectors), 2);
    SmallVector<Value> next;
    for (size_t i = 0; i < vectors.size(); i += 2) {
      auto every = [&](int64_t step, int64_t first) -> Value {
        return vector::ShuffleOp::create(emit, vectors[i], vectors[std::min(i + 1, vectors.size() - 1)],
                                         progression(length / step, first, step));
      };
      next.push_back(parts == 1 ? every(1, 0) : emitFunction(emit, join, {every(2, 0), every(2, 1)}));
    }
    vectors = next;
  }
  return vector::ShuffleOp::create(emit, vectors.front(), vectors.front(), progression(count));
}

// Each round swaps one bit of a lane's number with that bit of its vector's.
void transposeLanes(Emitter& emit, MutableArrayRef<Value> vectors) {
  const int64_t count = std::ssize(vectors);
  for (int64_t bit = count / 2; bit > 0; bit /= 2) {
    SmallVector<int64_t> low, high;
    for (int64_t lane = 0; lane < count; ++lane) {
      low.push_back(lane & bit ? count + lane - bit : lane);
      high.push_back(low.back() + bit);
    }
    for (int64_t i = 0; i < count; ++i) {
      if (i & bit) continue;
      const Value a = vectors[i], b = vectors[i + bit];
      vectors[i] = vector::ShuffleOp::create(emit, a, b, low);
      vectors[i + bit] = vector::ShuffleOp::create(emit, a, b, high);
    }
  }
}

}  // namespace rnnc::lower
