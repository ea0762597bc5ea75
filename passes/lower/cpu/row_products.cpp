// A vector runs along K here, and not along the units, so each sum ends with a fold of its lanes.
#include "passes/lower/cpu/row_products.h"

#include "passes/lower/cpu/activations.h"
#include "passes/lower/cpu/registers.h"
#include "passes/lower/packing.h"
#include "passes/schedule/cpu_weights.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

// The rows of weights that are read side by side. No CPU has fewer lanes.
constexpr int64_t kUnits = 4;
// Weights that serve more parts of each row than this soon pay for their packing.
constexpr int64_t kMostParts = 4;
constexpr int64_t kLineFloats = kLineBytes / 4;

class RowProduct {
 public:
  RowProduct(Emitter& emit, ProductOp product, const CpuProduct::Memory& memory)
      : emit_(emit),
        pack_(product.pack()),
        memory_(memory),
        target_(targetOf(product)),
        type_(VectorType::get({target_.getLanes()}, emit.getF32Type())),
        pitch_(placeOf(product, Space::Own).getPitch()) {}

  void write(ArrayRef<Int> params, Int firstUnit, Int units, Int rows) {
    // Beside its sums each row has a vector of the operand, and they share one of the weights.
    const int64_t most = (target_.getRegisters() - 1) / (kUnits + 1);
    const Int whole = rows / most * most;
    emit_.loop("gate", 0, pack_.getGates(), 1, [&](Int gate) {
      emit_.loop("unit", 0, units, kUnits, [&](Int unit) {
        weights_.clear();
        for (int64_t i = 0; i < kUnits; ++i) {
          const Int row = gate * pack_.getWidth() + firstUnit + min(unit + i, units - 1);
          weights_.push_back(emit_.view(addressOfRow(params, row), emit_.getF32Type()));
        }
        const Int column = gate * (pitch_ / pack_.getGates()) + unit;
        emit_.loop("group", 0, whole, most, [&](Int first) { writeBlock(first, most, column); });
        for (int64_t rest = 1; rest < most; ++rest) {
          emit_.when(emit_.equal(rows - whole, rest), [&] { writeBlock(whole, rest, column); });
        }
      });
    });
  }

 private:
  Int addressOfRow(ArrayRef<Int> params, Int row) {
    Int address;
    int64_t start = 0;
    for (const auto& [piece, param] : llvm::zip(pack_.sources(), params)) {
      const Int here = param + indexInParam(pack_, piece, row - start, 0) * 4;
      address = start == 0 ? here : emit_.select(emit_.less(row, start), address, here);
      start += piece.rows;
    }
    return address;
  }

  Value load(Value memory, Int index, int64_t count) {
    const Value at = emit_.valueOf(index);
    if (count == target_.getLanes()) return vector::LoadOp::create(emit_, type_, memory, at);
    const Value mask = lanesBelow(emit_, lanesFrom(emit_, 0, progression(target_.getLanes())), count);
    return vector::MaskedLoadOp::create(emit_, type_, memory, at, mask, emit_.number(0, type_));
  }

  void addTerms(ArrayRef<Int> inputs, MutableArrayRef<Value> sums, Int k, int64_t count) {
    const auto operands = llvm::map_to_vector(inputs, [&](Int input) { return load(memory_.input, input + k, count); });
    for (const auto [unit, memory] : llvm::enumerate(weights_)) {
      const Value weights = emitRound(emit_, target_.getPrecision(), load(memory, k, count));
      for (const auto [row, operand] : llvm::enumerate(operands)) {
        Value& sum = sums[row * kUnits + unit];
        sum = vector::FMAOp::create(emit_, weights, operand, sum);
      }
    }
  }

  /// Each row of weights begins a stream that the hardware must find. The groups of rows take turns at the next ones.
  void fetchNextWeights(Int firstRow, int64_t rows, Int k) {
    const int64_t pitch = pack_.sources().front().pitch;
    const Int at = (firstRow / rows % kUnits + kUnits) * pitch + k;
    memref::PrefetchOp::create(emit_, weights_.front(), emit_.valueOf(at), /*isWrite=*/false, /*localityHint=*/2,
                               /*isDataCache=*/true);
  }

  void writeBlock(Int firstRow, int64_t rows, Int column) {
    const int64_t lanes = target_.getLanes(), depth = pack_.getDepth(), count = rows * kUnits;
    // With too few sums to fill the pipes, alternate vectors of K go to separate ones.
    const int64_t ways = ceilDiv(kChains, count), stride = std::max(ways * lanes, kLineFloats);
    const auto inputs =
        llvm::map_to_vector(llvm::seq(rows), [&](int64_t row) { return memory_.startOfRow(firstRow + row); });
    const auto addRun = [&](MutableArrayRef<Value> sums, Int first, int64_t length) {
      for (int64_t k = 0; k < length; k += lanes)
        addTerms(inputs, sums.slice(k / lanes % ways * count, count), first + k, std::min(lanes, length - k));
    };
    const int64_t looped = depth / stride * stride;
    SmallVector<Value> sums(ways * count, emit_.number(0, type_));
    sums = foldSums(emit_, 0, looped, stride, sums, [&](Int k, MutableArrayRef<Value> sofar) {
      if (rows > 1 && 4 * schedule::weightsOf(pack_) > kCachedWeightBytes) fetchNextWeights(firstRow, rows, k);
      addRun(sofar, k, stride);
    });
    addRun(sums, looped, depth - looped);
    for (int64_t i = count; i < ways * count; ++i)
      sums[i % count] = arith::AddFOp::create(emit_, sums[i % count], sums[i]);
    for (int64_t row = 0; row < rows; ++row) {
      const Value totals =
          joinLanes(emit_, rnn::Function::Add, llvm::to_vector(ArrayRef(sums).slice(row * kUnits, kUnits)));
      vector::StoreOp::create(emit_, totals, memory_.sums, emit_.valueOf((firstRow + row) * pitch_ + column));
    }
  }

  Emitter& emit_;
  PackOp pack_;
  const CpuProduct::Memory& memory_;
  TargetAttr target_;
  VectorType type_;
  int64_t pitch_;
  /// The rows in hand.
  SmallVector<Value> weights_;
};

}  // namespace

void leaveUnpacked(ModuleOp module) {
  for (PackOp pack : allIn<PackOp>(module)) {
    const TargetAttr target = targetOf(pack);
    const bool servesFewParts =
        llvm::all_of(pack->getUsers(), [](Operation* user) { return cast<ProductOp>(user).parts() <= kMostParts; });
    if (target.getPrecision() != Precision::Int8 && target.getLanes() >= kUnits && !pack.getTransposed() &&
        servesFewParts)
      pack.setUnpacked(true);
  }
}

void emitRowProduct(JobView& view, ProductOp product, const CpuProduct::Memory& memory, Int segment, Int tile,
                    Int units, Int rows) {
  PackOp pack = product.pack();
  if (product.parts() > 1) segment = segment % pack.segments();
  const Int firstUnit = segment * pack.getSegment() + tile * product.tasks().getTile().getUnits();
  SmallVector<Int> params;
  for (const auto [i, piece] : llvm::enumerate(pack.sources())) {
    const Int moved =
        pack.getSets() > 1 ? view.group() / (view.job().getGroups() / pack.getSets()) * (4 * pack.getStrides()[i]) : 0;
    params.push_back(view.frame().tensor(piece.slot) + moved);
  }
  RowProduct(view.emitter(), product, memory).write(params, firstUnit, units, rows);
}

}  // namespace rnnc::lower
