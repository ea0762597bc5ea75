#include "passes/lower/gpu/block_products.h"

#include "passes/lower/packing.h"
#include "passes/schedule/block_memory.h"
#include "passes/schedule/layouts.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

BlockProduct::BlockProduct(KernelWriter& kernel, ProductOp product, Int address, int64_t sharedOffset, Int lane)
    : emit_(kernel.emit()),
      target_(kernel.target()),
      product_(product),
      layout_(schedule::layoutOf(product, target_)),
      lane_(lane),
      steps_(schedule::stepsPerWarp(product, target_)),
      resident_(*product.getResidentSteps()) {
  const Type piece = VectorType::get({4}, layout_.getFragments() ? Type(emit_.getI32Type()) : emit_.getF32Type());
  global_ = kernel.pointer(product, "packed_weights", piece, [&] { return address; });
  if (resident_ > 0) {
    registers_ =
        emit_.local("weights", piece, schedule::tilesPerWarp(product.tasks()) * resident_ * product.gateCount());
  }
  if (resident_ < steps_)
    shared_ = emit_.named(SharedOp::create(emit_, emit_.flat(piece), sharedOffset), "more_weights");
}

Int BlockProduct::globalIndex(const WarpTile& at, Int step, Int gate) {
  const int64_t allSteps = layout_.getDepth() / layout_.getInterleave(), gates = product_.gateCount();
  const Int k = at.slice * steps_ + step;
  if (layout_.getLanes() > 1) return ((at.tile * gates + gate) * allSteps + k) * kWarpSize + lane_;
  const int64_t segment = product_.tasks().getSegment();
  return ((at.segment * segment + min(at.firstInSegment + lane_, segment - 1)) * gates + gate) * allSteps + k;
}

std::pair<Value, Int> BlockProduct::heldAt(const WarpTile& at, Int step, Int gate, bool resident) {
  const int64_t gates = product_.gateCount();
  if (resident) return {registers_, (at.turn * resident_ + step) * gates + gate};
  const Int slot = at.slice * product_.tasks().tiles() + at.tile;
  return {shared_, ((slot * (steps_ - resident_) + (step - resident_)) * gates + gate) * kWarpSize + lane_};
}

void BlockProduct::forEachStep(function_ref<void(Int, bool)> body) {
  emit_.unrolled("k", 0, resident_, [&](Int step) { body(step, true); });
  emit_.loop("k", resident_, steps_, 1, [&](Int step) { body(step, false); });
}

void BlockProduct::load(const WarpTile& at) {
  forEachStep([&](Int step, bool resident) {
    emit_.unrolled("gate", 0, product_.gateCount(), [&](Int gate) {
      const auto [memory, index] = heldAt(at, step, gate, resident);
      emit_.store(emit_.load(global_, globalIndex(at, step, gate)), memory, index);
    });
  });
}

void BlockProduct::multiply(const WarpTile& at, Value operand, Int base, int64_t pitch, Value sums, int64_t firstSum) {
  const int64_t depth = layout_.getInterleave();
  const bool mma = layout_.getFragments();
  Int start = base + blockOf(product_, at.segment) * schedule::layoutOf(product_.buffer(), target_).getDepth() +
              at.slice * (steps_ * depth);
  // Lanes 0 to 7 point at the first half of each row's K step, and lanes 8 to 15 at the second.
  if (mma) start = start + lane_ % 8 * pitch + lane_ / 8 % 2 * (depth / 2);
  start = emit_.named(start, "operand_at");

  forEachStep([&](Int step, bool resident) {
    const Value index = emit_.valueOf(start + step * depth);
    const Value input =
        emit_.named(mma ? Value(LdmatrixOp::create(emit_, VectorType::get({2}, emit_.getI32Type()), operand, index))
                        : vector::LoadOp::create(emit_, VectorType::get({4}, emit_.getF32Type()), operand, index),
                    "input");
    emit_.unrolled("gate", 0, product_.gateCount(), [&](Int gate) {
      const auto [memory, held] = heldAt(at, step, gate, resident);
      const Value weights = emit_.load(memory, held);
      if (mma) {
        MmaOp::create(emit_, target_.getPrecision(), sums, emit_.valueOf(gate * 4 + firstSum), weights, input);
        return;
      }
      emit_.named(weights, "w");
      Value sum = emit_.load(sums, gate + firstSum);
      for (int64_t i = 0; i < 4; ++i) {
        sum = math::FmaOp::create(emit_, vector::ExtractOp::create(emit_, weights, i),
                                  vector::ExtractOp::create(emit_, input, i), sum);
      }
      emit_.store(sum, sums, gate + firstSum);
    });
  });
}

}  // namespace rnnc::lower
