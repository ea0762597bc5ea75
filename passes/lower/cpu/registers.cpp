#include "passes/lower/cpu/registers.h"

using namespace mlir;

namespace rnnc::lower {

SmallVector<Value> foldSums(Emitter& emit, Int begin, Int end, int64_t step, ArrayRef<Value> sums,
                            function_ref<void(Int, MutableArrayRef<Value>)> body) {
  SmallVector<Value> next(sums);
  if (begin.isKnown() && end.isKnown() && end.number() <= begin.number() + step) {
    if (begin.number() < end.number()) body(begin, next);
    return next;
  }
  auto loop = scf::ForOp::create(emit, emit.valueOf(begin), emit.valueOf(end), emit.valueOf(step), sums);
  const OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPointToStart(loop.getBody());
  next.assign(loop.getRegionIterArgs().begin(), loop.getRegionIterArgs().end());
  body(emit.wrap(loop.getInductionVar()), next);
  scf::YieldOp::create(emit, next);
  return loop.getResults();
}

}  // namespace rnnc::lower
