#include "passes/lower/cpu/pairs.h"
#include "passes/lower/sequel.h"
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

/// Makes a phase of the first job, and of all that can join it.
PhaseOp fillPhase(ProgramOp program, ArrayRef<JobOp> waiting, const DenseSet<Operation*>& sideBySide) {
  OpBuilder builder = OpBuilder::atBlockEnd(program.getBody());
  JobOp first = waiting.front();
  auto phase = PhaseOp::create(builder, first.getLoc(), first.getRate(), nullptr, sideBySide.contains(first), nullptr);
  Block& jobs = phase.getRegion().emplaceBlock();
  auto joins = [&](JobOp job) {
    if (job == first) return true;
    if (phase.getRate() != Rate::Step || job.getRate() != Rate::Step || !isReady(job, phase)) return false;
    if (phase.getSideBySide()) return job.order() && (!job.twin() || isReady(job.twin(), phase));
    return !sideBySide.contains(job) && (!job.order() || !phase.getDirection() || job.order() == phase.getDirection());
  };
  for (JobOp job : waiting) {
    if (job.getBeside() || !joins(job)) continue;
    if (job.order() && !phase.getSideBySide()) phase.setDirection(job.order());
    for (JobOp member : job.launch()) member->moveBefore(&jobs, jobs.end());
  }
  return phase;
}

/// The width of the narrowest state that is replayed. To hold such an array for all of T would undo the checkpoints.
int64_t bulkyWidth(ProgramOp program) {
  int64_t width = INT64_MAX;
  if (periodOf(program) == 1) return width;
  for (ArrayOp array : program.getOps<ArrayOp>()) {
    if (array.getPeriod() && llvm::any_of(array->getUsers(), llvm::IsaPred<BufferOp>))
      width = std::min(width, array.getWidth());
  }
  return width;
}

/// Whether a job leaves an array of this width or more for a later phase.
bool leavesBulk(JobOp job, int64_t width) {
  return llvm::any_of(arraysWrittenBy(job), [&](Operation* written) {
    auto array = cast<ArrayOp>(written);
    return array.getRate() == Rate::Step && !array.getSlot() && array.getWidth() >= width &&
           !llvm::all_of(array->getUsers(), [&](Operation* user) { return job->getParentOp()->isAncestor(user); });
  });
}

/// The jobs that need not wait for those that are `held`.
SmallVector<JobOp> passing(ArrayRef<JobOp> waiting, const SetVector<Operation*>& held) {
  SmallVector<JobOp> free;
  Sequel sequel;
  for (JobOp job : waiting) held.contains(job) || sequel.includes(job) ? sequel.add(job) : free.push_back(job);
  return free;
}

void formPhases(ProgramOp program, TargetAttr target) {
  auto waiting =
      llvm::filter_to_vector(program.getOps<JobOp>(), [](JobOp job) { return job.getRate() != Rate::Constant; });
  const DenseSet<Operation*> sideBySide = findSideBySide(waiting);
  const int64_t bulky = bulkyWidth(program);
  // A job is held back until the readers of its bulky arrays can join it, unless then nothing could run.
  SetVector<Operation*> held;
  DenseSet<Operation*> released;
  while (!waiting.empty()) {
    const SmallVector<JobOp> free = held.empty() ? waiting : passing(waiting, held);
    if (free.empty()) {
      released.insert(waiting.front());
      held.clear();
      continue;
    }
    PhaseOp phase = fillPhase(program, free, sideBySide);
    const size_t before = held.size();
    for (JobOp job : phase.getOps<JobOp>()) {
      if (!released.contains(job) && !job.twin() && leavesBulk(job, bulky)) held.insert(job);
    }
    if (held.size() > before) {
      for (JobOp job : waiting) job->moveBefore(phase);
      phase.erase();
    } else {
      llvm::erase_if(waiting, [&](JobOp job) { return job->getParentOp() == phase; });
      held.clear();
    }
  }
  if (!target.isGpu()) llvm::for_each(program.getOps<PhaseOp>(), formPairs);
}

struct FormPhasesPass : impl::FormPhasesPassBase<FormPhasesPass> {
  void runOnOperation() override {
    if (failed(runStage(getOperation(), getArgument(), "", formPhases))) signalPassFailure();
  }
};

}  // namespace
}  // namespace rnnc::lower
