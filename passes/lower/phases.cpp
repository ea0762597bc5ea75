#include "passes/lower/phases.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;
using rnn::Rate;

namespace {

/// The scans that share a launch, and the maps that serve them with their inputs.
DenseSet<Operation*> findSideBySide(ArrayRef<JobOp> jobs) {
  DenseSet<Operation*> found;
  for (JobOp job : jobs) {
    if (job.twin()) found.insert(job);
    if (!job.getServes()) continue;
    for (Operation* array : arraysWrittenBy(job)) {
      for (Operation* user : array->getUsers()) {
        auto reader = user->getParentOfType<JobOp>();
        if (isa<ReadOp>(user) && reader.twin() && reader.order() == job.order()) found.insert(job);
      }
    }
  }
  return found;
}

}  // namespace

Phases::Phases(ProgramOp program, Arena& packed) {
  SmallVector<JobOp> waiting;
  for (JobOp job : program.getOps<JobOp>()) (job.getRate() == Rate::Constant ? constantJobs_ : waiting).push_back(job);
  order(std::move(waiting));
  for (ArrayOp array : program.getOps<ArrayOp>()) {
    if (!array.getSlot()) place(array, packed);
  }
}

void Phases::order(SmallVector<JobOp> waiting) {
  const DenseSet<Operation*> sideBySide = findSideBySide(waiting);
  while (!waiting.empty()) {
    const JobOp first = waiting.front();
    Phase phase{.jobs = {}, .perStep = JobOp(first).getRate() == Rate::Step, .sideBySide = sideBySide.contains(first)};
    // Within a phase, a job can follow another only through an array with a value for each step of the same chunk.
    auto isReady = [&](JobOp job) {
      return llvm::all_of(arraysReadBy(job), [&](Operation* read) {
        auto array = cast<ArrayOp>(read);
        return array.getRate() == Rate::Constant || llvm::all_of(array->getUsers(), [&](Operation* user) {
                 if (!isa<WriteOp, BufferOp>(user) || job->isAncestor(user)) return true;
                 auto writer = user->getParentOfType<JobOp>();
                 if (!phaseOf_.contains(writer)) return false;
                 return phaseOf_.at(writer) < phases_.size() ||
                        (array.getRate() == Rate::Step && (!phase.sideBySide || writer.order() == job.order()));
               });
      });
    };
    auto joins = [&](JobOp job) {
      if (job.getBeside()) return phaseOf_.contains(job.twin());
      if (job == first) return true;
      if (!phase.perStep || job.getRate() != Rate::Step || !isReady(job)) return false;
      if (phase.sideBySide) return job.order() && (!job.twin() || isReady(job.twin()));
      return !sideBySide.contains(job) && (!job.order() || !phase.direction || job.order() == phase.direction);
    };
    llvm::erase_if(waiting, [&](JobOp job) {
      if (!joins(job)) return false;
      if (job.order() && !phase.sideBySide) phase.direction = job.order();
      phase.jobs.push_back(job);
      phaseOf_[job] = phases_.size();
      return true;
    });
    phases_.push_back(std::move(phase));
  }
}

void Phases::place(ArrayOp array, Arena& packed) {
  const int64_t bytes = pitchOf(array) * 4;
  if (array.getRate() == Rate::Constant) {
    places_[array] = {Extent::Packed, packed.take(bytes)};
    return;
  }
  const bool inOnePhase = llvm::all_equal(
      llvm::map_range(array->getUsers(), [&](Operation* user) { return phaseOf_.at(user->getParentOfType<JobOp>()); }));
  const Extent extent = array.getRate() == Rate::Sequence ? Extent::Sequence
                        : inOnePhase                      ? Extent::Chunk
                                                          : Extent::Whole;
  places_[array] = {extent, extents_[static_cast<size_t>(extent)].take(bytes)};
}

Int Phases::offsetOf(Extent extent, const Frame& frame) const {
  const std::array<Int, 3> steps = {1, frame.depth * frame.chunk, frame.steps};
  Int bytes = 0;
  for (size_t i = 0; i < static_cast<size_t>(extent); ++i) bytes = bytes + steps[i] * extents_[i].bytes();
  return bytes * frame.rows;
}

Int Phases::addressOf(ArrayOp array, const Frame& frame) const {
  if (array.getSlot()) return frame.tensor(*array.getSlot());
  const auto [extent, offset] = places_.at(array);
  if (extent == Extent::Packed) return frame.packed + offset;
  const Int steps = extent == Extent::Sequence ? 1 : extent == Extent::Chunk ? frame.chunk : frame.steps;
  const Int first = rowIndex(array, extent == Extent::Chunk ? frame.begin : 0, frame.firstRow, frame.rows);
  const Int slots = extent == Extent::Chunk ? frame.slot * chunkBytes() : 0;
  return frame.arrays + offsetOf(extent, frame) + steps * frame.rows * (slots + offset) - first * 4;
}

int64_t pitchOf(ArrayOp array) { return array.getSlot() ? array.getWidth() : roundUp(array.getWidth(), 16); }

Int rowIndex(ArrayOp array, Int time, Int sequence, Int rows) {
  if (array.getRate() == Rate::Constant) return 0;
  return (array.getRate() == Rate::Step ? time * rows + sequence : sequence) * pitchOf(array);
}

void forEachChunk(Emitter& emit, const Phase& phase, Frame frame, function_ref<void(const Frame&)> body) {
  if (!phase.perStep) return body(frame);
  emit.loop("done", 0, frame.steps, frame.chunk, [&](Int done) {
    const Int upTo = min(done + frame.chunk, frame.steps);
    const bool reverse = phase.direction == rnn::Direction::Reverse;
    frame.begin = emit.named(reverse ? frame.steps - upTo : done, "begin");
    frame.end = emit.named(reverse ? frame.steps - done : upTo, "end");
    body(frame);
  });
}

Int timeOf(JobOp scan, Int step, Int begin, Int end) {
  return scan.getDirection() == rnn::Direction::Reverse ? end - 1 - step : begin + step;
}

}  // namespace rnnc::lower
