#include "passes/lower/gpu/unpacked.h"

#include "ir/kernel/kernel.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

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

}  // namespace rnnc::lower
