#include "passes/lower/cpu/job_memory.h"

#include "passes/lower/cpu/elements.h"
#include "passes/lower/cpu/lone_sequence.h"
#include "passes/lower/cpu/products.h"

namespace rnnc::lower {

using namespace kernel;

namespace {

// Enough rows to pay for fetching a panel of weights from any cache, as long as their buffers stay near L2.
constexpr int64_t kMostRows = 96;
constexpr int64_t kFewestRows = 6;
constexpr int64_t kBufferBytes = 1 << 20;
// Shorter rows are copied sooner than each group of them is looked up.
constexpr int64_t kLeastDepthInPlace = 32;
// More sums than this read the rows often enough to gain from a compact copy. In int8 the bytes are that copy.
constexpr int64_t kMostSumsInPlace = 128;

}  // namespace

int64_t CpuJobMemory::pitchOf(BufferOp buffer) {
  // An outer product reads a whole vector past a ragged block, and walks down the rows. Those are then an odd number
  // of cache lines apart, so that they fall into all the cache's sets.
  if (llvm::any_of(buffer->getUsers(), llvm::IsaPred<AddOuterOp>)) {
    return roundUp(buffer.getWidth() + (*buffer.getDepth() % 16 == 0 ? 0 : 15), 16) | 16;
  }
  const int64_t pitch = roundUp(buffer.getWidth(), 16);
  // Rows that are 1 KiB apart would fall into few cache sets.
  return pitch % 256 == 0 ? pitch + 16 : pitch;
}

ReadOp CpuJobMemory::sourceInPlace(BufferOp operand, TargetAttr target) {
  auto job = operand->getParentOfType<JobOp>();
  const bool rounds = target.getPrecision() != Precision::F32 && target.getPrecision() != Precision::Int8;
  if (job.isScan() || job.getUnfused() || rounds || operand.getDepth().value_or(0) < kLeastDepthInPlace) return {};
  llvm::SmallVector<mlir::Operation*> others;
  int64_t sums = 0;
  for (mlir::Operation* user : operand->getUsers()) {
    if (auto product = dyn_cast<ProductOp>(user)) {
      sums += product.gateCount() * product.tasks().getWidth();
    } else {
      others.push_back(user);
    }
  }
  if (sums > kMostSumsInPlace && target.getPrecision() != Precision::Int8) return {};
  auto write = others.size() == 1 ? dyn_cast<WriteOp>(others.front()) : nullptr;
  if (!write || write.getOnly() || write->getParentOfType<TasksOp>().getWidth() != operand.getWidth()) return {};
  auto read = write.getValue().getDefiningOp<ReadOp>();
  auto array = read && !read.getUniform() ? read.getMemory().getDefiningOp<ArrayOp>() : nullptr;
  return array && !arraysWrittenBy(job).contains(array) ? read : nullptr;
}

CpuJobMemory::CpuJobMemory(JobOp job, TargetAttr target) {
  int64_t rowBytes = 1;
  for (BufferOp buffer : job.getOps<BufferOp>()) rowBytes += buffer.copies() * pitchOf(buffer) * 4;
  if (job.getRate() != rnn::Rate::Constant) {
    rows = std::clamp(kBufferBytes / rowBytes / kFewestRows * kFewestRows, kFewestRows, kMostRows);
  }
  if (const auto chunk = loneSequenceChunk(job)) {
    rows = job.getRate() == rnn::Rate::Step && !job.isScan() ? std::min(rows, *chunk) : 1;
  }
  for (BufferOp buffer : job.getOps<BufferOp>()) {
    const int64_t copies = sourceInPlace(buffer, target) ? 0 : buffer.copies();
    offsets[buffer] = buffer.getReduction() ? own.take(2 * rows * 4) : shared.take(copies * rows * pitchOf(buffer) * 4);
    if (buffer.getDepth() && target.getPrecision() == Precision::Int8) {
      quantized[buffer] = own.take(rows * QuantizedOperand(buffer).rowWords() * 4);
    }
  }
  rowTable = own.take(4 * rows * 8);

  // Tasks run one after another, so their sums can lie in the same place.
  int64_t most = 0;
  for (TasksOp tasks : allIn<TasksOp>(job)) {
    Arena sums(128);
    for (ProductOp product : tasks.getOps<ProductOp>()) {
      offsets[product] = own.bytes() + sums.take(rows * CpuProduct::rowPitch(product, target) * 4);
    }
    most = std::max(most, sums.bytes());
  }
  own.take(most);
}

}  // namespace rnnc::lower
