// Turns a program into GPU kernels and the plan that launches them.
#include "mlir/IR/OperationSupport.h"
#include "passes/lower/gpu/schedules.h"
#include "passes/lower/gpu/weight_kernels.h"
#include "passes/lower/stages.h"
#include "passes/passes.h"
#include "passes/schedule/gpu/shares.h"
#include "passes/schedule/gpu/tilings.h"
#include "support/abi/plan.h"

namespace rnnc {
#define GEN_PASS_DEF_LOWERGPUPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

constexpr int64_t kLeastShareForChunks = 8;
// Checkpoints are there to save memory, which long chunks would take back, in the forward call too.
constexpr int64_t kBudgetWithCheckpoints = 64 << 20;

/// The most memory of any of some stepwise jobs: for each step of each sequence, for each sequence, and besides.
struct StepwiseBytes {
  int64_t perStep = 0, perSequence = 0, fixed = 0;

  void include(JobOp job) {
    const int64_t bytes = bytesIn(job, Space::Rows) * schedule::groupsAtOnce(job);
    if (job.getRate() == rnn::Rate::Step && !job.isScan()) {
      perStep = std::max(perStep, ceilDiv(bytes, job.getPeriod()));
    } else {
      perSequence = std::max(perSequence, bytes);
    }
    fixed = std::max(fixed, bytesIn(job, Space::Job));
  }
};

/// Of two scans side by side, the first stands for both.
SmallVector<JobOp> launchesIn(Operation* root) {
  return llvm::filter_to_vector(allIn<JobOp>(root),
                                [](JobOp job) { return job.getRate() != rnn::Rate::Constant && !job.getBeside(); });
}

/// Whether some steps keep a row of an array that no job with that period writes or reads.
bool hasCheckpoints(ProgramOp program) {
  return llvm::any_of(program.getOps<ArrayOp>(), [](ArrayOp array) {
    const auto takesChunks = [](Operation* user) { return user->getParentOfType<JobOp>().getPeriod() > 1; };
    return array.getPeriod() > 0 && llvm::none_of(array->getUsers(), takesChunks);
  });
}

class VariantWriter {
 public:
  VariantWriter(ProgramOp program, TargetAttr target, int64_t budget)
      : op_(program),
        budget_(budget),
        schedule_(program.getVariant().value_or("stepwise")),
        plan_(program.getContext()),
        streams_(streamsOf(program)),
        program_{program->getParentOfType<ModuleOp>(), target, ArrayMemory(program), program.getBackward()} {
    for (JobOp job : launchesIn(program)) stepwiseBytes_[job.getStream()].include(job);
  }

  void write() {
    int64_t minArch = 75, multiprocessors = 0;
    for (PackOp pack : op_.getOps<PackOp>()) {
      if (pack.getLayout()->isFragments() || pack.getLayout()->getElement().isBF16()) minArch = 80;
    }
    for (JobOp job : launchesIn(op_)) {
      minArch = std::max(minArch, schedule::oldestArchFor(job.getSchedule()));
      if (job.getSchedule() != Schedule::Grid) continue;
      multiprocessors = std::max(multiprocessors, job.getBlocks() * std::ssize(job.launch()));
    }
    func::FuncOp prepare = writePrepare(), measure = writeMeasure(), run = writeRun();
    plan_.setInsertionPointToEnd(program_.module.getBody());
    VariantOp::create(plan_, schedule_, prepare.getSymName(), measure.getSymName(), run.getSymName(),
                      bytesIn(op_, Space::Packed), minArch, bytesIn(op_, Space::Shared), op_.getMaxBatchAttr(),
                      op_.getBackward(), multiprocessors, op_.getExceptBatchesAttr());
  }

 private:
  func::FuncOp beginRoutine(StringRef name, unsigned results = 0) {
    const std::string symbol =
        fmt::format("{}{}_{}", program_.backward ? "backward_" : "", schedule_.str(), name.str());
    func::FuncOp routine = plan_.beginFunction(program_.module, symbol, kTensors + op_.getTensors(), results);
    auto argument = [this, routine](int64_t number) { return plan_.wrap(func::FuncOp(routine).getArgument(number)); };
    frame_ = {};
    frame_.steps = argument(kSteps);
    frame_.batch = frame_.rows = argument(kBatch);
    frame_.lengths = argument(kLengths);
    frame_.packed = argument(kPacked);
    frame_.arrays = argument(kScratch);
    frame_.tensor = [argument](int64_t slot) { return argument(kTensors + slot); };
    return routine;
  }

