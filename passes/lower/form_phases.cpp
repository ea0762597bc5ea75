#include "passes/lower/stages.h"
#include "passes/passes.h"

namespace rnnc {
#define GEN_PASS_DEF_FORMPHASESPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::lower {

namespace {

using namespace kernel;
using rnn::Rate;

/// The scans that share a launch, and the maps that serve them with their inputs.
DenseSet<Operation*> findSideBySide(ArrayRef<JobOp> jobs) {
  DenseSet<Operation*> found;
  for (JobOp job : jobs) {
    if (job.twin()) found.insert(job);
    if (!job.getServes()) continue;
    for (Operation* array : arraysWrittenBy(job)) {
      for (Operation* user : array->getUsers()) {
        auto reader = user->getParentOfType<JobOp>();
        if (isa<ReadOp>(user) && reader.twin() && reader.order() == job.order()) found.insert(job);
      }
    }
  }
  return found;
}

/// Within a phase, a job can follow another only through an array with a value for each step of the same chunk.
bool isReady(JobOp job, PhaseOp phase) {
  return llvm::all_of(arraysReadBy(job), [&](Operation* read) {
    auto array = cast<ArrayOp>(read);
    return array.getRate() == Rate::Constant || llvm::all_of(array->getUses(), [&](OpOperand& use) {
             Operation* user = use.getOwner();
             if (!writesArray(use) || job->isAncestor(user)) return true;
             auto writer = user->getParentOfType<JobOp>();
             if (writer->getParentOp() != phase) return isa<PhaseOp>(writer->getParentOp());
             return array.getRate() == Rate::Step && (!phase.getSideBySide() || writer.order() == job.order());
           });
  });
}

void formPhases(ProgramOp program, TargetAttr /*target*/) {
  auto waiting =
      llvm::filter_to_vector(program.getOps<JobOp>(), [](JobOp job) { return job.getRate() != Rate::Constant; });
  const DenseSet<Operation*> sideBySide = findSideBySide(waiting);
  OpBuilder builder = OpBuilder::atBlockEnd(program.getBody());
  while (!waiting.empty()) {
    JobOp first = waiting.front();
    auto phase =
        PhaseOp::create(builder, first.getLoc(), first.getRate(), nullptr, sideBySide.contains(first), nullptr);
    Block& jobs = phase.getRegion().emplaceBlock();
    auto joins = [&](JobOp job) {
      if (job == first) return true;
      if (phase.getRate() != Rate::Step || job.getRate() != Rate::Step || !isReady(job, phase)) return false;
      if (phase.getSideBySide()) return job.order() && (!job.twin() || isReady(job.twin(), phase));
      return !sideBySide.contains(job) &&
             (!job.order() || !phase.getDirection() || job.order() == phase.getDirection());
    };
    for (JobOp job : waiting) {
      if (job.getBeside() || !joins(job)) continue;
      if (job.order() && !phase.getSideBySide()) phase.setDirection(job.order());
      for (JobOp member : job.launch()) member->moveBefore(&jobs, jobs.end());
    }
    llvm::erase_if(waiting, [&](JobOp job) { return job->getParentOp() == phase; });
  }
}

struct FormPhasesPass : impl::FormPhasesPassBase<FormPhasesPass> {
  void runOnOperation() override {
    if (failed(runStage(getOperation(), getArgument(), "", formPhases))) signalPassFailure();
  }
};

}  // namespace
}  // namespace rnnc::lower
