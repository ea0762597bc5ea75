#include "passes/lower/gpu/warp_products.h"

#include "passes/lower/gpu/units.h"
#include "passes/lower/packing.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

WarpProduct::WarpProduct(KernelWriter& kernel, ProductOp product, Int address, Int lane, Int rank)
    : emit_(kernel.emit()),
      target_(kernel.target()),
      product_(product),
      layout_(product.layout()),
      tasks_(product.tasks()),
      share_(product, target_),
      lane_(lane),
      rank_(rank),
      resident_(*product.getResidentSteps()),
      stepDepth_(schedule::stepDepth(product.tasks().getTile(), target_)),
      lanesPerUnit_(tasks_.units == kWarpSize ? 1 : 4),
      chainSums_(share_.gates * share_.sumsPerGate),
      global_(kernel, product.pack(), address) {
  const Type piece = global_.pieceType();
  if (resident_ > 0) registers_ = emit_.local("weights", piece, share_.turns * resident_ * share_.piecesPerStep);
  if (resident_ < share_.steps) shared_ = kernel.shared(product, "more_weights", piece);
}

// A window may reach past the last step, but its operand is zero there.
Int WarpProduct::globalStep(const WarpTile& tile, Int step) {
  if (!schedule::isScattered(product_)) return tile.slice * share_.steps + step;
  const schedule::ScatterShare scatter(product_, target_);
  const int64_t perPart = scatter.window / stepDepth_;
  const Int k = (step / perPart * product_.tasks().getWidth() + rank_ * scatter.units) / stepDepth_ + step % perPart;
  return scatter.hasZeros ? min(k, layout_.getDepth() / stepDepth_ - 1) : k;
}

Int WarpProduct::globalIndex(const WarpTile& tile, Int step, Int piece) {
  const LayoutMap map(layout_);
  TasksOp tasks = product_.tasks();
  const int64_t gates = product_.gateCount(), perGate = share_.piecesPerStep / share_.gates;
  const int64_t perPiece = schedule::kPieceBytes / layout_.elementBytes();
  const Int k = globalStep(tile, step), half = piece % perGate;
  Int gate = piece / perGate, number = tile.number, firstInSegment = tile.firstInSegment;
  if (schedule::isScattered(product_)) {
    number = min(number + gate / gates, tasks.tiles() - 1);
    firstInSegment = number * tasks_.units;
    gate = gate % gates;
  }
  const int64_t segments = product_.pack().segments();
  const bool repeats = product_.parts() > 1;
  // In a tile's own layout, the threads take the pieces of a step in their order.
  if (layout_.getForm() != Form::Plain) {
    if (repeats) number = number % (segments * tasks.tilesPerSegment());
    return map.indexOf({.panel = number * gates + gate, .step = k}, perPiece) + half * kWarpSize + lane_;
  }
  const int64_t segment = tasks.getSegment();
  const Int unit = (repeats ? tile.segment % segments : tile.segment) * segment +
                   min(firstInSegment + half * 8 + lane_ / lanesPerUnit_, segment - 1);
  return map.indexOf({.panel = unit * gates + gate, .step = k * lanesPerUnit_ + lane_ % lanesPerUnit_}, perPiece);
}

std::pair<Value, Int> WarpProduct::heldAt(const WarpTile& tile, const Step& step, Int piece) {
  if (step.resident) return {registers_, (tile.turn * resident_ + step.number) * share_.piecesPerStep + piece};
  const Int slot = tile.slice * tasks_.tiles + tile.inBlock;
  const Int number = slot * (share_.steps - resident_) + (step.number - resident_);
  return {shared_, (number * share_.piecesPerStep + piece) * kWarpSize + lane_};
}

Value WarpProduct::weightsAt(const WarpTile& tile, const Step& step, Int piece) {
  const auto [memory, index] = heldAt(tile, step, piece);
  return emit_.load(memory, index);
}

// Sums are in registers, so the chain of a step must be known once loops are unrolled.
void WarpProduct::forEachStep(function_ref<void(const Step&)> body) {
  const int64_t chains = share_.chains, tail = share_.steps - (share_.steps - resident_) % chains;
  emit_.unrolled("k", 0, resident_, [&](Int k) { body({k, k % chains, true}); });
  emit_.loop("k", resident_, tail, chains,
             [&](Int k) { emit_.unrolled("chain", 0, chains, [&](Int chain) { body({k + chain, chain, false}); }); });
  emit_.unrolled("k", tail, share_.steps, [&](Int k) { body({k, k - tail, false}); });
}

