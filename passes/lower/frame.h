// The addresses of arrays, and the chunks of time in which a phase runs.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

constexpr int64_t kGpuAlignment = 256;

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

/// The scratch memory of a program's arrays, which have their places.
struct ArrayMemory {
  explicit ArrayMemory(kernel::ProgramOp program);

  Int bytes(const Frame& frame) const;
  /// Rounds up.
  Int wholePeriods(Int steps) const { return (steps + (period - 1)) / period * period; }
  /// Where step 0 of sequence 0 would be, even if that lies outside the part that is held.
  Int addressOf(kernel::ArrayOp array, const Frame& frame) const;

  /// What each sequence needs: once, for each step of a chunk, and for each step of the call.
  int64_t sequenceBytes, chunkBytes, wholeBytes;
  /// Memory is held for whole runs of this many steps.
  int64_t period;
};

/// The address of what has a place among the packed weights.
inline Int packedAddress(mlir::Operation* op, const Frame& frame) {
  return frame.packed + kernel::placeOf(op, kernel::Space::Packed).getOffset();
}

/// The elements from one row of an array to the next.
int64_t pitchOf(kernel::ArrayOp array);

/// The index of a row's first element, where an array with time holds `rows` sequences for each step.
Int rowIndex(kernel::ArrayOp array, Int time, Int sequence, Int rows);

/// Calls `body` for each chunk of a phase in its order, having set the frame's `begin` and `end`. The short chunk
/// comes last; but in a program with a period, chunks begin at multiples of the frame's `chunk` in either direction.
void forEachChunk(Emitter& emit, kernel::PhaseOp phase, Frame frame, llvm::function_ref<void(const Frame&)> body);

/// The steps in each of the `pieces` that a wavefront cuts a chunk into.
inline Int pieceLength(llvm::ArrayRef<int64_t> pieces, Int steps) {
  return max((steps + (pieces[1] - 1)) / pieces[1], pieces[0]);
}

/// 1 if the program's streams overlap in such a call, else 0.
Int overlapsAt(kernel::ProgramOp program, Int steps, Int batch);

/// The step whose row of its states' arrays a scan that replays starts the chunk from.
Int checkpointOf(kernel::JobOp scan, Int begin, Int end, Int length);

/// The steps that a job takes from `begin` to `end`.
inline Int stepsOf(kernel::JobOp job, Int begin, Int end) {
  return (end - begin + (job.getPeriod() - 1)) / job.getPeriod();
}

/// The time of a scan's `step`-th step within the chunk from `begin` to `end`.
Int timeOf(kernel::JobOp scan, Int step, Int begin, Int end);

}  // namespace rnnc::lower
