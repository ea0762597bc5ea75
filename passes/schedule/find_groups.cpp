// The find-groups pass: how finely to cut each scan.
#include <numeric>

#include "ir/kernel/kernel.h"
#include "passes/passes.h"
#include "passes/rnn/groups.h"
#include "passes/schedule/small_products.h"
#include "support/abi/task_graph.h"

namespace rnnc {
#define GEN_PASS_DEF_FINDGROUPSPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::schedule {
namespace {

// A group's states should stay in L1 or in a block's registers, and yet be enough work to hide a step's latency.
constexpr int64_t kLeastCpuElements = 2048, kLeastGpuElements = 1024, kMostGpuElements = 4096;
// Weights are work enough, once the units fill a vector.
constexpr int64_t kLeastUnitsWithWeights = 8;
// Fewer groups than this, each of more work than that, would leave idle the threads that could share their units.
constexpr int64_t kEnoughGroups = 8, kLargeWork = 16 * tasks::kWorkPerExchange;

struct Outline {
  explicit Outline(rnn::ScanOp scan) {
    for (const Value old : scan.getBody()->getArguments()) {
      mostGroups = std::gcd(mostGroups, rnn::widthOf(old));
      elements = std::max(elements, rnn::widthOf(old));
    }
    for (rnn::MatmulOp product : scan.getOps<rnn::MatmulOp>()) {
      const rnn::MatrixType matrix = product.getMatrix().getType();
      work += rnn::widthOf(product) * matrix.getColumns();
      hasAxes |= matrix.getBlocks() > 1 || product.parts() > 1;
      if (product.parts() > 1) parts = std::min(parts, product.parts());
    }
    hasWeights = work > 0;
    for (rnn::ContractOp op : scan.getOps<rnn::ContractOp>()) {
      work += rnn::widthOf(op) * llvm::product_of(op.getContraction().getOver().asArrayRef());
      hasAxes = true;
    }
  }

  int64_t mostGroups = 0, elements = 0, work = 0;
  /// The fewest parts that share one matrix.
  int64_t parts = INT64_MAX;
  bool hasAxes = false, hasWeights = false;
};

/// 0 leaves the scan whole. With 1, a CPU still gives it to one thread, which folds as it goes.
int64_t chooseGroups(rnn::ScanOp scan, kernel::TargetAttr target) {
  const Outline outline(scan);
  if (!outline.hasAxes || outline.mostGroups == 0) return 0;
  const int64_t least = outline.hasWeights ? kLeastUnitsWithWeights
                        : target.isGpu()   ? kLeastGpuElements
                                           : kLeastCpuElements;
  int64_t most = std::min(outline.mostGroups, outline.elements / least);
  // On a CPU, parts that share weights are the rows of a register tile.
  if (!target.isGpu()) most = std::min(most, outline.parts / tasks::kTileRows);
  // Groups repeat the work on what they share, so more of them than SMs are only worth a block's room.
  if (target.isGpu() && !outline.hasWeights) {
    most = std::min(most, std::max(target.getMultiprocessors(), outline.elements / kMostGpuElements));
  }
  int64_t groups = std::max<int64_t>(most, 1);
  while (groups > 1 && (outline.mostGroups % groups != 0 || !rnn::hasGroups(scan, groups))) --groups;
  if (target.isGpu()) return groups > 1 ? groups : 0;
  if (groups == 1) return outline.hasWeights || outline.work > 2 * tasks::kWorkPerExchange ? 0 : 1;
  return groups < kEnoughGroups && outline.work / groups > kLargeWork ? 0 : groups;
}

struct FindGroupsPass : impl::FindGroupsPassBase<FindGroupsPass> {
  void runOnOperation() override {
    const kernel::TargetAttr target = kernel::targetOf(getOperation());
    if (!target) return signalPassFailure();
    for (rnn::ScanOp scan : kernel::allIn<rnn::ScanOp>(getOperation())) {
      const int64_t groups = scan.getGroups() ? 0 : chooseGroups(scan, target);
      if (groups > 0) rnn::narrowToGroups(scan, groups);
    }
    for (rnn::ModelOp model : getOperation().getOps<rnn::ModelOp>()) {
      joinNarrowScans(model, target);
      unpackSmallProducts(model, target);
    }
  }
};

}  // namespace
}  // namespace rnnc::schedule
