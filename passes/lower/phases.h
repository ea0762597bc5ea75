// The order of a program's jobs, and the place of its arrays.
//
// Jobs that can take time in the same order form a phase, which runs one chunk of steps after another. An array that
// stays inside a phase then needs only a chunk's memory, however long the sequences are.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

struct Phase {
  llvm::SmallVector<kernel::JobOp> jobs;
  /// Otherwise it is one job, which runs once for each sequence.
  bool perStep = false;
  std::optional<rnn::Direction> direction = {};
  /// It has scans in opposite directions that share a launch. Its chunks are those of the forward jobs, and the others
  /// take their mirror images.
  bool sideBySide = false;
};

/// Hands out parts of a block of memory.
class Arena {
 public:
  explicit Arena(int64_t alignment) : alignment_(alignment) {}

  int64_t take(int64_t size) { return std::exchange(bytes_, bytes_ + kernel::roundUp(size, alignment_)); }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t alignment_;
  int64_t bytes_ = 0;
};

/// What the addresses of arrays depend on.
struct Frame {
  Int steps, batch, lengths, packed;
  std::function<Int(int64_t slot)> tensor;
  /// The scratch memory for arrays, which holds `rows` sequences from `firstRow` on.
  Int arrays, firstRow, rows;
  /// The most steps in a chunk, and the bounds of this one.
  Int chunk, begin, end;
  /// The chunks that the scratch memory holds at once, and the place of this one among them.
  Int depth = 1, slot = 0;
  /// On a CPU: how many of `rows` have not ended before this chunk. They come first. Unless `order` is 0, it is the
  /// address of the sequence for each row of the batch, which the model's tensors go by and the scratch memory does
  /// not.
  Int liveRows = 0, order = 0;
};

class Phases {
 public:
  /// Takes the memory of the constant arrays from `packed`.
  Phases(kernel::ProgramOp program, Arena& packed);

  /// The jobs that depend on the weights alone.
  llvm::ArrayRef<kernel::JobOp> constantJobs() const { return constantJobs_; }
  llvm::ArrayRef<Phase> phases() const { return phases_; }

  /// The scratch memory of all the arrays.
  Int arrayBytes(const Frame& frame) const { return offsetOf(Extent::End, frame); }
  /// The parts of that which each sequence needs: once, for each step of a chunk, and for each step of the call.
  int64_t sequenceBytes() const { return extents_[static_cast<size_t>(Extent::Sequence)].bytes(); }
  int64_t chunkBytes() const { return extents_[static_cast<size_t>(Extent::Chunk)].bytes(); }
  int64_t wholeBytes() const { return extents_[static_cast<size_t>(Extent::Whole)].bytes(); }
  /// Whether a later chunk uses the same memory again.
  bool isInChunks(kernel::ArrayOp array) const { return !array.getSlot() && places_.at(array).first == Extent::Chunk; }

  /// Where step 0 of sequence 0 would be, even if that lies outside the part that is held.
  Int addressOf(kernel::ArrayOp array, const Frame& frame) const;

 private:
  enum class Extent { Sequence, Chunk, Whole, End, Packed };

  void order(llvm::SmallVector<kernel::JobOp> waiting);
  void place(kernel::ArrayOp array, Arena& packed);
  Int offsetOf(Extent extent, const Frame& frame) const;

  llvm::SmallVector<kernel::JobOp> constantJobs_;
  llvm::SmallVector<Phase> phases_;
  llvm::DenseMap<mlir::Operation*, size_t> phaseOf_;
  std::array<Arena, 3> extents_ = {Arena(1), Arena(1), Arena(1)};
  llvm::DenseMap<mlir::Operation*, std::pair<Extent, int64_t>> places_;
};

/// The elements from one row of an array to the next.
int64_t pitchOf(kernel::ArrayOp array);

/// The index of a row's first element, where an array with time holds `rows` sequences for each step.
Int rowIndex(kernel::ArrayOp array, Int time, Int sequence, Int rows);

/// Calls `body` for each chunk of a phase in its order, having set the frame's `begin` and `end`.
void forEachChunk(Emitter& emit, const Phase& phase, Frame frame, llvm::function_ref<void(const Frame&)> body);

/// The time of a scan's `step`-th step within the chunk from `begin` to `end`.
Int timeOf(kernel::JobOp scan, Int step, Int begin, Int end);

}  // namespace rnnc::lower
