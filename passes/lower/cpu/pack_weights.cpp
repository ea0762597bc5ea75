// Training packs on every call, so this goes a vector at a time. Only a column that is ragged, or that spans two
// pieces, takes the general path.
#include "passes/lower/cpu/pack_weights.h"

#include "passes/lower/cpu/elements.h"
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

}  // namespace

void emitCpuPack(Emitter& emit, PackOp pack, TargetAttr target, ArrayRef<Value> params, Int address) {
  const LayoutAttr layout = pack.getLayoutAttr();
  const LayoutMap map(layout);
  const int64_t lanes = layout.getLanes(), panel = layout.getPanel(), columns = pack.panelsPerSegment() * panel;
  const auto type = VectorType::get({lanes}, emit.getF32Type());
  const Value packed = emit.view(address, layout.getElement());

  emit.loop("column", 0, pack.segments() * columns, 1, [&](Int column) {
    const Int unit = column % columns / pack.getGates() * lanes;
    const Int row = column % columns % pack.getGates() * pack.getWidth() + column / columns * pack.getSegment() + unit;
    auto indexOf = [&](Int step) {
      return map.indexOf({.panel = column / panel, .step = step, .column = column % panel});
    };
    auto writeColumn = [&](function_ref<Value(Int k)> unitsAt) {
      if (layout.getQuantised()) {
        const Value scales = emit.view(address + pack.scalesOffset(), emit.getF32Type());
        vector::StoreOp::create(emit, quantizeColumn(emit, layout, pack.getDepth(), unitsAt, packed, indexOf), scales,
                                emit.valueOf(column * lanes));
        return;
      }
      emit.loop("k", 0, pack.getDepth(), 1,
                [&](Int k) { storeWeights(emit, target.getPrecision(), unitsAt(k), packed, indexOf(k)); });
    };
    Int done = 0;
    int64_t start = 0;
    for (const auto& [piece, param] : llvm::zip(pack.sources(), params)) {
      const Value inPiece = emit.both(emit.less(start - 1, row), emit.less(row + (lanes - 1), start + piece.rows));
      const Value whole = emit.both(inPiece, emit.less(unit + (lanes - 1), pack.getSegment()));
      emit.when(whole,
                [&] { writeColumn([&](Int k) { return loadUnits(emit, pack, piece, param, row - start, k, type); }); });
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