  func::FuncOp writePrepare() {
    func::FuncOp routine = beginRoutine("prepare");
    for (PackOp pack : op_.getOps<PackOp>()) emitPack(plan_, pack, program_, frame_);
    frame_.steps = frame_.batch = frame_.rows = 1;
    for (JobOp job : op_.getOps<JobOp>()) emitStepwiseJob(plan_, job, program_, frame_, packedAddress(job, frame_));
    func::ReturnOp::create(plan_);
    return routine;
  }

  Int bytesOfJobs(int64_t stream) const {
    const StepwiseBytes& stepwise = stepwiseBytes_[stream];
    Int bytes = frame_.batch * max(frame_.chunk * stepwise.perStep, stepwise.perSequence) + stepwise.fixed;
    for (JobOp job : launchesIn(op_)) {
      if (job.getStream() != stream || job.getSchedule() != Schedule::Grid) continue;
      bytes = max(bytes, gridBytes(job.launch(), frame_.batch));
    }
    return (bytes + (kGpuAlignment - 1)) / kGpuAlignment * kGpuAlignment;
  }

  /// Sets the frame's chunk, and returns the bytes of the jobs' own memory. That comes before the arrays, so that its
  /// addresses, which graphs hold, do not depend on T. Jobs share it unless their streams overlap.
  Int placeJobs() {
    const int64_t perStep = std::ranges::max(stepwiseBytes_, {}, &StepwiseBytes::perStep).perStep;
    // What is held for all of T comes off the budget, but cannot make the chunks so short that the call crawls.
    Int left = max(budget_ - frame_.steps * frame_.batch * program_.arrays.wholeBytes, budget_ / kLeastShareForChunks);
    if (hasCheckpoints(op_)) {
      left = min(left, kBudgetWithCheckpoints);
    }
    const Int rows = left / std::max<int64_t>(program_.arrays.chunkBytes + perStep, 1);
    Int steps = rows / max(frame_.batch, 1);
    if (const int64_t period = program_.arrays.period; period > 1) steps = max(steps / period, 1) * period;
    frame_.chunk = plan_.named(max(min(program_.arrays.wholePeriods(frame_.steps), steps), 1), "chunk");
    overlaps_ = overlapsAt(op_, frame_.steps, frame_.batch);
    Int bytes = bytesOfJobs(0);
    for (int64_t stream = 1; stream < streams_; ++stream) {
      jobOffsets_[stream] = bytes * overlaps_;
      bytes = max(bytes, jobOffsets_[stream] + bytesOfJobs(stream));
    }
    return bytes;
  }

  func::FuncOp writeMeasure() {
    func::FuncOp routine = beginRoutine("measure", streams_ > 1 ? 2 : 1);
    const Int jobs = placeJobs();
    SmallVector<Value> results = {plan_.valueOf(jobs + program_.arrays.bytes(frame_))};
    if (streams_ > 1) results.push_back(plan_.valueOf(overlaps_));
    func::ReturnOp::create(plan_, results);
    return routine;
  }

  func::FuncOp writeRun() {
    func::FuncOp routine = beginRoutine("run");
    jobMemory_ = frame_.arrays;
    frame_.arrays = jobMemory_ + placeJobs();
    for (PhaseOp phase : op_.getOps<PhaseOp>()) {
      forEachChunk(plan_, phase, frame_, [&](const Frame& chunk) { writeChunk(phase, chunk); });
    }
    func::ReturnOp::create(plan_);
    return routine;
  }

  void writeChunk(PhaseOp phase, const Frame& chunk) {
    for (JobOp job : launchesIn(phase)) {
      if (job.getReaders()) waitOn(job.getStream(), *job.getReaders());
    }
    if (!phase.getPieces()) return writeJobs(phase, chunk, chunk);

    // The chunk's steps, counted from 0, are cut as a call's are into chunks.
    Frame steps;
    steps.steps = chunk.end - chunk.begin;
    steps.chunk = plan_.named(
        max(program_.arrays.wholePeriods(pieceLength(*phase.getPieces(), steps.steps)), steps.steps * (1 - overlaps_)),
        "piece");
    forEachChunk(plan_, phase, steps, [&](const Frame& within) {
      Frame piece = chunk;
      piece.begin = plan_.named(chunk.begin + within.begin, "begin");
      piece.end = plan_.named(chunk.begin + within.end, "end");
      writeJobs(phase, chunk, piece);
    });
  }

