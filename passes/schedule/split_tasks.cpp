// Splits each step into tasks. A task is a tile of hidden units by a tile of the batch by a slice of K. It owns all
// the gates of its units, so they never pass through memory that another task can see. A step is cut into stages only
// where a unit needs a value whole: for the next product, a reduction, or a slice that crosses units.
//   Before:  %p = rnn.matmul %R, %h;  four slices of %p;  gate arithmetic
//   After:   kernel.stage { kernel.tasks H { %i, %f, %g, %o = kernel.product %h ...;  gate arithmetic } }
// Work outside the scans is split in the same way, as maps.
#include "passes/module_pass.h"
#include "passes/schedule/passes.h"
#include "passes/schedule/stages.h"
#include "passes/schedule/tiles.h"

using namespace mlir;

namespace rnnc::schedule {
namespace {

std::string jobLabel(const Job& job) {
  if (!job.additions.empty())
    return job.additions.front().op->getOperand(0).getDefiningOp<rnn::GradientOp>().getTensor().str();
  kernel::ArrayOp first = job.states.empty() ? job.stores.front().array : job.states.front();
  return first.getLabel().str();
}

Location locationOf(const Job& job) {
  if (job.scan) return job.scan->getLoc();
  return job.stores.empty() ? job.additions.front().op->getLoc() : job.stores.front().value.getLoc();
}

LogicalResult split(rnn::ModelOp model, kernel::TargetAttr target, bool fuse) {
  OpBuilder builder(model);
  auto program = kernel::ProgramOp::create(builder, model.getLoc(), model.getCell(), rnn::tensorsOf(model).size(),
                                           model.getBackward(), nullptr, nullptr, nullptr);
  builder.setInsertionPointToEnd(&program.getRegion().emplaceBlock());
  const std::optional<JobPlan> plan = JobPlan::make(model, program, target.isGpu());
  if (!plan) return failure();

  for (const Job* job : plan->jobs()) {
    rnn::ScanOp scan = job->scan;
    auto op = kernel::JobOp::create(builder, locationOf(*job), jobLabel(*job), job->rate,
                                    scan ? scan.getDirectionAttr() : nullptr, !fuse, 1, kernel::Schedule::Stepwise, 1,
                                    1, 0, false, nullptr, nullptr);
    op.setServes(job->serves);
    op.getRegion().emplaceBlock();
    std::optional<UnitGraph> graph = buildUnitGraph(*plan, *job, fuse);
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

ModulePass::Body splitAll(bool fuse) {
  return [fuse](ModuleOp module, kernel::TargetAttr target) {
    return success(llvm::all_of(kernel::allIn<rnn::ModelOp>(module),
                                [&](rnn::ModelOp model) { return succeeded(split(model, target, fuse)); }));
  };
}

}  // namespace
}  // namespace rnnc::schedule

std::unique_ptr<Pass> rnnc::createSplitTasksPass() {
  return std::make_unique<ModulePass>("split-tasks", "Split each step into fused tasks", schedule::splitAll(true));
}

std::unique_ptr<Pass> rnnc::createFormTasksPass() {
  return std::make_unique<ModulePass>("form-tasks", "Give each op a stage of its own", schedule::splitAll(false));
}
