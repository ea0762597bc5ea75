#include "passes/schedule/gpu/chunks/memory.h"

#include <deque>

#include "ir/rnn/contraction.h"
#include "passes/schedule/gpu/chunks/matrix_shape.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

struct Life {
  BufferOp buffer;
  size_t number = 0, first = 0, last = 0;
  int64_t uses = 0, pitch = 0, offset = 0, bytes = 0;

  bool overlaps(const Life& other) const { return first <= other.last && other.first <= last; }
};

/// The length of the rows that a product reads: the last coordinates, up to the first that changes sides.
int64_t rowLengthOf(const rnn::Contraction& contraction, const rnn::Access& access) {
  int64_t length = 1;
  std::optional<bool> lastIsFolded;
  for (const rnn::Coordinate& coordinate : llvm::reverse(access)) {
    if (!coordinate.steps.empty()) {
      const bool isFolded = coordinate.steps.rbegin()->first >= contraction.kept;
      if (isFolded != lastIsFolded.value_or(isFolded)) break;
      lastIsFolded = isFolded;
    }
    length *= coordinate.size;
  }
  return length;
}

using Lives = llvm::MapVector<Operation*, Life>;

void notePitches(const ChunkPiece& piece, Lives& lives) {
  const auto note = [&](Operation* buffer, int64_t pitch) {
    if (lives.contains(buffer) && lives[buffer].pitch == 0 && pitch % (2 * kRowGap) == 0) lives[buffer].pitch = pitch;
  };
  for (MatrixProduct product : MatrixProduct::allIn(piece.tasks)) {
    const auto contraction = rnn::Contraction::of(product.op.getContraction());
    for (const auto& [input, access] : llvm::zip(product.op.getInputs(), contraction.accesses))
      note(input.getDefiningOp(), rowLengthOf(contraction, access));
    for (Operation* buffer : llvm::concat<Operation* const>(piece.reads, piece.writes)) {
      if (cast<BufferOp>(buffer).getWidth() == TasksOp(piece.tasks).getWidth())
        note(buffer, std::max(product.shape.rows.stride, product.shape.columns.stride));
    }
  }
}

SmallVector<Life> livesIn(ArrayRef<ChunkMemory::Stage> stages) {
  Lives lives;
  for (const auto& [number, stage] : llvm::enumerate(stages)) {
    for (const ChunkPiece* piece : stage) {
      // A product reads its operands several times.
      const int64_t uses = MatrixProduct::allIn(piece->tasks).empty() ? 1 : 4;
      for (Operation* op : llvm::concat<Operation* const>(piece->reads, piece->writes)) {
        auto buffer = cast<BufferOp>(op);
        Life& life = lives.try_emplace(op, Life{buffer, lives.size(), buffer.getState() ? 0 : number}).first->second;
        life.last = buffer.getState() ? stages.size() - 1 : number;
        life.uses += uses;
      }
      notePitches(*piece, lives);
    }
  }
  return llvm::to_vector(llvm::make_second_range(lives));
}

/// Gives each, from the largest on, the lowest offset that is free all its life. Returns the bytes of them all.
int64_t pack(MutableArrayRef<Life> lives) {
  for (Life& life : lives)
    life.bytes = roundUp(4 * (withGaps(life.buffer.getWidth() - 1, life.pitch) + 1), kGpuLineBytes);
  llvm::sort(lives,
             [](const Life& a, const Life& b) { return std::pair(b.bytes, a.number) < std::pair(a.bytes, b.number); });
  int64_t bytes = 0;
  for (const auto& [count, life] : llvm::enumerate(lives)) {
    std::multimap<int64_t, int64_t> taken;
    for (const Life& other : lives.take_front(count)) {
      if (other.overlaps(life)) taken.emplace(other.offset, other.offset + other.bytes);
    }
    life.offset = 0;
    for (const auto& [begin, end] : taken) {
      if (begin < life.offset + life.bytes) life.offset = std::max(life.offset, end);
    }
    bytes = std::max(bytes, life.offset + life.bytes);
  }
  return bytes;
}

}  // namespace

ChunkMemory::ChunkMemory(ArrayRef<Stage> stages, TargetAttr target) {
  SmallVector<Life> shared = livesIn(stages), global;
  while ((sharedBytes = pack(shared)) > target.getSharedBytes()) {
    const Life top = *llvm::max_element(
        shared, [](const Life& a, const Life& b) { return a.offset + a.bytes < b.offset + b.bytes; });
    // Of the large ones that push it up, the one that is used least for the time that it takes room.
    const auto worth = [&](const Life& life) {
      return std::tuple(!life.overlaps(top), life.bytes < std::min(top.bytes, shared.front().bytes / 16),
                        life.bytes <= target.getSharedBytes(),
                        static_cast<double>(life.uses) / static_cast<double>(life.last - life.first + 1));
    };
    Life* evicted = llvm::min_element(shared, [&](const Life& a, const Life& b) { return worth(a) < worth(b); });
    global.push_back(*evicted);
    global.back().pitch = 0;
    shared.erase(evicted);
  }
  globalBytes = pack(global);
  for (const auto& [space, lives] :
       {std::pair(Space::Shared, ArrayRef(shared)), std::pair(Space::Rows, ArrayRef(global))}) {
    for (const Life& life : lives) {
      places[life.buffer] = PlaceAttr::get(target.getContext(), space, life.offset, life.bytes,
                                           Float32Type::get(target.getContext()), life.pitch, 0, 1);
    }
  }
}

ChunkMemory ChunkMemory::of(JobOp scan, TargetAttr target) {
  std::deque<ChunkPiece> pieces;
  SmallVector<Stage> stages;
  for (StageOp stage : scan.getOps<StageOp>()) {
    Stage& added = stages.emplace_back();
    for (TasksOp tasks : stage.getOps<TasksOp>()) added.push_back(&pieces.emplace_back(tasks));
  }
  return {stages, target};
}

}  // namespace rnnc::schedule
