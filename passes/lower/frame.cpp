#include "passes/lower/frame.h"

#include "passes/lower/writes.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;
using rnn::Rate;

ArrayMemory::ArrayMemory(ProgramOp program)
    : sequenceBytes(bytesIn(program, Space::Sequence)),
      chunkBytes(bytesIn(program, Space::Chunk)),
      wholeBytes(bytesIn(program, Space::Whole)),
      period(periodOf(program)) {}

Int ArrayMemory::bytes(const Frame& frame) const {
  return (sequenceBytes + frame.depth * frame.chunk * chunkBytes + wholePeriods(frame.steps) * wholeBytes) * frame.rows;
}

Int ArrayMemory::addressOf(ArrayOp array, const Frame& frame) const {
  if (array.getSlot()) return frame.tensor(*array.getSlot());
  if (placeOf(array, Space::Packed)) return packedAddress(array, frame);
  auto within = [&](PlaceAttr place, Int before, Int steps, Int slots, Int begin) {
    const Int first = rowIndex(array, begin, frame.firstRow, frame.rows);
    return frame.arrays + before * frame.rows + steps * frame.rows * (slots + place.getOffset()) -
           first * elementBytesOf(array);
  };
  if (const PlaceAttr place = placeOf(array, Space::Sequence)) return within(place, 0, 1, 0, 0);
  if (const PlaceAttr place = placeOf(array, Space::Chunk)) {
    return within(place, sequenceBytes, frame.chunk, frame.slot * chunkBytes, frame.begin);
  }
  return within(placeOf(array, Space::Whole), sequenceBytes + frame.depth * frame.chunk * chunkBytes,
                wholePeriods(frame.steps), 0, 0);
}

int64_t pitchOf(ArrayOp array) { return array.getSlot() ? array.getWidth() : roundUp(array.getWidth(), 16); }

Int rowIndex(ArrayOp array, Int time, Int sequence, Int rows) {
  if (array.getRate() == Rate::Constant) return 0;
  if (array.getPeriod()) time = time / array.getPeriod();
  return (array.getRate() == Rate::Step ? time * rows + sequence : sequence) * pitchOf(array);
}

void forEachChunk(Emitter& emit, PhaseOp phase, Frame frame, function_ref<void(const Frame&)> body) {
  if (phase.getRate() != Rate::Step) return body(frame);
  const bool reverse = phase.getDirection() == rnn::Direction::Reverse;
  const bool isAligned = periodOf(phase->getParentOfType<ProgramOp>()) > 1;
  emit.loop("done", 0, frame.steps, frame.chunk, [&](Int done) {
    if (reverse && isAligned) {
      frame.begin = emit.named((frame.steps - 1 - done) / frame.chunk * frame.chunk, "begin");
      frame.end = emit.named(min(frame.begin + frame.chunk, frame.steps), "end");
      return body(frame);
    }
    const Int upTo = min(done + frame.chunk, frame.steps);
    frame.begin = emit.named(reverse ? frame.steps - upTo : done, "begin");
    frame.end = emit.named(reverse ? frame.steps - done : upTo, "end");
    body(frame);
  });
}

Int overlapsAt(ProgramOp program, Int steps, Int batch) {
  if (!program.getLeastSteps()) return 0;
  return max(min(min(steps - (*program.getLeastSteps() - 1), (*program.getMostBatch() + 1) - batch), 1), 0);
}

Int checkpointOf(JobOp scan, Int begin, Int end, Int length) {
  return scan.getDirection() == rnn::Direction::Reverse ? max(min(end, length) - 1, begin) : begin;
}

Int timeOf(JobOp scan, Int step, Int begin, Int end) {
  const int64_t period = scan.getPeriod();
  if (scan.getDirection() == rnn::Direction::Forward) return begin + step * period;
  return (end - 1) / period * period - step * period;
}

}  // namespace rnnc::lower
