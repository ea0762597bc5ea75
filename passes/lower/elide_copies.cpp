#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "passes/lower/frame.h"
#include "passes/lower/stages.h"
#include "passes/lower/writes.h"
#include "passes/passes.h"

namespace rnnc {
#define GEN_PASS_DEF_ELIDECOPIESPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

// On a CPU, shorter rows are copied sooner than each group of them is looked up.
constexpr int64_t kLeastDepthInPlace = 32;
// More sums than this read the rows often enough to gain from a compact copy. In int8 the bytes are that copy.
constexpr int64_t kMostSumsInPlace = 128;

const char* whyCpuCopies(BufferOp operand, TargetAttr target) {
  if (operand->getParentOfType<JobOp>().getUnfused()) return "the job is unfused";
  if (operand.getDepth() < kLeastDepthInPlace) return "its rows are short";
  int64_t sums = 0;
  for (Operation* user : operand->getUsers()) {
    if (!isa<ProductOp, WriteOp>(user)) return "an outer product needs padded rows";
    if (auto product = dyn_cast<ProductOp>(user)) sums += product.gateCount() * product.tasks().getWidth();
  }
  return sums > kMostSumsInPlace && target.getPrecision() != Precision::Int8 ? "many sums read it" : nullptr;
}

struct ReadOperandInPlace : OpRewritePattern<WriteOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(WriteOp write, PatternRewriter& rewriter) const override {
    const auto refuse = [&](const char* why) { return rewriter.notifyMatchFailure(write, why); };
    const TargetAttr target = targetOf(write);
    auto job = write->getParentOfType<JobOp>();
    auto operand = write.getMemory().getDefiningOp<BufferOp>();
    if (!operand || !operand.getDepth() || job.isScan() || job.getAlong())
      return refuse("it writes no operand of a map");
    auto read = write.getValue().getDefiningOp<ReadOp>();
    auto array = read && !read.getUniform() ? read.getMemory().getDefiningOp<ArrayOp>() : nullptr;
    if (!array || array.getToken() || write.getOnly() ||
        write->getParentOfType<TasksOp>().getWidth() != operand.getWidth()) {
      return refuse("the operand is no plain copy of an array");
    }
    if (arraysWrittenBy(job).contains(array)) return refuse("the job changes the array");
    // cuBLAS rounds to tf32 as it reads, and a CPU quantises as it reads.
    const Precision free = target.isGpu() ? Precision::Tf32 : Precision::Int8;
    if (!llvm::is_contained({Precision::F32, free}, target.getPrecision())) return refuse("the copy rounds");
    if (target.isGpu() && array.getRate() != job.getRate()) return refuse("the array's rows are not the job's");
    const auto sumsParts = [](Operation* user) {
      return isa<AddOuterOp>(user) && cast<AddOuterOp>(user).getParts() > 1;
    };
    if (target.isGpu() && pitchOf(array) != operand.getWidth() && llvm::any_of(operand->getUsers(), sumsParts)) {
      return refuse("gaps between the rows would take a call of cuBLAS for each part");
    }
    if (const char* why = target.isGpu() ? nullptr : whyCpuCopies(operand, target)) return refuse(why);
    rewriter.modifyOpInPlace(write, [&] { write.setElided(true); });
    return success();
  }
};

struct MakeProductInPlace : OpRewritePattern<WriteOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(WriteOp write, PatternRewriter& rewriter) const override {
    const auto refuse = [&](const char* why) { return rewriter.notifyMatchFailure(write, why); };
    auto product = beforeMask(write.getValue()).getDefiningOp<ProductOp>();
    auto job = write->getParentOfType<JobOp>();
    if (!product || !targetOf(write).isGpu() || job.isScan() || job.getAlong()) {
      return refuse("it writes no product of a GPU's map");
    }
    if (product.gateCount() != 1 || !product->hasOneUse() || !write.getValue().hasOneUse())
      return refuse("the sums have other uses");
    auto array = write.getMemory().getDefiningOp<ArrayOp>();
    if (write.getOnly() || !array || array.getToken()) return refuse("not all rows go to an array");
    if (auto mask = write.getValue().getDefiningOp<arith::SelectOp>()) {
      WriteOp::create(rewriter, write.getLoc(), mask.getFalseValue(), array, write.getOffset(), nullptr)
          .setPadding(true);
      rewriter.replaceOp(mask, product);
    }
    rewriter.modifyOpInPlace(write, [&] { write.setElided(true); });
    return success();
  }
};

struct ElideCopiesPass : impl::ElideCopiesPassBase<ElideCopiesPass> {
  void runOnOperation() override {
    RewritePatternSet set(&getContext());
    const FrozenRewritePatternSet patterns(std::move(set.add<ReadOperandInPlace, MakeProductInPlace>(&getContext())));
    const auto elide = [&](ProgramOp program, TargetAttr) { walkAndApplyPatterns(program, patterns); };
    if (failed(runStage(getOperation(), getArgument(), "", elide))) signalPassFailure();
  }
};

}  // namespace
}  // namespace rnnc::lower
