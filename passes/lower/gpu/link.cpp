#include "passes/lower/gpu/link.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;
using schedule::kPieceBytes;

Int copyOf(BufferOp buffer, Int parity, bool writing) {
  if (placeOf(buffer, Space::Shared).getCopies() == 1) return 0;
  return writing && buffer.getState() ? 1 - parity : parity;
}

Link::Link(const TileMemory& memory, const WarpTiles& tiles, JobOp scan, schedule::Transfer transfer)
    : memory_(memory),
      emit_(memory.kernel.emit()),
      tiles_(tiles),
      transfer_(std::move(transfer)),
      blocks_(scan.getBlocks()),
      threads_(scan.getWarps() * kWarpSize),
      thread_(memory.kernel.thread()),
      rank_(tiles.rank()),
      uses_(emit_.local("uses", emit_.getIndexType(), 1)),
      turns_(transfer_.runs.size()) {
  emit_.store(emit_.valueOf(3), uses_, 0);
}

// Once the barrier is passed, a quicker thread may write the next turn's number.
void Link::begin(Int parity) {
  emit_.store(emit_.valueOf((use() + 1) % 4), uses_, 0);
  for (auto [run, turn] : llvm::zip(transfer_.runs, turns_)) {
    if (!run.turn) continue;
    const Int index = copyOf(run.turn, parity, false) * placeOf(run.turn, Space::Shared).elements();
    const Value number = emit_.load(memory_.of(run.turn, run.turn.getLabel(), emit_.getF32Type()), index);
    turn = emit_.named(emit_.asIndex(number), "own_turn");
  }
}

Link::Range Link::rangeOf(size_t run, int64_t grain, Int parity) {
  const schedule::Run& of = transfer_.runs[run];
  BufferOp buffer = of.buffer;
  const PlaceAttr shape = placeOf(buffer, Space::Shared);
  const auto start = [&](Int rank) { return of.start(rank, turns_[run]) / grain; };
  return {.run = of,
          .grain = grain,
          .memory = memory_.of(buffer, buffer.getLabel().str() + "_pieces", pieceType(grain)),
          .base = copyOf(buffer, parity, true) * (shape.getBytes() / shape.getCopies() / grain),
          .first = start(0),
          .last = start(blocks_),
          .ownFirst = emit_.named(start(rank_), "own_first"),
          .ownLast = emit_.named(start(rank_ + 1), "own_last")};
}

// Neighbours take 16 bytes of each line in turn, which lie in different banks.
void Link::forEachOwn(const Range& range, Int end, int64_t most, int64_t copies,
                      function_ref<void(Int, Int, Int)> body) {
  const int64_t together = kPieceBytes / range.grain, lines = range.run.lines;
  const int64_t perCopy = ceilDiv(most, kPieceBytes) * lines * together, count = perCopy * copies;
  emit_.unrolled("i", 0, ceilDiv(count, threads_), [&](Int i) {
    const Int number = thread_ + i * threads_, piece = copies > 1 ? number % perCopy : number;
    const Int column = emit_.named(range.ownFirst + piece / (together * lines) * together + piece % together, "column");
    const Value exists = count % threads_ != 0 ? emit_.less(number, count) : nullptr;
    emit_.when(emit_.both(exists, emit_.less(column, end)),
               [&] { body(piece / together % lines, column, copies > 1 ? number / perCopy : 0); });
  });
}

Type Link::pieceType(int64_t bytes) const {
  const Type word = emit_.getF32Type();
  return bytes == 4 ? word : VectorType::get({bytes / 4}, word);
}

}  // namespace rnnc::lower
