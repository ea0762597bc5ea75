#include "passes/rnn/chunks/chunk_work.h"

#include "llvm/ADT/EquivalenceClasses.h"
#include "passes/rnn/wide_values.h"

using namespace mlir;

namespace rnnc::rnn::chunks {
namespace {

/// Gives each reader its own copy of a broadcast of a chunk's steps, which would otherwise tie all their scans
/// together.
void copyBroadcastSteps(ModelOp model) {
  for (ContractOp op : llvm::to_vector(model.getOps<ContractOp>())) {
    if (op.getInputs().size() > 1 || op.folds() || !op.getInputs().front().getDefiningOp<ChunkOp>()) continue;
    OpBuilder builder(op);
    while (op.getResult().hasNUsesOrMore(2)) op->use_begin()->set(builder.clone(*op)->getResult(0));
  }
}

/// All that goes into the `rnn.chunk`s that these ops read.
DenseSet<Operation*> neededByChunksOf(ArrayRef<Operation*> ops) {
  DenseSet<Operation*> needed;
  for (Operation* op : ops) {
    for (const Value operand : op->getOperands()) {
      if (auto steps = operand.getDefiningOp<ChunkOp>())
        visitNeeded(steps, [&](Operation* each) { return needed.insert(each).second; });
    }
  }
  return needed;
}

}  // namespace

void sinkChunkWork(ModelOp model, ScanPlan& plan) {
  copyBroadcastSteps(model);
  const auto isChunkWork = [](Operation* op) { return periodOf(op->getResults()) > 1 && !isa<ChunkOp, InputOp>(op); };
  llvm::EquivalenceClasses<Operation*> joined;
  for (Operation& op : *model.getBody()) {
    if (!isChunkWork(&op)) continue;
    joined.insert(&op);
    for (const Value operand : op.getOperands()) {
      if (isChunkWork(operand.getDefiningOp())) joined.unionSets(&op, operand.getDefiningOp());
    }
  }
  for (const auto* each : joined) {
    if (!each->isLeader()) continue;
    const auto ops = llvm::to_vector(joined.members(*each));
    const auto states = llvm::filter_to_vector(ops, llvm::IsaPred<StateOp>);
    // Without products it is a prefix scan, whose chunks are there to run side by side.
    if (states.size() != 1 || llvm::none_of(ops, llvm::IsaPred<ContractOp>)) continue;
    const size_t scan = plan.at(states.front());
    // What leaves its chunk and leads back into one, as a value that the backward pass computes again may, comes first.
    const DenseSet<Operation*> earlier = neededByChunksOf(ops);
    if (earlier.contains(states.front())) continue;
    for (Operation* op : ops) {
      if (!earlier.contains(op)) plan[op] = scan;
    }
  }
  // The mask of a chunk's halves is two numbers, unless it is spread outside.
  for (ContractOp op : model.getOps<ContractOp>()) {
    const std::optional<size_t> scan = scanOfUsers(op, plan);
    if (scan && op.getInputs().front().getDefiningOp<IotaOp>() && llvm::all_of(op->getUsers(), isChunkWork))
      plan[op] = *scan;
  }
}

}  // namespace rnnc::rnn::chunks