void WarpProduct::load(const WarpTile& tile, Int group) {
  const Int set = setOf(product_, group);
  auto copy = [&](const Step& step) {
    emit_.unrolled("piece", 0, share_.piecesPerStep, [&](Int piece) {
      const auto [memory, index] = heldAt(tile, step, piece);
      emit_.store(global_.read(set, globalIndex(tile, step.number, piece)), memory, index);
    });
  };
  emit_.unrolled("k", 0, resident_, [&](Int k) { copy({k, 0, true}); });
  emit_.loop("k", resident_, share_.steps, 1, [&](Int k) { copy({k, 0, false}); });
}

void WarpProduct::multiply(const WarpTile& tile, const Operand& operand, function_ref<void(Int, Int, Value)> take) {
  const Value sums = emit_.local("own_sums", emit_.getF32Type(), share_.chains * chainSums_);
  emit_.unrolled("i", 0, share_.chains * chainSums_, [&](Int i) { emit_.store(emit_.number(0), sums, i); });
  const Int start = operand.base + blockOf(product_, tile.segment) * operand.shape.getDepth() +
                    tile.slice * (share_.steps * stepDepth_);
  layout_.isFragments() ? addMmas(tile, operand, start, sums) : addFmas(tile, operand, start, sums);
  emit_.unrolled("chain", 1, share_.chains, [&](Int chain) {
    emit_.unrolled("i", 0, chainSums_, [&](Int i) {
      emit_.store(add(emit_, emit_.load(sums, i), emit_.load(sums, chain * chainSums_ + i)), sums, i);
    });
  });
  layout_.isFragments() ? sortLanes(sums) : joinLanes(sums);
  emit_.unrolled("gate", 0, share_.gates, [&](Int gate) {
    emit_.unrolled("e", 0, tasks_.elements,
                   [&](Int e) { take(gate, e, emit_.load(sums, gate * share_.sumsPerGate + e)); });
  });
}

Value WarpProduct::loadFragment(const Operand& operand, Int index) {
  const auto words = VectorType::get({2}, emit_.getI32Type());
  if (operand.shape.getElement() == layout_.getElement()) {
    return LdmatrixOp::create(emit_, words, operand.memory, emit_.valueOf(index));
  }
  const auto wordAt = [&](Int at) -> Value {
    const SmallVector<Value> pair = {emit_.load(operand.memory, at), emit_.load(operand.memory, at + 1)};
    return NarrowOp::create(emit_, emit_.getI32Type(), target_.productPrecision(), pair);
  };
  return vector::FromElementsOp::create(emit_, words, ValueRange{wordAt(index), wordAt(index + stepDepth_ / 2)});
}

// Which row is which column of an `mma` is chosen so that `sortLanes` has least to do. Fewer than eight rows repeat.
void WarpProduct::addMmas(const WarpTile& tile, const Operand& operand, Int start, Value sums) {
  const int64_t pitch = operand.shape.getPitch(), groups = ceilDiv(tasks_.rows, schedule::kMmaSequences);
  const int64_t perLane = std::min(tasks_.rows, schedule::kMmaSequences) / 2;
  const auto rowOf = [&](Int column) { return column / 2 % 2 * perLane + (column / 4 * 2 + column % 2) % perLane; };
  // For `ldmatrix`, lanes 0 to 7 point at the first half of each column's K step, and lanes 8 to 15 at the second.
  const Int own = operand.shape.getElement() == layout_.getElement()
                      ? rowOf(lane_ % 8) * pitch + lane_ / 8 % 2 * (stepDepth_ / 2)
                      : rowOf(lane_ / 4) * pitch + lane_ % 4 * 2;
  start = emit_.named(start + own, "operand_at");
  forEachStep([&](const Step& step) {
    const Value inputs = emit_.local("inputs", VectorType::get({2}, emit_.getI32Type()), groups);
    emit_.unrolled("group", 0, groups, [&](Int group) {
      const Int index = start + group * (schedule::kMmaSequences * pitch) + step.number * stepDepth_;
      emit_.store(loadFragment(operand, index), inputs, group);
    });
    emit_.unrolled("gate", 0, share_.gates, [&](Int gate) {
      const Value weights = emit_.named(weightsAt(tile, step, gate), "w");
      emit_.unrolled("group", 0, groups, [&](Int group) {
        const Value first = emit_.valueOf(step.chain * chainSums_ + gate * share_.sumsPerGate + group * 4);
        MmaOp::create(emit_, target_.productPrecision(), sums, first, weights, emit_.load(inputs, group));
      });
    });
  });
}

