#include "passes/lower/gpu/weights.h"

#include <numeric>

#include "passes/lower/gpu/units.h"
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

/// Whether the param is what cuBLAS would get. A scan's graph must not name a tensor, so that is only for maps.
bool isPlainCopy(PackOp pack) {
  const SmallVector<Piece> pieces = pack.sources();
  const auto isInScan = [](Operation* user) { return user->getParentOfType<JobOp>().isScan(); };
  return targetOf(pack).getPrecision() == Precision::F32 && !pack.getTransposed() && pack.getGates() == 1 &&
         pack.getSets() == 1 && pieces.size() == 1 && pieces.front().column == 0 &&
         pieces.front().pitch == pack.getLayout()->getDepth() && llvm::none_of(pack->getUsers(), isInScan);
}

}  // namespace

void leaveGpuWeightsUnpacked(ModuleOp module, ArrayRef<int64_t> reserves) {
  const auto hasSpilled = [&](Operation* user) {
    const auto scan = user->getParentOfType<JobOp>()->getAttrOfType<IntegerAttr>(kScanAttribute);
    return scan && scan.getInt() < std::ssize(reserves) && reserves[scan.getInt()] > 0;
  };
  for (PackOp pack : allIn<PackOp>(module)) {
    if (llvm::any_of(pack->getUsers(), hasSpilled)) continue;
    const LayoutAttr layout = pack.getLayoutAttr();
    pack.setUnpacked(layout.getForm() == Form::Library ? isPlainCopy(pack) : !layout.getQuantised());
  }
}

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
