#include "passes/lower/stages.h"
#include "passes/passes.h"
#include "passes/schedule/gpu/footprint.h"

namespace rnnc {
#define GEN_PASS_DEF_MAKEEXCHANGESPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

void exchangeAfter(Operation* op, Scope scope, ArrayRef<BufferOp> buffers = {}) {
  OpBuilder builder(op->getContext());
  builder.setInsertionPointAfter(op);
  ExchangeOp::create(builder, op->getLoc(), scope,
                     llvm::map_to_vector(buffers, [](BufferOp buffer) -> Value { return buffer; }));
}

SmallVector<BufferOp> sharedWritesOf(StageOp stage) {
  llvm::SetVector<BufferOp> buffers;
  stage.walk([&](Operation* op) {
    auto buffer = isa<WriteOp, AccumulateOp, FoldOp>(op) ? op->getOperand(1).getDefiningOp<BufferOp>() : nullptr;
    if (buffer && !buffer.getOwned() && !buffer.source()) buffers.insert(buffer);
  });
  return llvm::to_vector(buffers);
}

SmallVector<BufferOp> statesOf(JobOp scan, bool withOwned) {
  return llvm::filter_to_vector(scan.states(), [&](BufferOp state) { return withOwned || !state.getOwned(); });
}

void exchangeStates(JobOp scan, Scope scope, ArrayRef<BufferOp> states) {
  if (!states.empty()) exchangeAfter(allIn<StageOp>(scan).front()->getPrevNode(), scope, states);
}

bool isNeeded(StageOp stage) {
  return llvm::any_of(stage.getOps<TasksOp>(), [](TasksOp tasks) { return tasks.isNeeded(); });
}

// Members do not keep the same units from one stage to the next, so they meet after each. A group has one member.
void exchangeOnCpu(JobOp job) {
  const Scope scope = job.getTeam() > 1 && !(job.isScan() && job.getGroups()) ? Scope::Team : Scope::Thread;
  exchangeStates(job, scope, statesOf(job, true));
  for (StageOp stage : allIn<StageOp>(job)) {
    if (isNeeded(stage)) exchangeAfter(stage, scope, sharedWritesOf(stage));
  }
  for (Operation& op : llvm::make_early_inc_range(*job.getBody())) {
    // The next may divide the same gradient in another way.
    if (isa<AddOuterOp, AddRowsOp>(op)) exchangeAfter(&op, scope);
  }
}

// Where a block takes a row, only a library product, which takes all rows, ends a kernel.
void exchangeStepwise(JobOp job) {
  exchangeStates(job, Scope::Launch, statesOf(job, true));
  Scope scope = Scope::Launch;
  const SmallVector<StageOp> stages = allIn<StageOp>(job);
  for (StageOp stage : llvm::reverse(stages)) {
    // The plan runs a loop.
    if (!isa_and_present<StageOp>(stage->getNextNode())) scope = Scope::Launch;
    if (isNeeded(stage)) exchangeAfter(stage, std::exchange(scope, Scope::Block), sharedWritesOf(stage));
    if (job.getUnfused() || job.getBlocks() > 1 || !allIn<ProductOp>(stage).empty()) scope = Scope::Launch;
  }
}

void exchangePersistent(JobOp job, TargetAttr target) {
  constexpr std::array kScopeBySchedule = {Scope::Warp, Scope::Block, Scope::Cluster, Scope::Grid};
  const Scope scope = kScopeBySchedule[static_cast<size_t>(job.getSchedule())];
  const schedule::ScanOutline scan(job);
  exchangeStates(job, scope, statesOf(job, false));
  for (const schedule::StageOutline& stage : scan.stages()) {
    if (!scan.endsWithExchange(stage)) continue;
    // In a grid, only a block's own threads could overwrite what they read.
    exchangeAfter(stage.op, scope == Scope::Grid && stage.completes.empty() ? Scope::Block : scope, stage.completes);
  }
  for (Operation* tasks : schedule::RegisterUse(scan, target).deferring) cast<TasksOp>(tasks).setLate(true);
}

void exchangeChunks(JobOp scan) {
  exchangeStates(scan, Scope::Block, statesOf(scan, true));
  for (StageOp stage : allIn<StageOp>(scan)) exchangeAfter(stage, Scope::Block, sharedWritesOf(stage));
}

void makeExchanges(ProgramOp program, TargetAttr target) {
  for (JobOp job : allIn<JobOp>(program)) {
    if (!target.isGpu()) {
      exchangeOnCpu(job);
    } else if (job.getSchedule() == Schedule::Chunk) {
      exchangeChunks(job);
    } else {
      job.isPersistent() ? exchangePersistent(job, target) : exchangeStepwise(job);
    }
  }
}

struct MakeExchangesPass : impl::MakeExchangesPassBase<MakeExchangesPass> {
  void runOnOperation() override {
    if (failed(runStage(getOperation(), getArgument(), "place-values", makeExchanges))) signalPassFailure();
  }
};

}  // namespace
}  // namespace rnnc::lower
