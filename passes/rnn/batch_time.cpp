// The batch-time pass: applies the rewrites, and decides what goes into each scan.
#include "ir/rnn/dependences.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "passes/passes.h"
#include "passes/rnn/along.h"
#include "passes/rnn/chunks/chunk_work.h"
#include "passes/rnn/rewrites.h"
#include "passes/rnn/scans.h"
#include "passes/rnn/wide_values.h"
#include "support/abi/task_graph.h"

namespace rnnc {
#define GEN_PASS_DEF_BATCHTIMEPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::rnn {
namespace {

ScanPlan planRecurrences(ModelOp model) {
  const Dependences dependences(model);
  ScanPlan plan;
  for (Operation& op : *model.getBody()) {
    if (dependences.isRecurrent(&op)) plan[&op] = dependences.componentOf(&op);
  }
  return plan;
}

/// Where only narrow slices of a value leave its scan, takes them inside, so that the rest is not stored every step.
void narrowOutputs(ModelOp model, ScanPlan& plan) {
  for (Operation& op : *model.getBody()) {
    if (!plan.contains(&op) || isa<NextOp>(op)) continue;
    const size_t scan = plan.at(&op);
    SmallVector<Operation*> outside;
    int64_t stored = 0;
    const int64_t width = widthOf(op.getResult(0));
    for (Operation* user : op.getUsers()) {
      if (plan.contains(user) && plan.at(user) == scan) continue;
      outside.push_back(user);
      stored += isa<SliceOp>(user) ? widthOf(user->getResult(0)) : width;
    }
    if (stored >= width) continue;
    for (Operation* slice : outside) plan[slice] = scan;
  }
}

/// The batched ops whose value is a product up to this deep, a slice of one, or a sum of such values and slower terms.
DenseSet<Operation*> findBiasedProducts(ModelOp model, const ScanPlan& plan, int64_t mostDepth) {
  DenseSet<Operation*> found;
  auto isTerm = [&](Value value) { return rateOf(value) != Rate::Step || found.contains(value.getDefiningOp()); };
  for (Operation& op : *model.getBody()) {
    const bool adds = (isSum(&op) || isa<SliceOp>(op)) && llvm::all_of(op.getOperands(), isTerm);
    auto product = dyn_cast<MatmulOp>(op);
    const bool multiplies = product && widthOf(product.getVector()) <= mostDepth;
    if ((adds || multiplies) && !plan.contains(&op) && rateOf(op.getResult(0)) == Rate::Step) found.insert(&op);
  }
  return found;
}

/// Moves the additions that follow a batched product into the one scan that reads them. Outside, they would be a pass
/// of their own over all T x B rows. The products follow too, if `takes` has them.
void sinkSums(ModelOp model, ScanPlan& plan, int64_t mostDepth, function_ref<bool(Operation*, size_t scan)> takes) {
  const DenseSet<Operation*> biased = findBiasedProducts(model, plan, mostDepth);
  SmallVector<Operation*> slices;
  for (Operation& op : llvm::reverse(*model.getBody())) {
    if (!biased.contains(&op)) continue;
    const std::optional<size_t> scan = scanOfUsers(&op, plan);
    if (!scan || !takes(&op, *scan)) continue;
    plan[&op] = *scan;
    if (isa<SliceOp>(op)) slices.push_back(&op);
  }
  // A slice moves only to follow its sum.
  for (Operation* slice : llvm::reverse(slices)) {
    if (!plan.contains(slice->getOperand(0).getDefiningOp())) plan.erase(slice);
  }
}

void sinkBiases(ModelOp model, ScanPlan& plan) {
  sinkSums(model, plan, INT64_MAX, [](Operation* op, size_t) { return !isa<MatmulOp>(op); });
}

/// A CPU does a few multiply-adds sooner than it stores their sum and loads it again. But the operand takes a stage,
/// and so would cost a barrier in a scan that is large enough for threads to share.
void sinkShallowProducts(ModelOp model, ScanPlan& plan) {
  const double trip = 2 * sizeof(float) / tasks::kFarRate;
  const auto mostDepth = static_cast<int64_t>(trip * tasks::kWorkRate * static_cast<double>(tasks::Graph().lanes));
  DenseMap<size_t, int64_t> work;
  for (MatmulOp product : model.getOps<MatmulOp>()) {
    if (plan.contains(product)) work[plan.at(product)] += widthOf(product) * widthOf(product.getVector());
  }
  // Half way to what two threads need. Tuning files list the jobs that result, so the limit must not move.
  const int64_t mostWork = 3 * tasks::kWorkPerExchange / 2;
  sinkSums(model, plan, mostDepth, [&](Operation*, size_t scan) { return work.lookup(scan) <= mostWork; });
}

/// Moves the element-wise work that only one scan reads into it.
void sinkElementWise(ModelOp model, ScanPlan& plan) {
  for (Operation& op : llvm::reverse(*model.getBody())) {
    if (!(isElementWise(&op) || isa<AtOp>(op)) || plan.contains(&op)) continue;
    const std::optional<size_t> scan = scanOfUsers(&op, plan);
    if (scan && rateOf(op.getResult(0)) == Rate::Step) plan[&op] = *scan;
  }
}

/// Lets a scan write its values side by side where a gradient takes them so, which saves a copy.
void joinOutputs(ModelOp model, ScanPlan& plan) {
  for (ConcatOp concat : model.getOps<ConcatOp>()) {
    const auto scans = llvm::map_to_vector(concat.getInputs(), [&](Value part) {
      const auto planned = plan.find(part.getDefiningOp());
      return planned == plan.end() || rateOf(part) != Rate::Step ? std::nullopt : std::optional(planned->second);
    });
    if (scans.front() && llvm::all_equal(scans) && llvm::any_of(concat->getUsers(), addsToGradient)) {
      plan[concat] = *scans.front();
    }
  }
}

/// Splitting can make the same columns, vector or product twice, and merging looks for equal vectors.
void shareEqualOps(ModelOp model) {
  IRRewriter rewriter(model.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, model);
}

/// One walk of a pattern over a model.
struct Walk : RewriterBase::Listener {
  Walk(ModelOp model, bool remarks) : model(model), dependences(model), remarks(remarks) {}

