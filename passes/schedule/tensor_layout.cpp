// Gives each pack its layout, and keeps one of those that are then equal. Ragged sizes are padded with zeros.
#include "passes/passes.h"
#include "passes/schedule/cpu_weights.h"
#include "passes/schedule/gpu/shares.h"
#include "passes/schedule/tiles.h"

namespace rnnc {
#define GEN_PASS_DEF_TENSORLAYOUTPASS
#define GEN_PASS_DEF_FORMLAYOUTSPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::schedule {
namespace {

using namespace kernel;

/// What tells a pack from the others of its program, which its label does not.
std::pair<Operation*, Attribute> keyOf(PackOp pack) {
  NamedAttrList attributes(pack->getAttrDictionary());
  attributes.erase(pack.getLabelAttrName());
  return {pack->getParentOp(), attributes.getDictionary(pack.getContext())};
}

bool fitsPanel(ProductOp product, int64_t panel, TargetAttr target) {
  TasksOp tasks = product.tasks();
  // Beside its sums a column has its weights, and perhaps a part of its product. The rest are for the other operand.
  const int64_t extra = multipliesInParts(target) ? 2 : 1;
  // AMX has the tiles for two columns.
  const int64_t widest =
      suitsAmx(product.pack(), target) ? 2 : (target.getRegisters() - 2 * extra) / (tasks.getTile().getRows() + extra);
  const int64_t tileColumns = tasks.getTile().getUnits() / target.getLanes() * product.gateCount();
  return panel <= widest && (tasks.tilesPerSegment() == 1 || tileColumns % panel == 0);
}

// The widest panel whose sums fit in registers in every product of the same weights, unless a narrower one wastes less
// on padding.
int64_t panelFor(ArrayRef<ProductOp> products, TargetAttr target) {
  const int64_t columns = ProductOp(products.front()).pack().columnsPerSegment(target.getLanes());
  auto cost = [&](int64_t panel) { return ceilDiv(columns, panel) * (4 * panel + 3); };
  int64_t best = 1;
  for (int64_t panel = 2; panel < target.getRegisters(); ++panel) {
    const bool fits = llvm::all_of(products, [&](ProductOp product) { return fitsPanel(product, panel, target); });
    if (fits && cost(panel) <= cost(best)) best = panel;
  }
  return best;
}

LayoutAttr layoutFor(Form form, TargetAttr target, Type element, int64_t lanes, int64_t panel, int64_t interleave,
                     int64_t depth) {
  return LayoutAttr::get(target.getContext(), form, element, lanes, panel, interleave, depth,
                         target.getPrecision() == Precision::Int8);
}

LayoutAttr cpuLayout(Form form, ProductOp product, TargetAttr target, int64_t panel) {
  const CpuWeights weights(product.pack(), target);
  if (form == Form::Panels && weights.element.isBF16() && weights.interleave == 1 && panel % 2 == 0) form = Form::Pairs;
  return layoutFor(form, target, weights.element, target.getLanes(), panel, weights.interleave, weights.depth);
}

bool isForLibrary(ProductOp product, TargetAttr target) {
  return target.isGpu() && !product->getParentOfType<JobOp>().isPersistent();
}

LayoutAttr tiledLayout(ProductOp product, ArrayRef<ProductOp> ofSameWeights, TargetAttr target) {
  if (!target.isGpu()) return cpuLayout(Form::Panels, product, target, panelFor(ofSameWeights, target));
  const TileAttr tile = product.tasks().getTile();
  const bool mma = usesMma(tile, target);
  return layoutFor(mma ? Form::Fragments : Form::Panels, target,
                   mma ? target.storageType() : Float32Type::get(target.getContext()), tile.getUnits(), 1,
                   stepDepth(tile, target), paddedDepth(product, target));
}

LayoutAttr plainLayout(ProductOp product, TargetAttr target) {
  if (isForLibrary(product, target)) {
    return layoutFor(Form::Library, target, target.storageType(), 1, 1, 1, libraryDepth(product.depth()));
  }
  if (target.isGpu()) {
    return layoutFor(Form::Plain, target, Float32Type::get(target.getContext()), 1, 1, 4, paddedDepth(product, target));
  }
  const int64_t columns = product.pack().columnsPerSegment(target.getLanes());
  return cpuLayout(Form::Plain, product, target, roundUp(columns, plainStrip(product, target)));
}

struct TensorLayoutPass : impl::TensorLayoutPassBase<TensorLayoutPass> {
  void runOnOperation() override {
    const TargetAttr target = targetOf(getOperation());
    if (!target) return signalPassFailure();
    llvm::MapVector<std::pair<Operation*, Attribute>, SmallVector<ProductOp>> byWeights;
    for (ProductOp product : allIn<ProductOp>(getOperation())) {
      if (!isForLibrary(product, target)) byWeights[keyOf(product.pack())].push_back(product);
    }
    for (const auto& [key, products] : byWeights) {
      for (ProductOp product : products) product.pack().setLayoutAttr(tiledLayout(product, products, target));
    }
  }
};

struct FormLayoutsPass : impl::FormLayoutsPassBase<FormLayoutsPass> {
  void runOnOperation() override {
    const TargetAttr target = targetOf(getOperation());
    if (!target) return signalPassFailure();
    for (ProductOp product : allIn<ProductOp>(getOperation())) {
      if (!product.layout()) product.pack().setLayoutAttr(plainLayout(product, target));
    }
    DenseMap<std::pair<Operation*, Attribute>, PackOp> kept;
    for (PackOp pack : allIn<PackOp>(getOperation())) {
      const auto [first, isNew] = kept.try_emplace(keyOf(pack), pack);
      if (isNew) continue;
      pack->replaceAllUsesWith(first->second);
      pack.erase();
    }
  }
};

}  // namespace
}  // namespace rnnc::schedule
