#include "passes/lower/gpu/weight_kernels.h"

#include "passes/lower/gpu/units.h"
#include "passes/lower/gpu/weights.h"
#include "passes/lower/packing.h"
#include "passes/schedule/gpu/shares.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using rnn::Function;

constexpr int64_t kThreads = 256;

/// A kernel that passes over one product's weights.
class WeightsKernel : public KernelWriter {
 public:
  WeightsKernel(Emitter& plan, PackOp pack, const GpuProgram& program, const Frame& frame, StringRef kind,
                const std::string& comment)
      : KernelWriter(plan, program, frame, program.nameOf(kind, pack.getLabel()), kThreads, comment),
        pack_(pack),
        tensors_(frame) {}

  Value packed(StringRef name, Type element, int64_t offset) {
    return pointer(pack_, name, element, [&] { return packedAddress(pack_, tensors_) + offset; });
  }

  /// Each set has as many blocks.
  Int set() { return block() % pack_.getSets(); }

  /// The first element of this set, in memory of that type.
  Int startOfSet(Value memory) {
    return set() * (pack_.setBytes() * 8 / getElementTypeOrSelf(memory).getIntOrFloatBitWidth());
  }

  SmallVector<Value> params() {
    SmallVector<Value> memories;
    for (const auto& [number, piece] : llvm::enumerate(pack_.sources())) {
      const std::string name = fmt::format("tensor{}", piece.slot);
      const Int address = tensors_.tensor(piece.slot);
      const Type f32 = emit().getF32Type();
      memories.push_back(pack_.getSets() > 1
                             ? emit().view(scalar(name, address) + set() * (4 * pack_.getStrides()[number]), f32)
                             : pointer(nullptr, name, f32, [&] { return address; }));
    }
    return memories;
  }

  /// Gives each of a set's `count` items to `threads` neighbouring threads, and ends the kernel.
  void forEach(StringRef name, int64_t count, int64_t threads, function_ref<void(Int)> body) {
    const Int item = emit().named(block() / pack_.getSets() * (kThreads / threads) + thread() / threads, name);
    emit().when(emit().less(item, count), [&] { body(item); });
    launch(pack_.getSets() * ceilDiv(count * threads, kThreads));
  }

 private:
  PackOp pack_;
  const Frame& tensors_;
};

void emitScales(Emitter& plan, PackOp pack, const GpuProgram& program, const Frame& frame) {
  const int64_t depth = pack.getLayout()->getDepth();
  WeightsKernel kernel(plan, pack, program, frame, "scale", "Finds the scales of a product. A warp takes a row.");
  Emitter& emit = kernel.emit();
  const Value scales = kernel.packed("scales", emit.getF32Type(), pack.scalesOffset());
  const SmallVector<Value> params = kernel.params();
  kernel.forEach("packed_row", pack.rows(), kWarpSize, [&](Int row) {
    const Int lane = kernel.thread() % kWarpSize;
    const Value own = emit.local("own", emit.getF32Type(), 1);
    emit.store(emit.number(0), own, 0);
    emit.loop("column", lane, depth, kWarpSize, [&](Int k) {
      const Value size = apply(emit, Function::Abs, packedElement(emit, pack, row, k, params));
      emit.store(apply(emit, Function::Max, {emit.load(own, 0), size}), own, 0);
    });
    const Value largest = finiteOrNan(emit, foldLanes(emit, Function::Max, emit.load(own, 0), 1));
    emit.when(emit.equal(lane, 0), [&] {
      emit.store(arith::DivFOp::create(emit, largest, emit.number(kLargestByte)), scales,
                 kernel.startOfSet(scales) + row);
    });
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

void emitPack(Emitter& plan, PackOp pack, const GpuProgram& program, const Frame& frame) {
  if (pack.getUnpacked()) return;
  const LayoutAttr layout = pack.getLayoutAttr();
  if (layout.getQuantised()) emitScales(plan, pack, program, frame);
  const char* form = layout.isFragments() ? "as mma fragments" : layout.getLanes() > 1 ? "by warps" : "by rows";
  WeightsKernel kernel(plan, pack, program, frame, "pack", fmt::format("Packs the weights of a product {}.", form));
  Emitter& emit = kernel.emit();
  const Value to = kernel.packed("packed", layout.getQuantised() ? emit.getI8Type() : layout.getElement(), 0);
  const SmallVector<Value> params = kernel.params();
  kernel.forEach("index", pack.elements(), 1, [&](Int index) {
    const LayoutMap map(layout);
    const LayoutPlace place = map.placeOf(index);
    const Int row = emit.named(map.rowOf(place), "packed_row");
    Value value = packedElement(emit, pack, row, emit.named(map.depthOf(place), "k"), params);
    if (layout.getQuantised()) {
      const Value scales = kernel.packed("scales", emit.getF32Type(), pack.scalesOffset());
      value = quantise(emit, value, emit.named(emit.load(scales, kernel.startOfSet(scales) + row), "scale"));
    } else if (const Precision precision = program.target.getPrecision(); precision != Precision::F32) {
      value = RoundOp::create(emit, layout.getElement(), precision, value);
    }
    emit.store(value, to, kernel.startOfSet(to) + index);
  });
}

void emitWiden(Emitter& plan, PackOp pack, const GpuProgram& program, const Frame& frame, Int address) {
  WeightsKernel kernel(plan, pack, program, frame, "widen", "Widens the weights of a product for cuBLAS.");
  WeightReader reader(kernel, pack, packedAddress(pack, frame));
  const Value to = kernel.pointer(nullptr, "widened", reader.pieceType(), [&] { return address; });
  const int64_t pieces = pack.elements() * pack.getLayout()->elementBytes() / schedule::kPieceBytes;
  kernel.forEach("piece", pieces, 1, [&](Int piece) {
    kernel.emit().store(reader.read(kernel.set(), piece), to, kernel.set() * pieces + piece);
  });
}

}  // namespace rnnc::lower
