#include "passes/lower/cpu/pairs.h"
#include "passes/lower/frame.h"
#include "passes/lower/stages.h"
#include "passes/lower/writes.h"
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
  DenseSet<Operation*> withinPairs;
  for (JobOp job : allIn<JobOp>(program)) withinPairs.insert_range(arraysWithin(job));
  for (ArrayOp array : program.getOps<ArrayOp>()) {
    if (array.getSlot() || withinPairs.contains(array)) continue;
    const bool inOnePhase = llvm::all_equal(
        llvm::map_range(array->getUsers(), [](Operation* user) { return user->getParentOfType<PhaseOp>(); }));
    Arena& arena = array.getRate() == Rate::Constant   ? packed
                   : array.getRate() == Rate::Sequence ? sequence
                   : inOnePhase                        ? chunk
                                                       : whole;
    // What each step needs of a row that several share.
    const int64_t steps = std::max<int64_t>(array.getPeriod(), 1);
    arena.place(array, roundUp(ceilDiv(pitchOf(array), steps), 16) * elementBytesOf(array));
  }
}

/// The two scans of a pair take turns at a member's memory, and what they pass lies behind what either needs.
void placeArraysWithin(JobOp first) {
  int64_t used = 0;
  for (JobOp job : jobsWith(first)) used = std::max(used, bytesIn(job, Space::Own));
  for (ArrayOp array : arraysWithin(first)) {
    const int64_t period = periodOf(first->getParentOfType<ProgramOp>());
    const int64_t bytes = roundUp(period * pitchOf(array) * 4, CpuEntryPoints::kAlignment);
    addPlace(array, PlaceAttr::get(array.getContext(), Space::Own, std::exchange(used, used + bytes), bytes, {},
                                   pitchOf(array), 0, period));
  }
}

void placeValues(ProgramOp program, TargetAttr target) {
  Arena packed(Space::Packed, target.isGpu() ? kGpuAlignment : CpuEntryPoints::kAlignment);
  placeArrays(program, packed);
  for (PackOp pack : program.getOps<PackOp>()) packed.place(pack, pack.getUnpacked() ? 0 : pack.bytes());
  for (JobOp job : allIn<JobOp>(program)) {
    const int64_t bytes = target.isGpu() ? placeGpuJob(job, target) : placeCpuJob(job, target);
    if (job.getRate() == Rate::Constant) packed.place(job, bytes);
  }
  if (target.isGpu()) return;
  llvm::for_each(allIn<JobOp>(program), placeArraysWithin);
  placeCpuProgram(program);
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
