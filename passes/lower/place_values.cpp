#include "passes/lower/frame.h"
#include "passes/lower/stages.h"
#include "passes/passes.h"
#include "support/abi/cpu_entry_points.h"

namespace rnnc {
#define GEN_PASS_DEF_PLACEVALUESPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using rnn::Rate;

void placeArrays(ProgramOp program, Arena& packed) {
  Arena sequence(Space::Sequence, 1), chunk(Space::Chunk, 1), whole(Space::Whole, 1);
  for (ArrayOp array : program.getOps<ArrayOp>()) {
    if (array.getSlot()) continue;
    const bool inOnePhase = llvm::all_equal(
        llvm::map_range(array->getUsers(), [](Operation* user) { return user->getParentOfType<PhaseOp>(); }));
    Arena& arena = array.getRate() == Rate::Constant   ? packed
                   : array.getRate() == Rate::Sequence ? sequence
                   : inOnePhase                        ? chunk
                                                       : whole;
    arena.place(array, pitchOf(array) * 4);
  }
}

void placeValues(ProgramOp program, TargetAttr target) {
  Arena packed(Space::Packed, target.isGpu() ? kGpuAlignment : CpuEntryPoints::kAlignment);
  placeArrays(program, packed);
  for (PackOp pack : program.getOps<PackOp>()) packed.place(pack, pack.bytes());
  for (JobOp job : allIn<JobOp>(program)) {
    const int64_t bytes = target.isGpu() ? placeGpuJob(job, target) : placeCpuJob(job, target);
    if (job.getRate() == Rate::Constant) packed.place(job, bytes);
  }
  if (!target.isGpu()) placeCpuProgram(program);
}

struct PlaceValuesPass : impl::PlaceValuesPassBase<PlaceValuesPass> {
  void runOnOperation() override {
    for (PackOp pack : allIn<PackOp>(getOperation())) {
      if (pack.getLayout()) continue;
      pack.emitOpError("has no layout, so place-values must follow form-layouts");
      return signalPassFailure();
    }
    if (failed(runStage(getOperation(), getArgument(), "form-phases", placeValues))) signalPassFailure();
  }
};

}  // namespace
}  // namespace rnnc::lower
