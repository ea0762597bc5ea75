// Training packs on every call, so this goes a vector at a time. Only a column that is ragged, or that spans two
// pieces, takes the general path.
#include "passes/lower/cpu/pack_weights.h"

#include "passes/lower/cpu/activations.h"
#include "passes/lower/cpu/elements.h"
#include "passes/lower/cpu/registers.h"
#include "passes/lower/packing.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

/// Element `k` of consecutive rows of a piece, which lie in one block.
Value loadUnits(Emitter& emit, PackOp pack, const Piece& piece, Value param, Int row, Int k, VectorType type) {
  const Int first = indexInParam(pack, piece, row, k);
  if (pack.getTransposed()) return vector::LoadOp::create(emit, type, param, emit.valueOf(first));
  Value units = emit.number(0, type);
  for (int64_t lane = 0; lane < type.getNumElements(); ++lane) {
    units = vector::InsertOp::create(emit, emit.load(param, first + lane * piece.pitch), units, lane);
  }
  return units;
}

/// Elements `k` and on of those rows, as many as there are lanes, of a param that is not transposed.
SmallVector<Value> loadSquare(Emitter& emit, PackOp pack, const Piece& piece, Value param, Int row, Int k,
                              VectorType type) {
  const Int first = indexInParam(pack, piece, row, k);
  SmallVector<Value> vectors;
  for (int64_t lane = 0; lane < type.getNumElements(); ++lane) {
    vectors.push_back(vector::LoadOp::create(emit, type, param, emit.valueOf(first + lane * piece.pitch)));
  }
  transposeLanes(emit, vectors);
  return vectors;
}

/// Rounds one column and puts it in its places.
class ColumnWriter {
 public:
  ColumnWriter(Emitter& emit, PackOp pack, TargetAttr target, Int address, Int column,
               function_ref<Value(Int k)> unitsAt)
      : emit_(emit),
        pack_(pack),
        target_(target),
        layout_(pack.getLayoutAttr()),
        type_(VectorType::get({layout_.getLanes()}, emit.getF32Type())),
        address_(address),
        column_(column),
        unitsAt_(unitsAt) {}

  /// `squareAt` may be null. It gives what `unitsAt` does, for as many places as there are lanes.
  void write(function_ref<SmallVector<Value>(Int k)> squareAt) {
    if (layout_.getQuantised()) return writeBytes();
    if (layout_.getInterleave() > 1) return writeWords([&](Int k) { return lowerHalves(k); });
    const int64_t lanes = layout_.getLanes(), squared = squareAt ? pack_.getDepth() / lanes * lanes : 0;
    const auto writeSquare = [&](Int k) {
      const SmallVector<Value> square = squareAt(k);
      for (int64_t place = 0; place < lanes; ++place) writeStep(square[place], k + place);
    };
    if (squared > 0) emit_.loop("k", 0, squared, lanes, writeSquare);
    emit_.loop("k", squared, pack_.getDepth(), 1, [&](Int k) { writeStep(unitsAt_(k), k); });
  }

 private:
  void writeStep(Value units, Int k) {
    Value stored = emitRound(emit_, target_.getPrecision(), units);
    if (layout_.getForm() == Form::Pairs) return writeHalves(stored, k);
    if (layout_.getElement().isBF16()) {
      stored = arith::TruncIOp::create(emit_, type_.clone(emit_.getI16Type()),
                                       wordsOfHalves(emit_, stored, emit_.number(0, type_)));
    } else if (layout_.getElement().isF16()) {
      stored = arith::TruncFOp::create(emit_, type_.clone(layout_.getElement()), stored);
    }
    store(stored, column_, k);
  }

  Value rounded(Int k) { return emitRound(emit_, target_.getPrecision(), unitsAt_(k)); }
  Value lowerHalves(Int k) { return wordsOfHalves(emit_, rounded(k), emit_.number(0, type_)); }

  Value indexOf(Int column, Int step) {
    const int64_t panel = layout_.getPanel();
    return emit_.valueOf(LayoutMap(layout_).indexOf({.panel = column / panel, .step = step, .column = column % panel}));
  }

  /// Floats move as integers, since not every CPU has the narrow types.
  Value memory() { return emit_.view(address_, emit_.getIntegerType(8 * layout_.elementBytes())); }

  void store(Value bits, Int column, Int step) {
    vector::StoreOp::create(emit_, asVectorOf(emit_, bits, getElementTypeOrSelf(memory())), memory(),
                            indexOf(column, step));
  }