  template <typename Pattern, typename... Options>
  void apply(Options... options) {
    MLIRContext* context = model.getContext();
    walkAndApplyPatterns(model, RewritePatternSet(context, std::make_unique<Pattern>(context, dependences, options...)),
                         this);
    eraseDeadOps(model);
  }

  void notifyOperationReplaced(Operation* op, ValueRange values) override {
    dependences.replace(op, values.front().getDefiningOp());
  }

  void notifyMatchFailure(Location location, function_ref<void(Diagnostic&)> explain) override {
    if (remarks) explain(*emitRemark(location).getUnderlyingDiagnostic());
  }

  ModelOp model;
  Dependences dependences;
  bool remarks;
};

struct BatchTimePass : impl::BatchTimePassBase<BatchTimePass> {
  using Base::Base;

  void runOnOperation() override {
    for (ModelOp model : getOperation().getOps<ModelOp>()) {
      if (failed(prepareEquations(model))) return signalPassFailure();
      Walk(model, remarks).apply<SplitProduct>();
      shareEqualOps(model);
      Walk(model, remarks).apply<TabulateProduct>();
      Walk(model, remarks).apply<RegroupSum>();
      Walk(model, remarks).apply<MergeProducts>(keepDirectionsApart.getValue());
      formAlongScans(*model.getBody());

      ScanPlan plan = planRecurrences(model);
      narrowOutputs(model, plan);
      if (keepBiasInScan) sinkBiases(model, plan);
      if (keepShallowInScan) sinkShallowProducts(model, plan);
      chunks::sinkChunkWork(model, plan);
      keepWideValuesInScans(model, plan);
      // In a backward model it is all the computing again of what was not saved, which would be stored after all.
      if (model.getBackward()) sinkElementWise(model, plan);
      joinOutputs(model, plan);
      buildScans(model, plan);
    }
  }
};

}  // namespace
}  // namespace rnnc::rnn
