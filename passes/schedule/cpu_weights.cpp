#include "passes/schedule/cpu_weights.h"

using namespace mlir;

namespace rnnc::schedule {
namespace {

using namespace kernel;

// Up to this many floats stay in L2, where FMA reads them sooner than it widens 16 bits.
constexpr int64_t kMostCachedWeights = 128 << 10;
// Up to this many stay near L1, so that a few rows are quicker without AMX, and many rows are bound by their gates.
constexpr int64_t kMostWeightsWithoutAmx = 16 << 10;
// A shallower product does not repay the narrow copy of its operand, nor the padding of a tile.
constexpr int64_t kLeastDotDepth = 32;

int64_t weightsOf(PackOp pack) { return pack.getGates() * pack.getWidth() * pack.getDepth(); }

}  // namespace

bool suitsAmx(PackOp pack, TargetAttr target) {
  return target.getProducts() == Products::Amx && pack.getDepth() >= kLeastDotDepth &&
         weightsOf(pack) > kMostWeightsWithoutAmx;
}

bool outgrowsCache(PackOp pack) { return weightsOf(pack) > kMostCachedWeights; }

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

}  // namespace rnnc::schedule
