#include "passes/schedule/cpu_weights.h"

#include "ir/rnn/contraction.h"

using namespace mlir;

namespace rnnc::schedule {
namespace {

using namespace kernel;

// This many floats stay in L2, where FMA reads them sooner than it widens 16 bits. A CPU with 32 registers has twice
// the cache.
constexpr int64_t kMostCachedWeights = 128 << 10;
// Up to this many stay near L1, so that a few rows are quicker without AMX, and many rows are bound by their gates.
constexpr int64_t kMostWeightsWithoutAmx = 16 << 10;
// A shallower product does not repay the narrow copy of its operand, nor the padding of a tile.
constexpr int64_t kLeastDotDepth = 32;

bool isWeights(Value value) {
  return rnn::rateOf(value) == rnn::Rate::Constant && isa<rnn::ModelOp>(value.getParentBlock()->getParentOp());
}

/// Each element must be read a few times, to pay for the pass that rounds it.
bool gainsFromRounding(rnn::ContractOp op, const rnn::Contraction& contraction) {
  const auto isReused = [&](Value operand) {
    return isWeights(operand) || llvm::product_of(contraction.axes) > 2 * rnn::widthOf(operand);
  };
  return contraction.rounds && op.getInputs().size() == 2 && llvm::count_if(op.getInputs(), isWeights) == 1 &&
         llvm::all_of(op.getInputs(), isReused);
}

}  // namespace

int64_t weightsOf(PackOp pack) { return pack.getGates() * pack.getWidth() * pack.getDepth(); }

bool suitsAmx(PackOp pack, TargetAttr target) {
  return target.getProducts() == Products::Amx && pack.getDepth() >= kLeastDotDepth &&
         weightsOf(pack) > kMostWeightsWithoutAmx;
}

bool outgrowsCache(PackOp pack) {
  return weightsOf(pack) > (targetOf(pack).getRegisters() < 32 ? 1 : 2) * kMostCachedWeights;
}

bool multipliesInParts(TargetAttr target) {
  return target.getPrecision() == Precision::Int8 &&
         (target.getProducts() == Products::Plain || target.getProducts() == Products::Magnitudes);
}

CpuWeights::CpuWeights(PackOp pack, TargetAttr target) : element(target.storageType()) {
  const Products products = target.getProducts();
  const bool hasDots = products == Products::Amx ? suitsAmx(pack, target)
                                                 : products != Products::Plain && pack.getDepth() >= kLeastDotDepth;
  if (element.isInteger() || (element.isBF16() && hasDots)) {
    // A dot product takes a word of each unit, and a square two.
    interleave = (products == Products::Squares ? 64 : 32) / element.getIntOrFloatBitWidth();
  } else if (!target.getCompact() && !outgrowsCache(pack)) {
    element = Float32Type::get(pack.getContext());
  }
  depth = roundUp(pack.getDepth(), interleave * (suitsAmx(pack, target) ? kAmxRows : 1));
}

void roundOperandsApart(rnn::ModelOp model, TargetAttr target) {
  if (target.isGpu() || llvm::is_contained({Precision::F32, Precision::Int8}, target.getPrecision())) return;
  DenseMap<std::pair<Value, Block*>, Value> rounded;
  for (rnn::ContractOp op : allIn<rnn::ContractOp>(model)) {
    rnn::Contraction contraction = rnn::Contraction::of(op.getContraction());
    if (!gainsFromRounding(op, contraction)) continue;
    for (OpOperand& operand : op.getInputsMutable()) {
      const Value value = operand.get();
      OpBuilder builder(op);
      if (isWeights(value)) builder.setInsertionPointAfterValue(value);
      Value& copy = rounded[{value, builder.getBlock()}];
      const rnn::Contraction copying{
          {rnn::widthOf(value)}, 1, {rnn::wholeOf(rnn::widthOf(value))}, rnn::Reduction::Sum, true};
      if (!copy)
        copy = rnn::ContractOp::create(builder, rnn::withName(op.getLoc(), ""), ValueRange{value},
                                       copying.attribute(op.getContext()));
      operand.set(copy);
    }
    contraction.rounds = false;
    op.setContractionAttr(contraction.attribute(op.getContext()));
  }
}

}  // namespace rnnc::schedule
