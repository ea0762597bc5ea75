#include "passes/lower/gpu/weights.h"

#include "passes/lower/gpu/units.h"
#include "passes/lower/packing.h"
#include "passes/schedule/gpu/shares.h"
#include "passes/schedule/layouts.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using rnn::Function;

constexpr int64_t kThreads = 256;
constexpr double kLargestByte = 127;

/// The row of the element at `index`, where rows are numbered as the layout orders its columns and lanes.
Int rowOf(LayoutAttr layout, Int index) {
  const int64_t together = layout.getPanel() * layout.getLanes();
  // In a fragment, threads 4g to 4g + 3 have eight elements each, whose pairs are of units g and g + 8 in turn.
  const Int inPanel =
      layout.getFragments() ? index / 32 % 8 + index / 2 % 2 * 8 : index / layout.getInterleave() % together;
  return index / (together * layout.getDepth()) * together + inPanel;
}

/// A kernel that passes over one product's weights.
class WeightsKernel : public KernelWriter {
 public:
  WeightsKernel(Emitter& plan, ProductOp product, const GpuProgram& program, const Frame& frame, StringRef kind,
                const std::string& comment)
      : KernelWriter(plan, program, frame, program.nameOf(kind, product->getParentOfType<JobOp>().getLabel()), kThreads,
                     comment),
        product_(product),
        tensors_(frame),
        address_([&, product] { return frame.packed + program.weights.at(product); }) {}

  Value packed(StringRef name, Type element, int64_t offset) {
    return pointer(product_, name, element, [&] { return address_() + offset; });
  }

  SmallVector<Value> params() {
    return llvm::map_to_vector(product_.sources(), [&](const Piece& piece) {
      return pointer(nullptr, fmt::format("tensor{}", piece.slot), emit().getF32Type(),
                     [&] { return tensors_.tensor(piece.slot); });
    });
  }

  /// Gives each of `count` items to `threads` neighbouring threads, and ends the kernel.
  void forEach(StringRef name, int64_t count, int64_t threads, function_ref<void(Int)> body) {
    const Int item = emit().named(block() * (kThreads / threads) + thread() / threads, name);
    emit().when(emit().less(item, count), [&] { body(item); });
    launch(ceilDiv(count * threads, kThreads));
  }

 private:
  ProductOp product_;
  const Frame& tensors_;
  std::function<Int()> address_;
};

void emitScales(Emitter& plan, ProductOp product, const GpuProgram& program, const Frame& frame) {
  const PackedWeights weights(product, program.target);
  const int64_t depth = weights.layout.getDepth();
  // The same rows, each in one run.
  const auto byRows = LayoutAttr::get(plan.getContext(), plan.getF32Type(), weights.layout.getLanes(),
                                      weights.layout.getPanel(), depth, depth, false);
  WeightsKernel kernel(plan, product, program, frame, "scale", "Finds the scales of a product. A warp takes a row.");
  Emitter& emit = kernel.emit();
  const Value scales = kernel.packed("scales", emit.getF32Type(), weights.scalesOffset());
  const SmallVector<Value> params = kernel.params();
  kernel.forEach("packed_row", weights.rows, kWarpSize, [&](Int row) {
    const Int lane = kernel.thread() % kWarpSize;
    const Value own = emit.local("own", emit.getF32Type(), 1);
    emit.store(emit.number(0), own, 0);
    emit.loop("column", lane, depth, kWarpSize, [&](Int k) {
      const Value size = apply(emit, Function::Abs, packedElement(emit, product, byRows, row * depth + k, params));
      emit.store(apply(emit, Function::Max, {emit.load(own, 0), size}), own, 0);
    });
    const Value largest = finiteOrNan(emit, foldLanes(emit, Function::Max, emit.load(own, 0), 1));
    emit.when(emit.equal(lane, 0),
              [&] { emit.store(arith::DivFOp::create(emit, largest, emit.number(kLargestByte)), scales, row); });
  });
}

