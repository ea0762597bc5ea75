#include "passes/lower/gpu/weights.h"

#include <numeric>

#include "passes/lower/gpu/units.h"
#include "passes/lower/packing.h"
#include "passes/schedule/gpu/shares.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

/// The neighbouring elements of a piece that one aligned load can take from a param.
int64_t runOf(PackOp pack) {
  if (pack.getTransposed()) return 1;
  const LayoutMap map(pack.getLayoutAttr());
  int64_t run = 1;
  while (run < 4 && map.depthOf(map.placeOf(run)).is(run) && map.rowOf(map.placeOf(run)).is(0)) run *= 2;
  run = std::gcd(run, pack.getDepth());
  for (const Piece& piece : pack.sources()) run = std::gcd(run, std::gcd(piece.pitch, piece.column));
  for (const int64_t stride : pack.getStrides()) run = std::gcd(run, stride);
  return run;
}

/// The quotient and the remainder of an index that was built digit by digit, from its terms. NVRTC could not undo a
/// division, and would keep an address in registers for each load.
std::pair<Int, Int> splitDigits(Emitter& emit, Int index, int64_t radix) {
  Int high, low;
  for (SmallVector<std::pair<Value, int64_t>> terms = {{emit.valueOf(index), 1}}; !terms.empty();) {
    const auto [term, factor] = terms.pop_back_val();
    auto product = term.getDefiningOp<arith::MulIOp>();
    if (auto number = term.getDefiningOp<arith::ConstantIndexOp>()) {
      high = high + number.value() * factor / radix;
      low = low + number.value() * factor % radix;
    } else if (auto sum = term.getDefiningOp<arith::AddIOp>()) {
      terms.append({{sum.getLhs(), factor}, {sum.getRhs(), factor}});
    } else if (auto by = product ? product.getRhs().getDefiningOp<arith::ConstantIndexOp>() : nullptr) {
      terms.emplace_back(product.getLhs(), factor * by.value());
    } else if (factor % radix == 0) {
      high = high + emit.wrap(term) * (factor / radix);
    } else {
      low = low + emit.wrap(term) * factor;
    }
  }
  return {high, low};
}

}  // namespace

Int libraryAddress(PackOp pack, const Frame& frame) {
  if (!pack.getUnpacked()) return packedAddress(pack, frame);
  const Piece piece = pack.sources().front();
  return frame.tensor(piece.slot) + 4 * piece.row * piece.pitch;
}

WeightReader::WeightReader(KernelWriter& kernel, PackOp pack, Int address)
    : emit_(kernel.emit()),
      precision_(kernel.target().getPrecision()),
      pack_(pack),
      layout_(pack.getLayoutAttr()),
      perPiece_(schedule::kPieceBytes / layout_.elementBytes()),
      setBytes_(pack.setBytes()) {
  const bool holdsWords = layout_.isFragments() || !layout_.getElement().isF32();
  piece_ = VectorType::get({4}, holdsWords ? Type(emit_.getI32Type()) : emit_.getF32Type());
  if (pack.getUnpacked()) {
    params_ = llvm::map_to_vector(pack.sources(), [&](const Piece& piece) { return kernel.tensor(piece.slot); });
    return;
  }
  const Type stored = layout_.getQuantised() ? VectorType::get({perPiece_}, emit_.getI8Type()) : piece_;
  pieces_ = kernel.pointer(pack, "packed_weights", stored, [&] { return address; });
  if (!layout_.getQuantised()) return;
  scales_ = kernel.pointer(pack, "scales", emit_.getF32Type(), [&] { return address + pack.scalesOffset(); });
}

Int WeightReader::addressInParams(Int set, Int row, Int k) {
  Int address;
  int64_t start = 0;
  for (const auto& [number, piece] : llvm::enumerate(pack_.sources())) {
    const Int first = pack_.getSets() > 1 ? set * pack_.getStrides()[number] : 0;
    const Int inPiece = params_[number] + (first + indexInParam(pack_, piece, row - start, k)) * 4;
    address = start == 0 ? inPiece : emit_.select(emit_.less(row, start), address, inPiece);
    start += piece.rows;
  }
  return address;
}

// With no branch, all of a thread's loads can be under way at once. Padding loads the first weights, and drops them.
Value WeightReader::gather(Int set, Int piece) {
  const LayoutMap map(layout_);
  const int64_t perStep = map.indexOf({.step = 1}, perPiece_).number();
  const auto [panel, inPanel] = splitDigits(emit_, piece, map.indexOf({.panel = 1}, perPiece_).number());
  const auto [step, inStep] = splitDigits(emit_, inPanel, perStep);
  LayoutPlace first = map.placeOf(inStep * perPiece_);
  first.panel = panel;
  first.step = step;
  const Int firstRow = emit_.named(map.rowOf(first), "packed_row"), firstK = emit_.named(map.depthOf(first), "k");
  const Type f32 = emit_.getF32Type();
  const int64_t run = runOf(pack_);
  const bool hasHalves = layout_.elementBytes() == 2;
  SmallVector<Value> values;
  for (int64_t element = 0; element < perPiece_; element += run) {
    const LayoutPlace place = map.placeOf(element);
    const Int k = firstK + map.depthOf(place);
    const auto [row, isReal] = sourceOf(emit_, pack_, firstRow + map.rowOf(place), k);
    const Value param = emit_.view(emit_.select(isReal, addressInParams(set, row, k), params_.front()), f32);
    const Value loaded = emit_.named(
        run > 1 ? vector::LoadOp::create(emit_, VectorType::get({run}, f32), param, emit_.valueOf(0)).getResult()
                : emit_.load(param, 0),
        "given");
    for (int64_t i = 0; i < run; ++i) {
      Value value = run > 1 ? vector::ExtractOp::create(emit_, loaded, i).getResult() : loaded;
      if (!hasHalves && precision_ != Precision::F32) value = RoundOp::create(emit_, f32, precision_, value);
      values.push_back(emit_.select(isReal, value, emit_.number(0)));
    }
  }
  return NarrowOp::create(emit_, piece_, hasHalves ? precision_ : Precision::F32, values);
}

Value WeightReader::read(Int set, Int piece) {
  if (pack_.getUnpacked()) return gather(set, piece);
  const int64_t pieceBytes = layout_.getQuantised() ? perPiece_ : schedule::kPieceBytes;
  const Value stored = emit_.load(pieces_, set * (setBytes_ / pieceBytes) + piece);
  if (!layout_.getQuantised()) return stored;
  const LayoutMap map(layout_);
  auto scaleAt = [&](int64_t element) {
    return emit_.load(scales_, set * (setBytes_ / 4) + map.rowOf(map.placeOf(piece * perPiece_ + element)));
  };
  SmallVector<Value> scales = {scaleAt(0)};
  if (perPiece_ == 8) scales.push_back(layout_.isFragments() ? scaleAt(2) : scales.front());
  return WidenOp::create(emit_, piece_, stored, scales);
}

Int setOf(ProductOp product, Int group) {
  const int64_t sets = product.pack().getSets();
  return sets > 1 ? group / (product->getParentOfType<JobOp>().groupCount() / sets) : 0;
}

}  // namespace rnnc::lower
