// Training packs on every call, so this goes a vector at a time. Only a column that is ragged, or that spans two
// pieces, takes the general path.
#include "passes/lower/cpu/pack_weights.h"

#include "passes/lower/cpu/elements.h"
#include "passes/lower/packing.h"
#include "passes/schedule/layouts.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

/// Element `k` of consecutive rows of a piece, which lie in one block.
Value loadUnits(Emitter& emit, ProductOp product, const Piece& piece, Value param, Int row, Int k, VectorType type) {
  const Int first = indexInParam(product, piece, row, k);
  if (product.getTransposed()) return vector::LoadOp::create(emit, type, param, emit.valueOf(first));
  Value units = emit.number(0, type);
  for (int64_t lane = 0; lane < type.getNumElements(); ++lane) {
    units = vector::InsertOp::create(emit, emit.load(param, first + lane * piece.pitch), units, lane);
  }
  return units;
}

/// The floats of a vector, one at a time.
Value gatherLanes(Emitter& emit, VectorType type, function_ref<Value(Int lane)> element) {
  auto loop = scf::ForOp::create(emit, emit.valueOf(0), emit.valueOf(type.getNumElements()), emit.valueOf(1),
                                 ValueRange(emit.number(0, type)));
  const OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPointToStart(loop.getBody());
  const Value lane = loop.getInductionVar();
  const Value units =
      vector::InsertOp::create(emit, element(emit.wrap(lane)), loop.getRegionIterArg(0), OpFoldResult(lane));
  scf::YieldOp::create(emit, units);
  return loop.getResult(0);
}

}  // namespace

void emitCpuPack(Emitter& emit, ProductOp product, TargetAttr target, ArrayRef<Value> params, Int address) {
  const LayoutAttr layout = schedule::layoutOf(product, target);
  TasksOp tasks = product.tasks();
  const int64_t lanes = layout.getLanes(), panel = layout.getPanel(), interleave = layout.getInterleave();
  const int64_t columns = schedule::panelsPerSegment(product, layout) * panel;
  const auto type = VectorType::get({lanes}, emit.getF32Type());
  const Value packed = emit.view(address, layout.getElement());

  emit.loop("column", 0, tasks.segments() * columns, 1, [&](Int column) {
    const Int unit = column % columns / product.gateCount() * lanes;
    const Int row =
        column % columns % product.gateCount() * tasks.getWidth() + column / columns * tasks.getSegment() + unit;
    auto indexOf = [&](Int group) {
      return ((column / panel * (layout.getDepth() / interleave) + group) * panel + column % panel) *
             (lanes * interleave);
    };
    auto writeColumn = [&](function_ref<Value(Int k)> unitsAt) {
      if (layout.getElement().isInteger()) {
        const Value scales = emit.view(address + schedule::scalesOffset(product, layout), emit.getF32Type());
        vector::StoreOp::create(emit, quantizeColumn(emit, layout, product.depth(), unitsAt, packed, indexOf), scales,
                                emit.valueOf(column * lanes));
        return;
      }
      emit.loop("k", 0, product.depth(), 1,
                [&](Int k) { storeWeights(emit, target.getPrecision(), unitsAt(k), packed, indexOf(k)); });
    };
    Int done = 0;
    int64_t start = 0;
    for (const auto& [piece, param] : llvm::zip(product.sources(), params)) {
      const Value inPiece = emit.both(emit.less(start - 1, row), emit.less(row + (lanes - 1), start + piece.rows));
      const Value whole = emit.both(inPiece, emit.less(unit + (lanes - 1), tasks.getSegment()));
      emit.when(whole, [&] {
        writeColumn([&](Int k) { return loadUnits(emit, product, piece, param, row - start, k, type); });
      });
      done = emit.select(whole, 1, done);
      start += piece.rows;
    }
    emit.when(emit.equal(done, 0), [&] {
      writeColumn([&](Int k) {
        return gatherLanes(emit, type, [&](Int lane) {
          const Int index = indexOf(k / interleave) + lane * interleave + k % interleave;
          return packedElement(emit, product, layout, index, params);
        });
      });
    });
  });
}

}  // namespace rnnc::lower
