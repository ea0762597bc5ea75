#include "passes/schedule/gpu/chunks/chunk_schedule.h"

#include "passes/schedule/gpu/chunks/matrix_shape.h"
#include "passes/schedule/gpu/chunks/memory.h"
#include "passes/schedule/gpu/shares.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

// Each thread can then have all the registers.
constexpr int64_t kWarps = 8;
// A buffer of no more than this is never worth a later stage.
constexpr int64_t kSmallBytes = 1024;
constexpr int64_t kBudgets = 8;

using Stage = ChunkMemory::Stage;

class Order {
 public:
  explicit Order(StageOp all) {
    for (TasksOp tasks : all.getOps<TasksOp>()) pieces_.emplace_back(tasks);
    for (const ChunkPiece& piece : pieces_) {
      for (Operation* buffer : piece.reads) readers_[buffer].push_back(&piece);
      for (Operation* buffer : piece.writes) writers_[buffer].push_back(&piece);
    }
    for (const ChunkPiece& piece : pieces_) {
      Stage& needs = needs_[&piece];
      for (Operation* buffer : piece.reads) {
        if (!isState(buffer)) needs.append(writers_[buffer]);
      }
      for (Operation* buffer : piece.writes) {
        if (isState(buffer)) needs.append(readers_[buffer]);
      }
      llvm::erase(needs, &piece);
    }
  }

  /// Each piece as early as it can be, unless that takes the live buffers past `budget`. One then goes ahead only if it
  /// is the next that any result needs, or frees as much as it takes.
  SmallVector<Stage> stages(int64_t budget) const {
    SmallVector<Stage> stages;
    DenseSet<const ChunkPiece*> done;
    DenseSet<Operation*> live;
    for (Stage waiting = byNeed(); !waiting.empty();) {
      Stage ready =
          llvm::filter_to_vector(waiting, [&](const ChunkPiece* piece) { return areIn(needs_.at(piece), done); });
      assert(!ready.empty() && "the pieces wait for each other");
      Stage& stage = stages.emplace_back();
      for (const ChunkPiece* piece : ready) {
        done.insert(piece);
        const int64_t taken = bytesOf(piece->writes, [&](Operation* buffer) { return !live.contains(buffer); });
        const int64_t freed =
            bytesOf(piece->reads, [&](Operation* buffer) { return areIn(readers_.at(buffer), done); });
        if (piece == ready.front() || taken <= std::max(freed, kSmallBytes) ||
            taken + bytesOf(live, [](Operation*) { return true; }) <= budget) {
          stage.push_back(piece);
          live.insert_range(piece->writes);
        } else {
          done.erase(piece);
        }
      }
      llvm::erase_if(waiting, [&](const ChunkPiece* piece) { return done.contains(piece); });
      for (const ChunkPiece* piece : stage) {
        for (Operation* buffer : piece->reads) {
          if (areIn(readers_.at(buffer), done)) live.erase(buffer);
        }
      }
    }
    return stages;
  }

 private:
  static bool isState(Operation* buffer) { return cast<BufferOp>(buffer).getState() != nullptr; }

  static bool areIn(const Stage& pieces, const DenseSet<const ChunkPiece*>& set) {
    return llvm::all_of(pieces, [&](const ChunkPiece* piece) { return set.contains(piece); });
  }

  template <typename Buffers>
  static int64_t bytesOf(const Buffers& buffers, function_ref<bool(Operation*)> counts) {
    int64_t bytes = 0;
    for (Operation* buffer : buffers)
      bytes += !isState(buffer) && counts(buffer) ? 4 * cast<BufferOp>(buffer).getWidth() : 0;
    return bytes;
  }

  /// Each piece just before the first that needs it, depth first from those that none needs.
  Stage byNeed() const {
    DenseSet<const ChunkPiece*> needed;
    for (const ChunkPiece& piece : pieces_) needed.insert_range(needs_.at(&piece));
    Stage pending;
    for (const ChunkPiece& piece : llvm::reverse(pieces_)) {
      if (!needed.contains(&piece)) pending.push_back(&piece);
    }
    SetVector<const ChunkPiece*> order;
    while (!pending.empty()) {
      // The latest heads the longest chain, and so goes first.
      const ChunkPiece* missing = nullptr;
      for (const ChunkPiece* each : needs_.at(pending.back()))
        missing = order.contains(each) ? missing : std::max(missing, each);
      missing ? pending.push_back(missing) : void(order.insert(pending.pop_back_val()));
    }
    return {order.begin(), order.end()};
  }

  std::vector<ChunkPiece> pieces_;
  DenseMap<Operation*, Stage> readers_, writers_;
  DenseMap<const ChunkPiece*, Stage> needs_;
};

/// The fewest stages that fit on the chip, or else those that leave least off it.
SmallVector<Stage> chooseStages(const Order& order, TargetAttr target) {
  SmallVector<Stage> best;
  int64_t least = INT64_MAX;
  for (int64_t share = kBudgets; share >= 0 && least > 0; --share) {
    SmallVector<Stage> stages = order.stages(target.getSharedBytes() * share / kBudgets);
    int64_t bytes = 0;
    for (const auto& [buffer, place] : ChunkMemory(stages, target).places)
      bytes += place.getSpace() == Space::Shared ? 0 : place.getBytes();
    if (bytes < least) std::tie(best, least) = std::pair(std::move(stages), bytes);
  }
  return best;
}

}  // namespace

bool suitsChunkSchedule(JobOp job) {
  const auto multiplies = [](ContractOp op) { return op.getInputs().size() > 1 && op.terms() > 1; };
  return job.isScan() && job.getPeriod() > 1 && !job.getUnfused() && allIn<ProductOp>(job).empty() &&
         allIn<LoopOp>(job).empty() && allIn<FoldOp>(job).empty() && llvm::any_of(allIn<ContractOp>(job), multiplies);
}

void scheduleChunks(JobOp scan, TargetAttr target) {
  scan.setSchedule(Schedule::Chunk);
  scan.setWarps(kWarps);
  StageOp all = cutIntoPieces(scan);
  const Order order(all);
  OpBuilder builder(all);
  for (const Stage& pieces : chooseStages(order, target)) {
    Block& stage = StageOp::create(builder, all.getLoc()).getRegion().emplaceBlock();
    for (const ChunkPiece* piece : pieces) {
      TasksOp tasks = piece->tasks;
      tasks->moveBefore(&stage, stage.end());
      const int64_t lanes = MatrixProduct::allIn(tasks).empty() ? lanesForGlobal(tasks, kWarps * kWarpSize) : 1;
      tasks.setTileAttr(TileAttr::get(scan.getContext(), kWarpSize / lanes, 1, 1));
    }
  }
  all.erase();
}

}  // namespace rnnc::schedule