// An `mma` leaves a thread two columns of two units. It keeps one unit, and with eight rows gets its other two columns.
void WarpProduct::sortLanes(Value sums) {
  const Value keepsLower = emit_.named(emit_.less(lane_ % 4, 2), "keeps_lower");
  emit_.unrolled("i", 0, chainSums_ / 4, [&](Int i) {
    emit_.unrolled("r", 0, std::min<int64_t>(tasks_.elements, 2), [&](Int r) {
      const Int at = i * 4 + r;
      const Value lower = emit_.load(sums, at), upper = emit_.load(sums, at + 2);
      if (tasks_.rows < schedule::kMmaSequences) return emit_.store(emit_.select(keepsLower, lower, upper), sums, at);
      const Value theirs = ShuffleOp::create(emit_, emit_.select(keepsLower, upper, lower), 2);
      emit_.store(emit_.select(keepsLower, lower, theirs), sums, at);
      emit_.store(emit_.select(keepsLower, theirs, upper), sums, at + 2);
    });
  });
}

void WarpProduct::addFmas(const WarpTile& tile, const Operand& operand, Int start, Value sums) {
  const auto four = VectorType::get({4}, emit_.getF32Type());
  start = emit_.named(start + lane_ % lanesPerUnit_ * 4, "operand_at");
  forEachStep([&](const Step& step) {
    const Value pieces = emit_.local("pieces", four, share_.piecesPerStep);
    emit_.unrolled("piece", 0, share_.piecesPerStep,
                   [&](Int piece) { emit_.store(weightsAt(tile, step, piece), pieces, piece); });
    emit_.unrolled("r", 0, tasks_.rows, [&](Int row) {
      const Value index = emit_.valueOf(start + row * operand.shape.getPitch() + step.number * stepDepth_);
      const Value input = emit_.named(vector::LoadOp::create(emit_, four, operand.memory, index), "input");
      emit_.unrolled("piece", 0, share_.piecesPerStep, [&](Int piece) {
        const Value weights = emit_.named(emit_.load(pieces, piece), "w");
        const Int at = step.chain * chainSums_ + piece * tasks_.rows + row;
        Value sum = emit_.load(sums, at);
        for (int64_t i = 0; i < 4; ++i) {
          sum = math::FmaOp::create(emit_, vector::ExtractOp::create(emit_, weights, i),
                                    vector::ExtractOp::create(emit_, input, i), sum);
        }
        emit_.store(sum, sums, at);
      });
    });
  });
}

// Each of two shuffles halves the sums that a lane keeps: by units if it has two, and then by rows.
void WarpProduct::joinLanes(Value sums) {
  if (lanesPerUnit_ == 1) return;
  emit_.unrolled("gate", 0, share_.gates, [&](Int gate) {
    const Int first = gate * share_.sumsPerGate;
    for (const int64_t mask : {2, 1}) {
      if (tasks_.rows == 1) {
        const Value own = emit_.load(sums, first);
        emit_.store(add(emit_, own, ShuffleOp::create(emit_, own, mask)), sums, first);
        continue;
      }
      const int64_t kept = mask * tasks_.elements;
      const Value keepsLower = emit_.named(emit_.equal(lane_ / mask % 2, 0), "keeps_lower");
      emit_.unrolled("r", 0, kept, [&](Int r) {
        const Value lower = emit_.load(sums, first + r), upper = emit_.load(sums, first + r + kept);
        const Value theirs = ShuffleOp::create(emit_, emit_.select(keepsLower, upper, lower), mask);
        emit_.store(add(emit_, emit_.select(keepsLower, lower, upper), theirs), sums, first + r);
      });
    }
  });
}

}  // namespace rnnc::lower