  Stretch stretchOf(JobOp job, PhaseOp phase, const Frame& chunk, const Frame& piece) {
    Stretch stretch{program_, piece};
    stretch.program.chunkBegin = chunk.begin;
    if (!phase.getSideBySide() || job.order() != rnn::Direction::Reverse) return stretch;
    stretch.frame.begin = plan_.named(piece.steps - piece.end, "begin");
    stretch.frame.end = plan_.named(piece.steps - piece.begin, "end");
    stretch.program.chunkBegin = chunk.steps - chunk.end;
    return stretch;
  }

  void writeJobs(PhaseOp phase, const Frame& chunk, const Frame& piece) {
    for (JobOp job : launchesIn(phase)) {
      if (streams_ > 1) waitOn(job.getStream(), job.getAfter().value_or(ArrayRef<int64_t>()));
      const Int memory = jobMemory_ + jobOffsets_[job.getStream()];
      const auto stretches =
          llvm::map_to_vector<2>(job.launch(), [&](JobOp member) { return stretchOf(member, phase, chunk, piece); });
      if (job.getSchedule() == Schedule::Chunk) {
        emitChunkScan(plan_, job, stretches.front().program, stretches.front().frame, memory);
      } else if (job.isPersistent()) {
        emitPersistentScans(plan_, job.launch(), stretches, memory);
      } else {
        emitStepwiseJob(plan_, job, stretches.front().program, stretches.front().frame, memory);
      }
      if (job.getEvent()) RecordOp::create(plan_, *job.getEvent());
    }
  }

  void waitOn(int64_t stream, ArrayRef<int64_t> events) {
    UseStreamOp::create(plan_, stream);
    for (const int64_t event : events) WaitOp::create(plan_, event);
  }

  ProgramOp op_;
  int64_t budget_;
  StringRef schedule_;
  Emitter plan_;
  int64_t streams_;
  GpuProgram program_;
  Frame frame_;
  std::array<StepwiseBytes, plan::kMostStreams> stepwiseBytes_;
  /// In the routine being written: whether the streams overlap, the jobs' own memory, and each stream's part of it.
  Int overlaps_, jobMemory_;
  std::array<Int, plan::kMostStreams> jobOffsets_;
};

bool areSame(func::FuncOp a, func::FuncOp b) {
  auto attributesOf = [](func::FuncOp function) {
    NamedAttrList attributes(function->getAttrDictionary());
    attributes.erase(function.getSymNameAttrName());
    return attributes;
  };
  return attributesOf(a) == attributesOf(b) &&
         OperationEquivalence::isRegionEquivalentTo(&a.getBody(), &b.getBody(), OperationEquivalence::None);
}

// Variants differ in their scans, and have the same kernels for much of the rest.
void mergeEqualKernels(ModuleOp module) {
  DenseMap<Type, SmallVector<func::FuncOp>> kept;
  DenseMap<Attribute, StringAttr> renamed;
  for (func::FuncOp function : llvm::make_early_inc_range(module.getOps<func::FuncOp>())) {
    if (!function->hasAttr(kThreadsAttribute)) continue;
    SmallVector<func::FuncOp>& peers = kept[function.getFunctionType()];
    auto* same = llvm::find_if(peers, [&](func::FuncOp peer) { return areSame(peer, function); });
    if (same == peers.end()) {
      peers.push_back(function);
      continue;
    }
    renamed[function.getSymNameAttr()] = same->getSymNameAttr();
    function.erase();
  }
  for (LaunchOp launch : allIn<LaunchOp>(module)) {
    if (const StringAttr name = renamed.lookup(launch.getKernelAttr().getAttr())) launch.setKernel(name);
  }
}

struct LowerGpuPass : impl::LowerGpuPassBase<LowerGpuPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    const TargetAttr target = targetOf(module);
    if (target && (!target.isGpu() || module.getOps<ProgramOp>().empty())) {
      module.emitError("lower-gpu needs a program and a GPU target");
      return signalPassFailure();
    }
    const auto lower = [&](ProgramOp program, TargetAttr) {
      VariantWriter(program, target, budget).write();
      program.erase();
    };
    if (!target || failed(runStage(module, getArgument(), "make-exchanges", lower))) return signalPassFailure();
    tidy(module);
    mergeEqualKernels(module);
  }
};

}  // namespace
}  // namespace rnnc::lower
