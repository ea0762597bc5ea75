// Where a CPU keeps a job's values.
#include "passes/lower/cpu/additions.h"
#include "passes/lower/cpu/channels.h"
#include "passes/lower/cpu/contraction_tiles.h"
#include "passes/lower/cpu/direct_tiles.h"
#include "passes/lower/cpu/narrow_additions.h"
#include "passes/lower/cpu/products.h"
#include "passes/lower/stages.h"
#include "support/abi/cpu_entry_points.h"
#include "support/abi/task_graph.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using tasks::kRowsInHand;
using tasks::kTileRows;

constexpr int64_t kAlignment = CpuEntryPoints::kAlignment;
// The buffers of the rows in hand should stay near L2.
constexpr int64_t kBufferBytes = 1 << 20;
// So should a chunk's arrays, but a chunk must also pay for bringing each job's weights back.
constexpr int64_t kChunkBytes = 256 << 10;

int64_t pitchOf(BufferOp buffer) {
  // An outer product reads a whole vector past a ragged block, and walks down the rows. Those are then an odd number
  // of cache lines apart, so that they fall into all the cache's sets.
  if (llvm::any_of(buffer->getUsers(), llvm::IsaPred<AddOuterOp>)) {
    return roundUp(buffer.getWidth() + (*buffer.getDepth() % 16 == 0 ? 0 : 15), 16) | 16;
  }
  const int64_t pitch = roundUp(buffer.getWidth(), 16);
  // Rows that are 1 KiB apart would fall into few cache sets.
  return pitch % 256 == 0 ? pitch + 16 : pitch;
}

int64_t rowsInHand(JobOp job) {
  // With no weights to share among rows, one row's states stay nearest.
  if (job.getRate() == rnn::Rate::Constant || (job.isScan() && job.getGroups() && allIn<ProductOp>(job).empty()))
    return 1;
  int64_t rowBytes = 1;
  for (BufferOp buffer : job.getOps<BufferOp>()) rowBytes += copiesOf(buffer) * pitchOf(buffer) * 4;
  const int64_t group = allIn<ProductOp>(job).empty() && job.getOps<AddOuterOp>().empty() ? 1 : kTileRows;
  const int64_t rows = std::clamp(kBufferBytes / rowBytes / group * group, group, kRowsInHand);
  auto program = job->getParentOfType<ProgramOp>();
  if (!program.getLoneChunk()) return rows;
  const int64_t steps = job.getRate() == rnn::Rate::Step && !job.isScan() ? *program.getLoneChunk() : 1;
  return std::min(rows, steps * channelsOf(program));
}

/// A job with several axes has many buffers, each for a stage or two. They share one row of memory, and take turns at
/// its parts, so that even a lone row finds them in L1.
void placeInTurns(JobOp job, ArrayRef<BufferOp> buffers) {
  struct Use {
    BufferOp buffer;
    int64_t first = INT64_MAX, last = 0, begin = 0, end = 0;
  };
  DenseMap<Operation*, int64_t> numbers;
  for (Operation& op : *job.getBody()) numbers.try_emplace(&op, numbers.size());
  std::vector<Use> uses;
  for (BufferOp buffer : buffers) {
    Use& use = uses.emplace_back(Use{buffer});
    for (Operation* user : buffer->getUsers()) {
      const int64_t number = numbers.at(job.getBody()->findAncestorOpInBlock(*user));
      use.first = std::min(use.first, number);
      use.last = std::max(use.last, number);
    }
  }
  std::ranges::sort(uses, {}, [&](const Use& use) { return std::pair(use.first, numbers.at(use.buffer)); });
  int64_t pitch = 0;
  std::map<int64_t, const Use*> live;
  for (Use& use : uses) {
    std::erase_if(live, [&](const auto& entry) { return entry.second->last < use.first; });
    const int64_t width = roundUp(use.buffer.getWidth(), kFloatsPerLine);
    for (auto other = live.begin(); other != live.end() && other->first < use.begin + width; ++other)
      use.begin = other->second->end;
    use.end = use.begin + width;
    live[use.begin] = &use;
    pitch = std::max(pitch, use.end | kFloatsPerLine);
  }
  const int64_t start = bytesIn(job, Space::Team), bytes = roundUp(4 * job.getRows() * pitch, kAlignment);
  for (const Use& use : uses) {
    addPlace(use.buffer, PlaceAttr::get(job.getContext(), Space::Team, start + 4 * use.begin, bytes - 4 * use.begin,
                                        Float32Type::get(job.getContext()), pitch, 0, 1));
  }
}

}  // namespace

int64_t placeCpuJob(JobOp job, TargetAttr target) {
  const Type f32 = Float32Type::get(job.getContext());
  const int64_t rows = rowsInHand(job);
  job.setRows(rows);
  Arena team(Space::Team, kAlignment), own(Space::Own, kAlignment);
  const bool hasAxes = !allIn<ContractOp>(job).empty();
  SmallVector<BufferOp> passing;
  for (BufferOp buffer : job.getOps<BufferOp>()) {
    if (buffer.getReduction()) {
      own.place(buffer, 2 * rows * 4);  // The member's partial results, and then the totals.
    } else if (hasAxes && !buffer.getState() && !buffer.getDepth()) {
      passing.push_back(buffer);
    } else if (!buffer.source()) {
      team.place(buffer, copiesOf(buffer) * rows * pitchOf(buffer) * 4, f32, pitchOf(buffer), 0, copiesOf(buffer));
    }
    if (const int64_t bytes = NarrowOperand::bytesOf(buffer)) own.place(buffer, bytes);
  }
  placeInTurns(job, passing);
  own.place(job, rows * kRowTableColumns * 8);
  // A member that takes groups is a team by itself.
  if (job.isScan() && job.getGroups()) own.place(*job.getOps<StageOp>().begin(), bytesIn(job, Space::Team));
  for (TasksOp tasks : allIn<TasksOp>(job)) {
    // Tasks run one after another, so their sums can lie in the same place.
    Arena sums = own;
    if (const auto tiled = schedule::TiledContraction::in(tasks)) {
      sums.place(&tasks.getBody()->front(),
                 hasDirectTiles(*tiled, target) ? directTileBytes(target) : ownBytesOf(*tiled, target));
    }
    for (ProductOp product : tasks.getOps<ProductOp>()) {
      const int64_t columns = tasks.getTile().getUnits() / target.getLanes() * product.gateCount();
      const int64_t pitch =
          roundUp(roundUp(columns, stripOf(product, target)), product.gateCount()) * target.getLanes();
      sums.place(product, ownBytesOf(product, sumRowsOf(tasks), pitch), f32, pitch);
    }
  }
  for (AddOuterOp outer : job.getOps<AddOuterOp>()) {
    if (const int64_t bytes = narrowOuterBytes(outer)) Arena(own).place(outer, bytes);
  }
  return bytesIn(job, Space::Team) + bytesIn(job, Space::Own);
}

void placeCpuProgram(ProgramOp program) {
  Arena copies(Space::Gradients, kAlignment);
  for (ArrayOp array : program.getOps<ArrayOp>()) {
    if (!array.getGradient() || array->use_empty()) continue;
    copies.place(array, tasks::countsOffset(*array.getEntries() * array.getWidth()) + 8 * countedGroupsOf(array));
  }
  const int64_t fitting = kChunkBytes / std::max<int64_t>(bytesIn(program, Space::Chunk), 1);
  program.setChunkRows(std::clamp(fitting / kRowsInHand * kRowsInHand, kRowsInHand, tasks::kMostChunkRows));
}

}  // namespace rnnc::lower
