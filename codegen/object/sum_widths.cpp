#include "codegen/object/sum_widths.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace rnnc::object {
namespace {

constexpr int64_t kLanes = 8;
// Each takes two of SSE2's sixteen registers.
constexpr size_t kMostSums = 6;

bool fillsRegister(Type type) {
  const auto vector = dyn_cast<VectorType>(type);
  return vector && vector.getNumElements() == kLanes;
}

bool onlyReads(scf::ForOp loop) {
  const auto check = [](Operation* op) {
    const bool reads =
        isa<scf::ForOp, scf::IfOp, memref::LoadOp, memref::PrefetchOp, vector::LoadOp>(op) || isMemoryEffectFree(op);
    return reads ? WalkResult::advance() : WalkResult::interrupt();
  };
  return !loop.walk(check).wasInterrupted();
}

/// An index as a value, which may be null, and a number.
std::pair<Value, int64_t> partsOf(Value index) {
  int64_t offset = 0;
  while (auto sum = index.getDefiningOp<arith::AddIOp>()) {
    const std::optional<int64_t> left = getConstantIntValue(sum.getLhs()), right = getConstantIntValue(sum.getRhs());
    if (!left && !right) break;
    offset += right ? *right : *left;
    index = right ? sum.getLhs() : sum.getRhs();
  }
  const std::optional<int64_t> number = getConstantIntValue(index);
  return {number ? nullptr : index, offset + number.value_or(0)};
}

bool areNeighbours(Value first, Value second) {
  auto low = first.getDefiningOp<vector::LoadOp>(), high = second.getDefiningOp<vector::LoadOp>();
  if (!low || !high || low.getBase() != high.getBase()) return false;
  const auto [base, offset] = partsOf(low.getIndices().front());
  return partsOf(high.getIndices().front()) == std::pair(base, offset + kLanes);
}

class Joiner {
 public:
  explicit Joiner(MLIRContext* context) : rewriter_(context) {}

  void joinIn(Block& block) {
    // The rows of a tile may take turns, so each factor has its own.
    DenseMap<Value, vector::FMAOp> unpaired;
    for (vector::FMAOp op : llvm::to_vector(block.getOps<vector::FMAOp>())) {
      vector::FMAOp& waiting = unpaired[op.getRhs()];
      waiting = waiting && join(waiting, op) ? nullptr : op;
    }
  }

  /// The two narrow sums stay, unused, for LLVM to remove.
  void carryJoined(scf::ForOp loop) {
    SmallVector<unsigned> firsts;
    SmallVector<Value> initials, yielded;
    rewriter_.setInsertionPoint(loop);
    for (unsigned i = 0; i + 1 < loop.getNumResults(); ++i) {
      const Value whole = wholes_.lookup({loop.getYieldedValues()[i], loop.getYieldedValues()[i + 1]});
      if (!whole) continue;
      firsts.push_back(i);
      initials.push_back(wholeOf(loop.getInitArgs()[i], loop.getInitArgs()[i + 1]));
      yielded.push_back(whole);
    }
    if (firsts.empty()) return;
    const unsigned count = loop.getNumResults();
    loop = cast<scf::ForOp>(**loop.replaceWithAdditionalYields(
        rewriter_, initials, false, [&](OpBuilder&, Location, ArrayRef<BlockArgument>) { return yielded; }));
    for (const auto [added, i] : llvm::enumerate(firsts)) {
      rewriter_.setInsertionPointToStart(loop.getBody());
      replaceByHalves(loop.getRegionIterArg(i), loop.getRegionIterArg(i + 1), loop.getRegionIterArg(count + added));
      rewriter_.setInsertionPointAfter(loop);
      replaceByHalves(loop.getResult(i), loop.getResult(i + 1), loop.getResult(count + added));
    }
  }

 private:
  bool join(vector::FMAOp first, vector::FMAOp second) {
    auto factor = first.getRhs().getDefiningOp<vector::BroadcastOp>();
    const auto comesLater = [&](Operation* user) {
      return second->isBeforeInBlock(second->getBlock()->findAncestorOpInBlock(*user));
    };
    if (!fillsRegister(first.getType()) || !factor || isa<VectorType>(factor.getSourceType()) ||
        second.getRhs() != first.getRhs() || !areNeighbours(first.getLhs(), second.getLhs()) ||
        !llvm::all_of(first->getUsers(), comesLater)) {
      return false;
    }
    rewriter_.setInsertionPoint(second);
    const Value weights = wholeOf(first.getLhs(), second.getLhs()), sums = wholeOf(first.getAcc(), second.getAcc());
    const Value spread = vector::BroadcastOp::create(rewriter_, factor.getLoc(), weights.getType(), factor.getSource());
    replaceByHalves(first, second, vector::FMAOp::create(rewriter_, first.getLoc(), weights, spread, sums));
    first.erase();
    second.erase();
    return true;
  }

  Value shuffle(Value left, Value right, int64_t begin, int64_t end) {
    return vector::ShuffleOp::create(rewriter_, left.getLoc(), left, right, llvm::to_vector(llvm::seq(begin, end)));
  }

  /// LLVM makes one load of two that are neighbours.
  Value wholeOf(Value low, Value high) {
    const Value whole = wholes_.lookup({low, high});
    return whole ? whole : shuffle(low, high, 0, 2 * kLanes);
  }

  void replaceByHalves(Value low, Value high, Value whole) {
    const std::pair halves{shuffle(whole, whole, 0, kLanes), shuffle(whole, whole, kLanes, 2 * kLanes)};
    low.replaceAllUsesWith(halves.first);
    high.replaceAllUsesWith(halves.second);
    wholes_[halves] = whole;
  }

  IRRewriter rewriter_;
  DenseMap<std::pair<Value, Value>, Value> wholes_;
};

}  // namespace

// Each copy of the loop keeps all the sums, and LLVM removes those that are not used.
void splitSums(ModuleOp module) {
  module.walk<WalkOrder::PreOrder>([](scf::ForOp loop) {
    const size_t count = loop.getNumResults();
    if (count <= kMostSums || !llvm::all_of(loop.getResultTypes(), fillsRegister) || !onlyReads(loop)) {
      return WalkResult::advance();
    }
    Operation* copy = OpBuilder(loop).clone(*loop);
    for (size_t i = 0; i < count / 2; ++i) loop.getResult(i).replaceAllUsesWith(copy->getResult(i));
    return WalkResult::skip();
  });
}

void joinSums(ModuleOp module) {
  Joiner joiner(module.getContext());
  module.walk([&](Operation* op) {
    for (Region& region : op->getRegions()) {
      for (Block& block : region) joiner.joinIn(block);
    }
    if (auto loop = dyn_cast<scf::ForOp>(op)) joiner.carryJoined(loop);
  });
}

}  // namespace rnnc::object
