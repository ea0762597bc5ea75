// Lays weights out in the order in which a task reads them, so that every load is whole and contiguous.
//   CPU:                    panels of a few vectors of units, with K running down each panel, in the precision's own
//   type GPU with tensor cores:  `mma` fragments of 16 units, in the precision's own type GPU without:            four
//   consecutive K for each of a warp's threads
// Ragged sizes are padded with zeros. On a GPU it takes only persistent scans: other products go to cuBLAS, row-major.
#include "passes/passes.h"
#include "passes/schedule/gpu/shares.h"
#include "passes/schedule/layouts.h"

namespace rnnc {
#define GEN_PASS_DEF_TENSORLAYOUTPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::schedule {
namespace {

using namespace kernel;

// The widest panel whose sums fit in registers, unless a narrower one wastes less on padding.
int64_t panelFor(ProductOp product, TargetAttr target) {
  TasksOp tasks = product.tasks();
  // Beside its sums a column has its weights, and in int8 their negation too. The rest are for the other operand.
  const int64_t extra = target.getPrecision() == Precision::Int8 ? 2 : 1;
  const int64_t widest =
      std::max<int64_t>(1, (target.getRegisters() - 2 * extra) / (tasks.getTile().getRows() + extra));
  const int64_t columns = columnsPerSegment(product, target.getLanes());
  const int64_t tileColumns = tasks.getTile().getUnits() / target.getLanes() * product.gateCount();
  auto cost = [&](int64_t panel) { return ceilDiv(columns, panel) * (4 * panel + 3); };
  int64_t best = 1;
  for (int64_t panel = 2; panel <= widest; ++panel) {
    const bool staysInTile = tasks.tilesPerSegment() == 1 || tileColumns % panel == 0;
    if (staysInTile && cost(panel) <= cost(best)) best = panel;
  }
  return best;
}

LayoutAttr tiledLayout(ProductOp product, TargetAttr target) {
  if (!target.isGpu()) return cpuLayout(product, target, panelFor(product, target));
  MLIRContext* context = product.getContext();
  const Type f32 = Float32Type::get(context);
  const TileAttr tile = product.tasks().getTile();
  const bool mma = target.getTensorCores();
  return LayoutAttr::get(context, mma ? storageType(target) : f32, tile.getUnits(), 1, stepDepth(tile, target),
                         paddedDepth(product, target), mma);
}

LogicalResult layOut(ModuleOp module, TargetAttr target) {
  for (JobOp job : allIn<JobOp>(module)) {
    if (target.isGpu() && !job.isPersistent()) continue;
    for (ProductOp product : allIn<ProductOp>(job)) product.setLayoutAttr(tiledLayout(product, target));
    if (!target.isGpu()) continue;
    for (BufferOp buffer : job.getOps<BufferOp>()) {
      if (llvm::any_of(buffer->getUsers(), llvm::IsaPred<ProductOp>)) buffer.setLayoutAttr(layoutOf(buffer, target));
    }
  }
  return success();
}

struct TensorLayoutPass : impl::TensorLayoutPassBase<TensorLayoutPass> {
  void runOnOperation() override {
    const kernel::TargetAttr target = kernel::targetOf(getOperation());
    if (!target || failed(layOut(getOperation(), target))) signalPassFailure();
  }
};

}  // namespace
}  // namespace rnnc::schedule
