#include "passes/schedule/gpu/shares.h"

#include <numeric>

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

constexpr int64_t kChainsInFlight = 4;
constexpr int64_t kShortestSplitChain = 8;
constexpr int64_t kSectorFloats = kSectorBytes / 4;
// About what a thread adds up in the time of the launch that more blocks may cost.
constexpr int64_t kTermsPerThread = 128;
constexpr int64_t kMostBlocksPerRow = 256, kMoreBlocksInScans = 4;

/// The elements between what neighbours on an axis read.
int64_t strideOf(const rnn::Access& access, size_t axis) {
  int64_t stride = 0;
  for (const rnn::Coordinate& coordinate : access) {
    stride = stride * coordinate.size + (coordinate.steps.contains(axis) ? coordinate.steps.at(axis) : 0);
  }
  return std::abs(stride);
}

/// Whether an operand's neighbours on a folded axis lie together, while those of neighbouring units lie apart.
bool readsRows(const rnn::Contraction& contraction, size_t axis) {
  return contraction.axes[axis] >= kSectorFloats && llvm::any_of(contraction.accesses, [&](const rnn::Access& access) {
           return strideOf(access, axis) == 1 &&
                  (contraction.kept == 0 || strideOf(access, contraction.kept - 1) >= kSectorFloats);
         });
}

int64_t lanesFor(TasksOp tasks, int64_t threads, int64_t leastForRows) {
  if (!tasks.getOps<FoldOp>().empty()) return 1;
  int64_t lanes = 1;
  for (ContractOp op : tasks.getOps<ContractOp>()) {
    if (op.terms() == 1) continue;
    const auto contraction = rnn::Contraction::of(op.getContraction());
    const size_t axis = sharedAxisOf(contraction);
    const int64_t wanted = std::max(threads / tasks.getWidth(), readsRows(contraction, axis) ? leastForRows : 1);
    // A shuffle takes as long as several terms.
    lanes = std::max(lanes, std::min({wanted, contraction.axes[axis], op.terms() / 4, kWarpSize}));
  }
  return static_cast<int64_t>(llvm::bit_floor<uint64_t>(lanes));
}

/// A warp holds runs of so many consecutive units, each of which begins at a multiple of it.
int64_t runOf(TasksOp tasks) {
  const TileAttr tile = tasks.getTile();
  auto job = tasks->getParentOfType<JobOp>();
  if (!job.isPersistent()) return lanesOf(tile) == 1 ? kWarpSize : 1;
  if (tile.getUnits() != kWarpSize || (tasks.segments() > 1 && tasks.getSegment() % kWarpSize != 0)) return 1;
  const TaskShare share(tasks);
  return kWarpSize * (job.getBlocks() > 1 ? std::gcd(share.turns, share.tiles) : share.turns);
}

}  // namespace

TaskShare::TaskShare(TasksOp tasks)
    : units(tasks.getTile().getUnits()), rows(tasks.getTile().getRows()), slices(tasks.getTile().getSlices()) {
  auto job = tasks->getParentOfType<JobOp>();
  tiles = ceilDiv(tasks.tiles(), job.getBlocks());
  turns = ceilDiv(tiles, job.getWarps());
  elements = ceilDiv(units * rows, kWarpSize);
  spread = static_cast<int64_t>(llvm::bit_floor<uint64_t>(std::min(slices, elements)));
  owners = std::min(tiles * spread, job.getWarps());
  held = turns * elements / spread;
}

ProductShare::ProductShare(ProductOp product, TargetAttr target) {
  const TileAttr tile = product.tasks().getTile();
  const int64_t unitsPerThread = tile.getUnits() == 16 ? 2 : 1, gates = product.gateCount();
  const bool mma = usesMma(tile, target);
  steps = paddedDepth(product, target) / stepDepth(tile, target) / tile.getSlices();
  piecesPerStep = gates * (mma ? 1 : unitsPerThread);
  sumsPerGate = mma ? 4 : unitsPerThread * tile.getRows();
  const bool independent = !mma && tile.getRows() > 1;
  chains = independent || steps < kShortestSplitChain ? 1 : std::max<int64_t>(1, kChainsInFlight / gates);
}

