// The round-arrays pass. A map that only rounds an operand for cuBLAS reads four bytes and writes two. The job that
// computed the value can write those two itself.
#include "passes/lower/stages.h"
#include "passes/lower/writes.h"
#include "passes/passes.h"
#include "passes/schedule/tiles.h"

namespace rnnc {
#define GEN_PASS_DEF_ROUNDARRAYSPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

/// A write of an earlier job, which holds a part of an operand.
struct Origin {
  WriteOp write;
  /// In the operand.
  int64_t offset;
  bool needsMask;
};

bool takesEveryStep(JobOp job) { return job.getRate() == rnn::Rate::Step && job.getPeriod() == 1; }

int64_t unitsOf(Operation* op) { return op->getParentOfType<TasksOp>().getWidth(); }

SmallVector<WriteOp> writesTo(Operation* memory) {
  return llvm::map_to_vector(llvm::make_filter_range(memory->getUsers(), llvm::IsaPred<WriteOp>),
                             llvm::CastTo<WriteOp>);
}

/// Whether an array can go once nothing is copied from it with this read.
bool servesOnly(ArrayOp array, ReadOp read) {
  return !array.getSlot() && read->hasOneUse() &&
         llvm::all_of(array->getUsers(), [&](Operation* user) { return isa<WriteOp>(user) || user == read; });
}

/// Finds the writes that made what `copy` takes. It fails unless they are whole, and can be made twice.
LogicalResult addOrigins(WriteOp copy, SmallVectorImpl<Origin>& origins) {
  auto job = copy->getParentOfType<JobOp>();
  const Value unmasked = beforeMask(copy.getValue());
  auto read = unmasked.getDefiningOp<ReadOp>();
  auto array = read && !read.getUniform() ? read.getMemory().getDefiningOp<ArrayOp>() : nullptr;
  if (!array || array.getToken() || array.getRate() != rnn::Rate::Step || array.getPeriod() || copy.getOnly())
    return failure();
  const int64_t begin = read.getOffset(), end = begin + unitsOf(copy);
  int64_t covered = 0;
  for (WriteOp write : writesTo(array)) {
    auto writer = write->getParentOfType<JobOp>();
    const int64_t groups = write.getStride() ? writer.groupCount() : 1;
    const int64_t first = write.getOffset(), last = first + (groups - 1) * write.getStride() + unitsOf(write);
    if (last <= begin || end <= first) continue;
    if (first < begin || end < last || writer == job || !takesEveryStep(writer) || write.getElided() ||
        write.getOnly() || write.getPadding()) {
      return failure();
    }
    // Between phases, one more array would be held for all of T.
    if (writer->getParentOp() != job->getParentOp() && !servesOnly(array, read)) return failure();
    covered += groups * unitsOf(write);
    const bool hasMask = beforeMask(write.getValue()) != write.getValue();
    origins.push_back({write, first - begin + copy.getOffset(), unmasked != copy.getValue() && !hasMask});
  }
  return success(covered == unitsOf(copy));
}

void writeAgain(Origin origin, ArrayOp rounded) {
  ImplicitLocOpBuilder builder(origin.write.getLoc(), origin.write);
  Value value = origin.write.getValue();
  if (origin.needsMask) {
    const Value active = ActiveOp::create(builder, nullptr);
    value =
        arith::SelectOp::create(builder, active, value, arith::ConstantOp::create(builder, builder.getF32FloatAttr(0)));
  }
  WriteOp::create(builder, value, rounded, origin.offset, nullptr, false, origin.write.getStride());
}

/// The rows of an array have no gaps between their blocks, and cuBLAS wants each block aligned.
bool suitsAnArray(BufferOp operand) {
  const int64_t depth = *operand.getDepth();
  return depth == operand.getWidth() || (schedule::libraryDepth(depth) == depth && operand.getWidth() % 16 == 0);
}

void roundAtOrigin(BufferOp operand) {
  if (!operand.getDepth() || operand.source() || !suitsAnArray(operand) ||
      !llvm::all_of(operand->getUsers(), llvm::IsaPred<WriteOp, ProductOp, AddOuterOp>)) {
    return;
  }
  const SmallVector<WriteOp> copies = writesTo(operand);
  SmallVector<Origin> origins;
  if (llvm::any_of(copies, [&](WriteOp copy) { return failed(addOrigins(copy, origins)); })) return;

  auto old = origins.front().write.getMemory().getDefiningOp<ArrayOp>();
  ImplicitLocOpBuilder builder(operand.getLoc(), old);
  auto rounded = ArrayOp::create(builder, operand.getLabel().rsplit("_operand").first.str() + "_rounded",
                                 operand.getWidth(), rnn::Rate::Step, nullptr, false, nullptr, false, 0, true, nullptr);
  for (const Origin& origin : origins) writeAgain(origin, rounded);

  auto tasks = copies.front()->getParentOfType<TasksOp>();
  builder.setInsertionPoint(tasks);
  auto whole = TasksOp::create(builder, operand.getWidth(), operand.getWidth(), tasks.getTile());
  builder.setInsertionPointToEnd(&whole.getRegion().emplaceBlock());
  WriteOp::create(builder, ReadOp::create(builder, rounded, 0, false), operand, 0, nullptr, /*elided=*/true);
  llvm::for_each(copies, eraseWrite);
}

void roundArrays(ProgramOp program, TargetAttr target) {
  if (!target.isGpu() || target.storageType().isF32()) return;
  const auto isRead = [](ArrayOp array) { return !llvm::all_of(array->getUsers(), llvm::IsaPred<WriteOp>); };
  const auto read = llvm::filter_to_vector(program.getOps<ArrayOp>(), isRead);
  for (JobOp job : allIn<JobOp>(program)) {
    if (job.isScan() || job.getAlong() || !takesEveryStep(job)) continue;
    for (BufferOp buffer : job.getOps<BufferOp>()) roundAtOrigin(buffer);
  }
  for (ArrayOp array : read) {
    if (array.getSlot() || isRead(array)) continue;
    llvm::for_each(writesTo(array), eraseWrite);
    array.erase();
  }
}

struct RoundArraysPass : impl::RoundArraysPassBase<RoundArraysPass> {
  void runOnOperation() override {
    if (failed(runStage(getOperation(), getArgument(), "form-phases", roundArrays))) signalPassFailure();
  }
};

}  // namespace
}  // namespace rnnc::lower
