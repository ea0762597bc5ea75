#include "passes/lower/gpu/folds.h"

#include "passes/lower/gpu/units.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

namespace {

// Up to this many parts are folded by each thread alone, which is quicker than shuffles.
constexpr int64_t kMostSerialParts = 8;

}  // namespace

Fold::Fold(Emitter& emit, BufferOp buffer, const WarpTiles& tiles, Exchange& exchange)
    : emit_(emit),
      buffer_(buffer),
      tiles_(tiles),
      exchange_(exchange),
      rowLanes_(tiles.rows() / tiles.rowsPerThread()),
      parts_(exchange.shapeOf(buffer).getPitch()),
      values_(emit.local(buffer.getLabel().str() + "_own", emit.getF32Type(), tiles.rowsPerThread())) {}

Int Fold::partIndex(Int inThread, Int part) const {
  return (inThread * parts_ + part) * rowLanes_ + tiles_.lane() % rowLanes_;
}

void Fold::start() {
  emit_.unrolled("r", 0, tiles_.rowsPerThread(), [&](Int r) { emit_.store(identityOf(emit_, buffer_), values_, r); });
}

void Fold::add(const Element& element, Value value) {
  for (int64_t r = 0; r < tiles_.rowsPerThread(); ++r) {
    const Value before = emit_.load(values_, r), after = combine(emit_, buffer_, before, value);
    emit_.store(emit_.select(emit_.equal(element.inThread, r), after, before), values_, r);
  }
}

void Fold::publish(int64_t owners) {
  emit_.when(owners < tiles_.warps() ? emit_.less(tiles_.warp(), owners) : nullptr, [&] {
    emit_.unrolled("r", 0, tiles_.rowsPerThread(), [&](Int r) {
      const Value part = foldLanes(emit_, functionOf(buffer_), emit_.load(values_, r), rowLanes_);
      emit_.when(emit_.less(tiles_.lane(), rowLanes_),
                 [&] { exchange_.write(buffer_, partIndex(r, tiles_.rank() * owners + tiles_.warp()), part); });
    });
  });
}

void Fold::gather() {
  const int64_t lanes = parts_ > kMostSerialParts ? kWarpSize / rowLanes_ : 1;
  start();
  emit_.unrolled("r", 0, tiles_.rowsPerThread(), [&](Int r) {
    emit_.unrolled("i", 0, ceilDiv(parts_, lanes), [&](Int i) {
      const Int part = i * lanes + (lanes > 1 ? tiles_.lane() / rowLanes_ : 0);
      emit_.when(parts_ % lanes != 0 ? emit_.less(part, parts_) : nullptr, [&] {
        const Value term = exchange_.read(buffer_, partIndex(r, part));
        emit_.store(combine(emit_, buffer_, emit_.load(values_, r), term), values_, r);
      });
    });
    if (lanes > 1) emit_.store(foldLanes(emit_, functionOf(buffer_), emit_.load(values_, r), rowLanes_), values_, r);
  });
}

AxisFold::AxisFold(Emitter& emit, FoldOp fold, int64_t held)
    : emit_(emit),
      share_(fold),
      inner_(fold.getInner()),
      sums_(emit.local(fold.getBuffer().getDefiningOp<BufferOp>().getLabel().str() + "_own", emit.getF32Type(),
                       held / share_.tiles * share_.sums)) {}

Value AxisFold::beginsPart(Int held) const { return emit_.less(held % share_.tiles, share_.sums); }

void AxisFold::add(Int held, Value value) {
  emit_.when(
      beginsPart(held), [&] { emit_.store(value, sums_, sumFor(held)); },
      [&] { emit_.store(lower::add(emit_, emit_.load(sums_, sumFor(held)), value), sums_, sumFor(held)); });
}

void AxisFold::publish(Int held, Int column, Value ownsColumn, function_ref<void(Int, Value, Value)> store) {
  emit_.when(beginsPart(held), [&] {
    const Value own = emit_.load(sums_, sumFor(held));
    if (share_.span == inner_) return store(column, own, ownsColumn);
    const int64_t lanes = inner_ << share_.shuffles;
    const Value part = foldLanes(emit_, rnn::Function::Add, own, inner_, lanes);
    if (share_.shuffles > 0) ownsColumn = emit_.both(ownsColumn, emit_.less(column % lanes, inner_));
    store(column / share_.span * inner_ + column % inner_, part, ownsColumn);
  });
}

}  // namespace rnnc::lower