FoldShare::FoldShare(FoldOp fold) {
  const int64_t run = runOf(cast<TasksOp>(fold->getParentOp())), count = fold.getCount(), inner = fold.getInner();
  const auto linesUp = [](int64_t units) { return units % kWarpSize == 0 || kWarpSize % units == 0; };
  int64_t terms = linesUp(inner) ? std::clamp<int64_t>(run / inner, 1, count) : 1;
  while (terms > 1 && (count % terms != 0 || run % (terms * inner) != 0 || !linesUp(terms * inner))) --terms;
  parts = count / terms;
  span = terms * inner;
  tiles = terms > 1 ? ceilDiv(span, kWarpSize) : 1;
  sums = terms > 1 ? ceilDiv(inner, kWarpSize) : 1;
  shuffles = llvm::Log2_64(terms * sums / tiles);
}

FoldOp foldInto(BufferOp buffer) {
  const auto found = llvm::find_if(buffer->getUsers(), llvm::IsaPred<FoldOp>);
  return found == buffer->user_end() ? nullptr : cast<FoldOp>(*found);
}

int64_t storedWidth(BufferOp buffer) {
  const FoldOp fold = foldInto(buffer);
  return buffer.getWidth() * (fold ? FoldShare(fold).parts : 1);
}

size_t sharedAxisOf(const rnn::Contraction& contraction) {
  const auto folded = llvm::to_vector(llvm::seq(contraction.kept, contraction.axes.size()));
  return *llvm::max_element(folded, [&](size_t a, size_t b) {
    return std::pair(readsRows(contraction, a), contraction.axes[a]) <
           std::pair(readsRows(contraction, b), contraction.axes[b]);
  });
}

int64_t lanesFor(TasksOp tasks, int64_t threads) { return lanesFor(tasks, threads, 1); }

int64_t lanesForGlobal(TasksOp tasks, int64_t threads) { return lanesFor(tasks, threads, kSectorFloats); }

// A map has rows enough to fill the GPU with smaller blocks.
int64_t stepwiseWarps(JobOp job) { return job.isScan() ? kMostWarps : kMostWarps / 4; }

int64_t stepwiseBlocks(JobOp job) {
  const int64_t threads = stepwiseWarps(job) * kWarpSize;
  int64_t blocks = 1;
  for (TasksOp tasks : allIn<TasksOp>(job)) {
    // The partial results of a reduction are those of one block's warps.
    if (!tasks.getOps<AccumulateOp>().empty()) continue;
    int64_t terms = 0;
    for (ContractOp contraction : tasks.getOps<ContractOp>()) terms += contraction.terms() + 4;
    const int64_t useful = ceilDiv(tasks.getWidth() * lanesForGlobal(tasks, kMostBlocksPerRow * threads), threads);
    int64_t wanted = tasks.getWidth() * terms / (threads * kTermsPerThread);
    // Once the launches are paid for, a scan's few rows might as well fill the GPU.
    if (wanted > 1 && job.isScan()) wanted *= kMoreBlocksInScans;
    blocks = std::max(blocks, std::min(wanted, useful));
  }
  return std::min(blocks, ceilDiv(kMostBlocksPerRow, groupsAtOnce(job)));
}

int64_t stepDepth(TileAttr tile, TargetAttr target) {
  if (usesMma(tile, target)) return target.getPrecision() == Precision::Tf32 ? 8 : 16;
  return tile.getUnits() == kWarpSize ? 4 : 16;
}

int64_t paddedDepth(ProductOp product, TargetAttr target) {
  const TileAttr tile = product.tasks().getTile();
  return roundUp(product.depth(), stepDepth(tile, target) * tile.getSlices());
}

int64_t rowsOf(JobOp scan) {
  StageOp stage = *scan.getOps<StageOp>().begin();
  return cast<TasksOp>(stage.getBody()->front()).getTile().getRows();
}

}  // namespace rnnc::schedule