  /// The first column of a pair has been written before the second.
  void writeHalves(Value floats, Int k) {
    const Int first = column_ / 2 * 2;
    const Value old = vector::LoadOp::create(emit_, VectorType::get({2 * layout_.getLanes()}, emit_.getI16Type()),
                                             memory(), indexOf(first, k));
    const Value both =
        wordsOfHalves(emit_, halfOfWords(emit_, asVectorOf(emit_, old, emit_.getI32Type()), false), floats);
    store(emit_.select(emit_.equal(column_, first), wordsOfHalves(emit_, floats, emit_.number(0, type_)), both), first,
          k);
  }

  void writeBytes() {
    const ByteScale scale(emit_,
                          emit_.fold(0, pack_.getDepth(), 1, ByteScale::least(emit_, type_),
                                     [&](Int k, Value sofar) { return ByteScale::larger(emit_, sofar, unitsAt_(k)); }));
    writeWords([&](Int k) -> Value {
      return arith::AndIOp::create(emit_, roundToBytes(emit_, unitsAt_(k), scale.inverse),
                                   integers(emit_, type_, 0xff));
    });
    vector::StoreOp::create(emit_, scale.value, emit_.view(address_ + pack_.scalesOffset(), emit_.getF32Type()),
                            emit_.valueOf(column_ * layout_.getLanes()));
  }

  /// `bitsAt` gives one element of each lane, at the bottom of a word. Past the depth there are zeros.
  void writeWords(function_ref<Value(Int k)> bitsAt) {
    const int64_t perWord = 4 / layout_.elementBytes(), interleave = layout_.getInterleave();
    auto wordsFrom = [&](Int first) {
      const Int end = min(first + perWord, pack_.getDepth());
      const Value words = emit_.fold(first, end, 1, integers(emit_, type_, 0), [&](Int k, Value sofar) -> Value {
        const Value shift =
            arith::IndexCastOp::create(emit_, emit_.getI32Type(), emit_.valueOf((k - first) * (32 / perWord)));
        const Value placed =
            arith::ShLIOp::create(emit_, bitsAt(k), vector::BroadcastOp::create(emit_, sofar.getType(), shift));
        return arith::OrIOp::create(emit_, sofar, placed);
      });
      return layout_.getQuantised() ? storedBytes(emit_, target_, words) : words;
    };
    emit_.loop("step", 0, layout_.getDepth() / interleave, 1, [&](Int step) {
      SmallVector<Value> words;
      for (int64_t k = 0; k < interleave; k += perWord) words.push_back(wordsFrom(step * interleave + k));
      store(interleaveWords(emit_, words), column_, step);
    });
  }

  Emitter& emit_;
  PackOp pack_;
  TargetAttr target_;
  LayoutAttr layout_;
  VectorType type_;
  Int address_, column_;
  function_ref<Value(Int k)> unitsAt_;
};

}  // namespace

void emitCpuPack(Emitter& emit, PackOp pack, TargetAttr target, ArrayRef<Value> params, Int address) {
  const LayoutAttr layout = pack.getLayoutAttr();
  const int64_t lanes = layout.getLanes(), panel = layout.getPanel(), columns = pack.panelsPerSegment() * panel;
  const auto type = VectorType::get({lanes}, emit.getF32Type());

  emit.loop("column", 0, pack.segments() * columns, 1, [&](Int column) {
    const Int unit = column % columns / pack.getGates() * lanes;
    const Int row = column % columns % pack.getGates() * pack.getWidth() + column / columns * pack.getSegment() + unit;
    auto writeColumn = [&](function_ref<Value(Int k)> unitsAt,
                           function_ref<SmallVector<Value>(Int k)> squareAt = nullptr) {
      ColumnWriter(emit, pack, target, address, column, unitsAt).write(squareAt);
    };
    Int done = 0;
    int64_t start = 0;
    for (const auto& [piece, param] : llvm::zip(pack.sources(), params)) {
      const Value inPiece = emit.both(emit.less(start - 1, row), emit.less(row + (lanes - 1), start + piece.rows));
      const Value whole = emit.both(inPiece, emit.less(unit + (lanes - 1), pack.getSegment()));
      const auto unitsAt = [&](Int k) { return loadUnits(emit, pack, piece, param, row - start, k, type); };
      const auto squareAt = [&](Int k) { return loadSquare(emit, pack, piece, param, row - start, k, type); };
      emit.when(whole, [&] { pack.getTransposed() ? writeColumn(unitsAt) : writeColumn(unitsAt, squareAt); });
      done = emit.select(whole, 1, done);
      start += piece.rows;
    }
    emit.when(emit.equal(done, 0), [&] {
      writeColumn([&](Int k) {
        return emit.fold(0, lanes, 1, emit.number(0, type), [&](Int lane, Value units) -> Value {
          const Value element = packedElement(emit, pack, column * lanes + lane, k, params);
          return vector::InsertOp::create(emit, element, units, OpFoldResult(emit.valueOf(lane)));
        });
      });
    });
  });
}

}  // namespace rnnc::lower
