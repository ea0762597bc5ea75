#include "passes/schedule/gpu/outline.h"

#include "ir/rnn/functions.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

int64_t instructionsOf(Operation& op) {
  if (auto contraction = dyn_cast<ContractOp>(op)) return contraction.terms() * (1 + 2 * op.getNumOperands());
  if (isa<arith::SelectOp>(op)) return 1;
  if (auto apply = dyn_cast<ApplyOp>(op)) return rnn::definitionOf(apply.getFunction()).gpuInstructions;
  return isa<ReadOp, WriteOp, LookupOp, RegroupedOp, AccumulateOp, FoldOp>(op) ? 2 : 0;
}

}  // namespace

bool hasSteps(JobOp job) { return job.isScan() || (job.getAlong() && job.getRate() != rnn::Rate::Constant); }

bool readsSteps(Operation* op, Value memory, int64_t stride) {
  auto array = memory.getDefiningOp<ArrayOp>();
  return array && (op->getParentOfType<JobOp>().isScan() ? array.getRate() == rnn::Rate::Step : stride != 0);
}

ScanOutline::ScanOutline(JobOp scan) : job_(scan), buffers_(scan.getOps<BufferOp>()) {
  for (BufferOp buffer : buffers_) outlines_[buffer] = {};
  for (StageOp stage : allIn<StageOp>(scan)) {
    StageOutline& added = stages_.emplace_back(stage);
    for (TasksOp tasks : stage.getOps<TasksOp>()) {
      added.tasks.push_back({.op = tasks});
      for (Operation& op : *tasks.getBody()) add(op, added.tasks.back(), std::ssize(stages_) - 1);
    }
  }
  for (BufferOp buffer : buffers_) {
    if (!buffer.getOwned() && of(buffer).writer) stages_[of(buffer).lastWrite].completes.push_back(buffer);
    // What a loop carries is first filled before it.
    const int64_t first = of(buffer).firstWrite;
    if (first >= 0 && stages_[first].op->getParentOp() != stages_[of(buffer).lastWrite].op->getParentOp())
      stages_[first].completes.push_back(buffer);
  }
}

void ScanOutline::add(Operation& op, TasksOutline& tasks, int64_t stage) {
  tasks.instructions += instructionsOf(op);
  if (auto product = dyn_cast<ProductOp>(op)) {
    tasks.products.push_back(product);
    tasks.gates += product.gateCount();
    outlines_[product.buffer()].products.push_back(product);
    outlines_[product.buffer()].lastRead = stage;
  } else if (auto read = dyn_cast<ReadOp>(op)) {
    if (auto array = read.getMemory().getDefiningOp<ArrayOp>()) {
      // A ring holds floats.
      if (!array.getToken())
        (readsSteps(read, array, read.getStride()) ? tasks.stepReads : tasks.fixedReads).push_back(read);
    } else {
      outlines_[read.getMemory().getDefiningOp()].lastRead = stage;
    }
  } else if (isa<ContractOp, LookupOp>(op)) {
    for (const Value memory : op.getOperands()) {
      if (auto buffer = memory.getDefiningOp<BufferOp>()) outlines_[buffer].lastRead = stage;
    }
    if (auto contraction = dyn_cast<ContractOp>(op)) {
      tasks.hasAxes = true;
      for (const auto& [input, memory] : llvm::enumerate(op.getOperands())) {
        tasks.contractsSteps |= readsSteps(&op, memory, contraction.startOf(input).stride);
      }
      if (contraction.terms() > 1) tasks.termInstructions += instructionsOf(op);
    }
  } else if (isa<WriteOp, AccumulateOp, FoldOp>(op)) {
    auto buffer = op.getOperand(1).getDefiningOp<BufferOp>();
    if (!buffer) return tasks.results.push_back(cast<WriteOp>(op));
    BufferOutline& outline = outlines_[buffer];
    if (!outline.writer) std::tie(outline.writer, outline.firstWrite) = std::pair(tasks.op, stage);
    outline.lastWrite = stage;
    if (buffer.getReduction()) {
      tasks.folds.push_back(buffer);
      outline.lastRead = stage + 1;
    } else if (auto fold = dyn_cast<FoldOp>(op)) {
      tasks.axisFolds.push_back(fold);
      tasks.hasAxes = true;
    } else if (!buffer.getOwned()) {
      tasks.sharedWrites.push_back(cast<WriteOp>(op));
    }
  }
}

SmallVector<const TasksOutline*> ScanOutline::tasks() const {
  SmallVector<const TasksOutline*> all;
  for (const StageOutline& stage : stages_) llvm::append_range(all, llvm::make_pointer_range(stage.tasks));
  return all;
}

bool ScanOutline::hasProducts() const {
  return llvm::any_of(tasks(), [](const TasksOutline* tasks) { return tasks->gates > 0; });
}

bool ScanOutline::hasAxes() const {
  return llvm::any_of(tasks(), [](const TasksOutline* tasks) { return tasks->hasAxes; });
}

bool ScanOutline::exchanges() const {
  return llvm::any_of(stages_, [](const StageOutline& stage) { return !stage.completes.empty(); });
}

// A cluster still sends what the last exchange completes, such as what a loop carries, even if nothing reads it.
bool ScanOutline::wrapsAround(BufferOp buffer) const {
  if (buffer.getOwned() || !stages_.back().completes.empty() || of(buffer).firstWrite != 0) return false;
  const bool isSentLast = job().getSchedule() == Schedule::Cluster && !buffer.getState() &&
                          llvm::all_of(stages().drop_front(of(buffer).lastWrite + 1),
                                       [](const StageOutline& later) { return later.completes.empty(); });
  return isSentLast || of(buffer).lastRead == std::ssize(stages_) - 1;
}

// A state's two copies hold the old value and the new, so only a barrier can keep it from wrapping around.
bool ScanOutline::endsWithExchange(const StageOutline& stage) const {
  return !stage.completes.empty() || (&stage == &stages_.back() && llvm::any_of(buffers_, [&](BufferOp buffer) {
    return buffer.getState() && wrapsAround(buffer);
  }));
}

// Only a grid's own threads write its shared memory, so the barrier that joins a product's slices also frees the
// operand.
bool ScanOutline::isFreeWhenWritten(BufferOp state) const {
  const auto joinsSlices = [](ProductOp product) { return product.tasks().getTile().getSlices() > 1; };
  return job().getSchedule() == Schedule::Grid && state.getDepth() && of(state).lastRead <= of(state).firstWrite &&
         llvm::all_of(state->getUsers(), llvm::IsaPred<ProductOp, WriteOp, ExchangeOp>) &&
         llvm::all_of(of(state).products, joinsSlices);
}

int64_t ScanOutline::copiesOf(BufferOp buffer) const {
  if (buffer.getState()) return isFreeWhenWritten(buffer) ? 1 : 2;
  return wrapsAround(buffer) && !endsWithExchange(stages_.back()) ? 2 : 1;
}

ArrayRef<StageOutline> ScanOutline::tail() const {
  size_t count = 0;
  while (count < stages_.size() && !endsWithExchange(stages_[stages_.size() - 1 - count])) ++count;
  return stages().take_back(count);
}

}  // namespace rnnc::schedule
