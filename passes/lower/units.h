// What the code of a unit does alike on both targets.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// Which of a place's copies a step of this parity reads or writes.
inline Int copyOf(kernel::PlaceAttr place, Int parity, bool writing) {
  return place.getCopies() == 1 ? 0 : writing ? 1 - parity : parity;
}

/// Where a group's part of a row begins.
inline Int offsetOf(kernel::Start start, Int group) { return group / start.share * start.stride + start.offset; }

inline Int offsetOf(kernel::ReadOp read, Int group) {
  return offsetOf({read.getOffset(), read.getStride(), read.getShare()}, group);
}

inline Int offsetOf(kernel::WriteOp write, Int group) {
  return offsetOf({write.getOffset(), write.getStride()}, group);
}

/// Where a unit finds its element of a `kernel.regrouped`.
struct Regrouped {
  Regrouped(Emitter& emit, kernel::RegroupedOp op, Int unit, Int group, Int now, Int length) : time(now) {
    const int64_t period = op->getParentOfType<kernel::JobOp>().getPeriod(), inner = op.getInner();
    const Int element = offsetOf({op.getOffset(), op.getStride(), op.getShare()}, group) + (op.getUniform() ? 0 : unit);
    if (period == 1) {
      const Int own = now % op.getInput().getDefiningOp<kernel::ArrayOp>().getPeriod();
      column = (element / inner * op.getSlots() + own) * inner + element % inner;
      return;
    }
    slot = element / inner % op.getSlots();
    time = now + slot;
    column = element / (inner * op.getSlots()) * inner + element % inner;
    exists = emit.less(slot, min(max(length - now, 0), period));
  }

  /// `slot` is how many steps after `now` it is.
  Int slot, time, column;
  /// Null is true.
  mlir::Value exists;
};

/// Writes each stage of a job's body, inside the loops that it has.
inline void forEachStage(Emitter& emit, mlir::Block& body, llvm::function_ref<void(kernel::StageOp)> write) {
  for (mlir::Operation& op : body) {
    if (auto stage = llvm::dyn_cast<kernel::StageOp>(op)) write(stage);
    if (auto loop = llvm::dyn_cast<kernel::LoopOp>(op))
      emit.loop("turn", 0, loop.getTurns(), 1, [&](Int) { forEachStage(emit, *loop.getBody(), write); });
  }
}

/// Whether a scan ends by copying this buffer to its state's array.
inline bool isWrittenBack(kernel::BufferOp buffer) {
  return buffer.getState() && !buffer.getDepth() && kernel::writesArray(buffer->getOpOperand(0));
}

/// A row may have several tokens, whose entries follow each other. This tells whether one serves all the units.
inline bool readsOneEntry(kernel::LookupOp lookup) {
  const int64_t units = lookup.getUniform() ? 1 : lookup->getParentOfType<kernel::TasksOp>().getWidth();
  return lookup.getOffset() % lookup.getWidth() + units <= lookup.getWidth();
}

/// The buffers that a stage or some tasks accumulate into.
inline llvm::SmallVector<kernel::BufferOp> foldsOf(mlir::Operation* scope) {
  return llvm::map_to_vector(kernel::allIn<kernel::AccumulateOp>(scope),
                             [](kernel::AccumulateOp op) { return op.getBuffer().getDefiningOp<kernel::BufferOp>(); });
}

inline rnn::Function functionOf(kernel::BufferOp fold) {
  return fold.getReduction() == rnn::Reduction::Sum ? rnn::Function::Add : rnn::Function::Max;
}

inline mlir::Value identityOf(Emitter& emit, kernel::BufferOp fold) {
  return emit.number(fold.getReduction() == rnn::Reduction::Sum ? 0 : -HUGE_VAL);
}

/// Whether a step is at that end of its sequence; without an end, whether it is inside.
inline mlir::Value isAt(Emitter& emit, std::optional<rnn::End> end, Int time, Int length) {
  if (!end) return emit.less(time, length);
  if (end == rnn::End::Last) return emit.equal(time + 1, length);
  const mlir::Value atStart = emit.equal(time, 0);
  return emit.both(atStart, emit.less(0, length));
}

/// Whether a write is made at this step. Null is true.
inline mlir::Value isDue(Emitter& emit, kernel::WriteOp write, Int time, Int length) {
  if (!write.getOnly()) return nullptr;
  auto array = write.getMemory().getDefiningOp<kernel::ArrayOp>();
  if (!array || !array.getPeriod()) return isAt(emit, write.getOnly(), time, length);
  const Int first = time / array.getPeriod() * array.getPeriod();
  return isAt(emit, write.getOnly(), time - first, min(length - first, array.getPeriod()));
}

}  // namespace rnnc::lower
