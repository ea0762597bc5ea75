#include "passes/lower/packing.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

Int indexInParam(PackOp pack, const Piece& piece, Int row, Int k) {
  row = row + piece.row;
  if (!pack.getTransposed()) return row * piece.pitch + piece.column + k;
  if (!pack.getBlocked()) return (k + piece.column) * piece.pitch + row;
  return (row / piece.pitch * pack.getDepth() + k) * piece.pitch + row % piece.pitch;
}

PackedSource sourceOf(Emitter& emit, PackOp pack, Int packedRow, Int k) {
  const int64_t lanes = pack.getLayout()->getLanes(), rowsPerSegment = pack.rows() / pack.segments();
  const Int segment = pack.segments() > 1 ? packedRow / rowsPerSegment : 0;
  const Int column = (pack.segments() > 1 ? packedRow % rowsPerSegment : packedRow) / lanes;
  const Int gate = emit.named(column % pack.getGates(), "gate");
  const Int unit = emit.named(column / pack.getGates() * lanes + packedRow % lanes, "unit");
  const Int row = emit.named(gate * pack.getWidth() + segment * pack.getSegment() + unit, "row");

  Value real;
  if (rowsPerSegment > pack.getSegment() * pack.getGates()) real = emit.less(unit, pack.getSegment());
  if (pack.getLayout()->getDepth() > pack.getDepth()) real = emit.both(real, emit.less(k, pack.getDepth()));
  return {row, real};
}

Value packedElement(Emitter& emit, PackOp pack, Int packedRow, Int k, ArrayRef<Value> params) {
  const auto [row, real] = sourceOf(emit, pack, packedRow, k);
  Value value = emit.number(0);
  int64_t start = 0;
  const SmallVector<Piece> pieces = pack.sources();
  for (const auto& [piece, param] : llvm::zip(pieces, params)) {
    Value inside = real;
    if (start > 0) inside = emit.both(inside, emit.less(start - 1, row));
    if (&piece != &pieces.back()) inside = emit.both(inside, emit.less(row, start + piece.rows));
    value = emit.choose(inside, [&] { return emit.load(param, indexInParam(pack, piece, row - start, k)); }, value);
    start += piece.rows;
  }
  return value;
}

Int operandPosition(BufferOp operand, int64_t padded, Int column) {
  const int64_t depth = *operand.getDepth();
  return depth == operand.getWidth() || depth == padded ? column : column / depth * padded + column % depth;
}

Int blockOf(ProductOp product, Int segment) {
  if (!product.getBlockRows()) return 0;
  return (segment * product.tasks().getSegment() + product.getFirstRow()) / *product.getBlockRows();
}

}  // namespace rnnc::lower
