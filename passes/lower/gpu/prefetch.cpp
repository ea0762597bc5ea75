#include "passes/lower/gpu/prefetch.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;
using schedule::StageOutline;

Prefetcher::Prefetcher(const TileMemory& memory, const schedule::ScanOutline& scan)
    : kernel_(memory.kernel), emit_(kernel_.emit()), scan_(scan), lookahead_(scan.job().getLookahead()) {
  if (lookahead_ == 0) return;
  for (const schedule::TasksOutline* tasks : scan.tasks()) {
    for (ReadOp read : tasks->stepReads) {
      rings_[read] = memory.of(read, labelOf(read) + "_ahead", emit_.getF32Type());
    }
  }
}

bool Prefetcher::serves(const StageOutline& stage) const { return lookahead_ > 0 && stage.readsSteps(); }

Int Prefetcher::slotOf(ReadOp read, Int step, const Element& element) const {
  const schedule::TaskShare share(cast<TasksOp>(read->getParentOp()));
  const int64_t values = share.valuesOf(read);
  return (step % lookahead_ * values + (values > 1 ? element.held : 0)) * (share.owners * kWarpSize) + kernel_.thread();
}

void Prefetcher::fetch(ReadOp read, Int step, const Element& element, Int index) {
  const bool isShared = schedule::TaskShare(cast<TasksOp>(read->getParentOp())).valuesOf(read) == 1;
  emit_.when(isShared ? emit_.equal(element.held, 0) : nullptr, [&] {
    CopyOp::create(emit_, kernel_.array(read.getMemory().getDefiningOp<ArrayOp>()), emit_.valueOf(index),
                   rings_.at(read), emit_.valueOf(slotOf(read, step, element)));
  });
}

void Prefetcher::endFetches() { EndCopiesOp::create(emit_); }

void Prefetcher::awaitStage() {
  const int64_t groups = schedule::tilesInHand(scan_.job()) * lookahead_ *
                         llvm::count_if(scan_.stages(), [&](const auto& stage) { return serves(stage); });
  AwaitCopiesOp::create(emit_, "This step's inputs have arrived.", emit_.getI64IntegerAttr(groups - 1));
}

Value Prefetcher::read(ReadOp read, Int step, const Element& element) {
  return emit_.load(rings_.at(read), slotOf(read, step, element));
}

}  // namespace rnnc::lower
