// Splits each step into tasks. A task is a tile of hidden units by a tile of the batch by a slice of K. It owns all
// the gates of its units, so they never pass through memory that another task can see. A step is cut into stages only
// where a unit needs a value whole: for the next product, a reduction, or a slice that crosses units.
//   Before:  %p = rnn.matmul %R, %h;  four slices of %p;  gate arithmetic
//   After:   kernel.stage { kernel.tasks H { %i, %f, %g, %o = kernel.product %h ...;  gate arithmetic } }
// Work outside the scans is split in the same way, as maps.
#include "passes/passes.h"
#include "passes/schedule/cpu_weights.h"
#include "passes/schedule/stages.h"
#include "passes/schedule/tiles.h"

namespace rnnc {
#define GEN_PASS_DEF_SPLITTASKSPASS
#define GEN_PASS_DEF_FORMTASKSPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::schedule {
namespace {

std::string jobLabel(const Job& job) {
  if (!job.additions.empty())
    return job.additions.front().op->getOperand(0).getDefiningOp<rnn::GradientOp>().getTensor().str();
  const bool carries = !job.states.empty() && !rnn::ScanOp(job.scan).getAlong();
  kernel::ArrayOp first = carries              ? job.states.front()
                          : job.stores.empty() ? job.shifts.front().line
                                               : job.stores.front().array;
  return first.getLabel().str();
}

Location locationOf(const Job& job) {
  if (job.scan) return job.scan->getLoc();
  if (!job.stores.empty()) return job.stores.front().value.getLoc();
  return (job.additions.empty() ? job.shifts.front().line : job.additions.front().op)->getLoc();
}

LogicalResult split(rnn::ModelOp model, kernel::TargetAttr target, bool fuse) {
  if (fuse) roundOperandsApart(model, target);
  OpBuilder builder(model);
  auto program = kernel::ProgramOp::create(builder, model.getLoc(), model.getCell(), rnn::tensorsOf(model).size());
  program.setBackward(model.getBackward());
  builder.setInsertionPointToEnd(program.getBody());
  const std::optional<JobPlan> plan = JobPlan::make(model, program, target.isGpu());
  if (!plan) return failure();

  for (const Job* job : plan->jobs()) {
    rnn::ScanOp scan = job->scan;
    auto op = kernel::JobOp::create(builder, locationOf(*job), jobLabel(*job), job->rate);
    if (scan) scan.getAlong() ? op.setAlong(scan.getDirection()) : op.setDirection(scan.getDirection());
    if (scan && scan.getGroups()) op.setGroups(scan.getGroups());
    if (job->period > 1) op.setPeriod(job->period);
    op.setUnfused(!fuse);
    op.setServes(job->serves);
    std::optional<UnitGraph> graph = buildUnitGraph(*plan, *job, target, fuse);
    if (!graph) {
      return emitError(op.getLoc()) << "the work for '" << op.getLabel()
                                    << "' is too large to compile: it has more than " << kMaxGraphSize
                                    << " operations, counting each part of a concat and each slice of a value";
    }
    emitStages(*plan, *job, *graph, op);
    chooseTiles(op, target);
  }
  model.erase();
  return success();
}

LogicalResult splitAll(ModuleOp module, bool fuse) {
  const kernel::TargetAttr target = kernel::targetOf(module);
  return success(target && llvm::all_of(kernel::allIn<rnn::ModelOp>(module),
                                        [&](rnn::ModelOp model) { return succeeded(split(model, target, fuse)); }));
}

struct SplitTasksPass : impl::SplitTasksPassBase<SplitTasksPass> {
  void runOnOperation() override {
    if (failed(splitAll(getOperation(), true))) signalPassFailure();
  }
};

struct FormTasksPass : impl::FormTasksPassBase<FormTasksPass> {
  void runOnOperation() override {
    if (failed(splitAll(getOperation(), false))) signalPassFailure();
  }
};

}  // namespace
}  // namespace rnnc::schedule
