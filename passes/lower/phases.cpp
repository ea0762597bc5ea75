#include "passes/lower/phases.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;
using rnn::Rate;

namespace {

bool sharesLaunch(JobOp job) {
  auto next = dyn_cast_or_null<JobOp>(job->getNextNode());
  return job.getBeside() || (next && next.getBeside());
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
  // Within a phase, a job can follow another only through an array with a value for each step.
  auto isReady = [&](JobOp job) {
    return llvm::all_of(arraysReadBy(job), [&](Operation* read) {
      auto array = cast<ArrayOp>(read);
      return array.getRate() == Rate::Constant || llvm::all_of(array->getUsers(), [&](Operation* user) {
               if (!isa<WriteOp, BufferOp>(user) || job->isAncestor(user)) return true;
               const auto writer = phaseOf_.find(user->getParentOfType<JobOp>());
               return writer != phaseOf_.end() && (writer->second < phases_.size() || array.getRate() == Rate::Step);
             });
    });
  };
  while (!waiting.empty()) {
    if (sharesLaunch(waiting.front())) {
      phases_.push_back({.jobs = {waiting[0], waiting[1]}, .perStep = true, .sideBySide = true});
      for (JobOp job : phases_.back().jobs) phaseOf_[job] = phases_.size() - 1;
      waiting.erase(waiting.begin(), waiting.begin() + 2);
      continue;
    }
    Phase phase{.jobs = {}, .perStep = waiting.front().getRate() == Rate::Step};
    llvm::erase_if(waiting, [&](JobOp job) {
      const bool agrees =
          !job.isScan() || (!sharesLaunch(job) && (!phase.direction || job.getDirection() == phase.direction));
      if (!phase.jobs.empty() && !(phase.perStep && job.getRate() == Rate::Step && agrees && isReady(job)))
        return false;
      if (job.isScan()) phase.direction = job.getDirection();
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
  const bool inChunks = inOnePhase && llvm::none_of(array->getUsers(), [](Operation* user) {
                          return sharesLaunch(user->getParentOfType<JobOp>());
                        });
  const Extent extent = array.getRate() == Rate::Sequence ? Extent::Sequence : inChunks ? Extent::Chunk : Extent::Whole;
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
  const Int chunk = phase.sideBySide ? max(frame.steps, 1) : frame.chunk;
  emit.loop("done", 0, frame.steps, chunk, [&](Int done) {
    const Int upTo = min(done + chunk, frame.steps);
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
