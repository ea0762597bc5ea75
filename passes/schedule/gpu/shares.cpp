#include "passes/schedule/gpu/shares.h"

#include <numeric>

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

constexpr int64_t kChainsInFlight = 4;
constexpr int64_t kShortestSplitChain = 8;
// The tiles of one turn share their loads of the operand, but each takes registers.
constexpr int64_t kMostScatteredSums = 32;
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

TileAttr firstTileOf(JobOp scan) {
  StageOp stage = *scan.getOps<StageOp>().begin();
  return cast<TasksOp>(stage.getBody()->front()).getTile();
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

bool canScatter(ProductOp product) {
  BufferOp operand = product.buffer();
  TasksOp tasks = product.tasks();
  const int64_t width = tasks.getWidth();
  if (operand.getState() || product.getBlockRows() || tasks.segments() > 1 || operand.getWidth() != product.depth() ||
      product.depth() <= 2 * product.gateCount() * width) {
    return false;
  }
  Operation* before = tasks->getParentOp()->getPrevNode();
  if (isa_and_present<ExchangeOp>(before)) before = before->getPrevNode();
  int64_t written = 0;
  bool isFresh = false;
  for (Operation* user : operand->getUsers()) {
    if (user == product || isa<ExchangeOp>(user)) continue;
    auto write = dyn_cast<WriteOp>(user);
    if (!write || write.getTurn() || write.getOffset() % width != 0) return false;
    auto writer = cast<TasksOp>(write->getParentOp());
    if (writer.getWidth() != width || writer.segments() > 1 || !isa<JobOp>(writer->getParentOp()->getParentOp())) {
      return false;
    }
    written += width;
    isFresh |= writer->getParentOp() == before;
  }
  return isFresh && written == product.depth();
}

// A block without units would hear from nobody, and so nothing would keep it in step.
bool isScattered(ProductOp product) {
  auto job = product->getParentOfType<JobOp>();
  if (!job.getScatters()) return false;
  const int64_t tiles = product.tasks().tiles(), blocks = job.getBlocks();
  return ceilDiv(tiles, blocks) * (blocks - 1) < tiles && canScatter(product);
}

ProductOp scatteredReaderOf(BufferOp buffer) {
  if (!buffer.getDepth()) return nullptr;
  const auto found = llvm::find_if(buffer->getUsers(), llvm::IsaPred<ProductOp>);
  return found != buffer->user_end() && isScattered(cast<ProductOp>(*found)) ? cast<ProductOp>(*found) : nullptr;
}

ScatterShare::ScatterShare(ProductOp product, TargetAttr target) {
  TasksOp tasks = product.tasks();
  const TaskShare share(tasks);
  const int64_t width = tasks.getWidth(), step = stepDepth(tasks.getTile(), target);
  parts = product.depth() / width;
  units = share.tiles * share.units;
  const int64_t mostBefore = step - std::gcd(step, std::gcd(width, units));
  window = roundUp(mostBefore + units, step);
  hasZeros = window > units || width % units != 0;
}

ProductShare::ProductShare(ProductOp product, TargetAttr target) {
  const TileAttr tile = product.tasks().getTile();
  const TaskShare share(product.tasks());
  const int64_t unitsPerThread = tile.getUnits() == 16 ? 2 : 1;
  const bool mma = usesMma(tile, target);
  const int64_t rowGroups = ceilDiv(tile.getRows(), kMmaSequences);
  sumsPerGate = mma ? 4 * rowGroups : unitsPerThread * tile.getRows();
  if (isScattered(product)) {
    const ScatterShare scatter(product, target);
    const int64_t warps = product->getParentOfType<JobOp>().getWarps();
    const int64_t perWarp = ceilDiv(product.tasks().tiles(), warps);
    const int64_t registersPerTile = product.gateCount() * std::max(sumsPerGate, 4 * (mma ? 1 : unitsPerThread));
    turns = ceilDiv(perWarp, std::max<int64_t>(kMostScatteredSums / registersPerTile, 1));
    tiles = ceilDiv(perWarp, turns);
    slots = turns * warps;
    steps = scatter.parts * scatter.window / stepDepth(tile, target);
  } else {
    turns = share.turns;
    slots = share.tiles * share.slices;
    steps = paddedDepth(product, target) / stepDepth(tile, target) / tile.getSlices();
  }
  gates = tiles * product.gateCount();
  piecesPerStep = gates * (mma ? 1 : unitsPerThread);
  const bool independent = !mma && tile.getRows() > 1;
  chains = independent || steps < kShortestSplitChain ? 1 : std::max<int64_t>(1, kChainsInFlight / (gates * rowGroups));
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

int64_t rowsOf(JobOp scan) { return firstTileOf(scan).getRows(); }

// With several rows, all of a scan's tiles have the same units.
int64_t rowLanesOf(JobOp scan) { return rowsOf(scan) > 1 ? kWarpSize / firstTileOf(scan).getUnits() : 1; }

}  // namespace rnnc::schedule