// Under a scale of zero or NaN the bytes do not matter. A subnormal one is coarse, so a quotient may pass the range.
Value quantise(Emitter& emit, Value weight, Value scale) {
  const Value zero = emit.number(0), isUsable = apply(emit, Function::Greater, {scale, zero});
  Value steps = apply(emit, Function::Where, {isUsable, arith::DivFOp::create(emit, weight, scale), zero});
  steps = apply(emit, Function::Min, {emit.named(steps, "steps"), emit.number(kLargestByte)});
  steps = apply(emit, Function::Max, {steps, emit.number(-kLargestByte)});
  return arith::FPToSIOp::create(emit, emit.getI8Type(), math::RoundEvenOp::create(emit, steps));
}

}  // namespace

PackedWeights::PackedWeights(ProductOp product, TargetAttr target)
    : layout(product->getParentOfType<JobOp>().isPersistent() ? schedule::layoutOf(product, target)
                                                              : schedule::libraryLayout(product.depth(), target)),
      quantised(target.getPrecision() == Precision::Int8),
      elements(schedule::packedElements(product, layout)),
      rows(elements / layout.getDepth()) {}

WeightReader::WeightReader(KernelWriter& kernel, ProductOp product, Int address)
    : emit_(kernel.emit()),
      weights_(product, kernel.target()),
      perPiece_(schedule::kPieceBytes / weights_.layout.elementBytes()) {
  const bool holdsWords = weights_.layout.getFragments() || !weights_.layout.getElement().isF32();
  piece_ = VectorType::get({4}, holdsWords ? Type(emit_.getI32Type()) : emit_.getF32Type());
  const Type stored = weights_.quantised ? VectorType::get({perPiece_}, emit_.getI8Type()) : piece_;
  pieces_ = kernel.pointer(product, "packed_weights", stored, [&] { return address; });
  if (!weights_.quantised) return;
  scales_ = kernel.pointer(product, "scales", emit_.getF32Type(), [&] { return address + weights_.scalesOffset(); });
}

Value WeightReader::read(Int piece) {
  const Value stored = emit_.load(pieces_, piece);
  if (!weights_.quantised) return stored;
  auto scaleAt = [&](int64_t element) {
    return emit_.load(scales_, rowOf(weights_.layout, piece * perPiece_ + element));
  };
  SmallVector<Value> scales = {scaleAt(0)};
  if (perPiece_ == 8) scales.push_back(weights_.layout.getFragments() ? scaleAt(2) : scales.front());
  return WidenOp::create(emit_, piece_, stored, scales);
}

void emitPack(Emitter& plan, ProductOp product, const GpuProgram& program, const Frame& frame) {
  const PackedWeights weights(product, program.target);
  const LayoutAttr layout = weights.layout;
  if (weights.quantised) emitScales(plan, product, program, frame);
  const char* form = layout.getFragments() ? "as mma fragments" : layout.getLanes() > 1 ? "by warps" : "by rows";
  WeightsKernel kernel(plan, product, program, frame, "pack", fmt::format("Packs the weights of a product {}.", form));
  Emitter& emit = kernel.emit();
  const Value to = kernel.packed("packed", weights.quantised ? emit.getI8Type() : layout.getElement(), 0);
  const SmallVector<Value> params = kernel.params();
  kernel.forEach("index", weights.elements, 1, [&](Int index) {
    Value value = packedElement(emit, product, layout, index, params);
    if (weights.quantised) {
      const Value scales = kernel.packed("scales", emit.getF32Type(), weights.scalesOffset());
      value = quantise(emit, value, emit.named(emit.load(scales, rowOf(layout, index)), "scale"));
    } else if (const Precision precision = program.target.getPrecision(); precision != Precision::F32) {
      value = RoundOp::create(emit, layout.getElement(), precision, value);
    }
    emit.store(value, to, index);
  });
}

void emitWiden(Emitter& plan, ProductOp product, const GpuProgram& program, const Frame& frame, Int address) {
  WeightsKernel kernel(plan, product, program, frame, "widen", "Widens the weights of a product for cuBLAS.");
  WeightReader reader(kernel, product, frame.packed + program.weights.at(product));
  const Value to = kernel.pointer(nullptr, "widened", reader.pieceType(), [&] { return address; });
  kernel.forEach("piece", PackedWeights(product, program.target).widenedBytes() / schedule::kPieceBytes, 1,
                 [&](Int piece) { kernel.emit().store(reader.read(piece), to, piece); });
}

}  // namespace rnnc::lower
