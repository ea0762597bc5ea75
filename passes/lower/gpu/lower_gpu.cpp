// Turns a program into GPU kernels and the plan that launches them.
#include "mlir/IR/OperationSupport.h"
#include "passes/lower/gpu/overlap.h"
#include "passes/lower/gpu/schedules.h"
#include "passes/lower/gpu/weights.h"
#include "passes/passes.h"

namespace rnnc {
#define GEN_PASS_DEF_LOWERGPUPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

constexpr int64_t kAlignment = 256;
constexpr int64_t kLeastShareForChunks = 8;

/// The most memory of any of some stepwise jobs: for each step of each sequence, for each sequence, and besides.
struct StepwiseBytes {
  int64_t perStep = 0, perSequence = 0, fixed = 0;

  void include(JobOp job, TargetAttr target) {
    int64_t& bytes = job.getRate() == rnn::Rate::Step && !job.isScan() ? perStep : perSequence;
    bytes = std::max(bytes, stepwiseRowBytes(job, target));
    fixed = std::max(fixed, stepwiseFixedBytes(job, target));
  }
};

class VariantWriter {
 public:
  VariantWriter(ProgramOp program, TargetAttr target, int64_t budget, bool wavefront)
      : op_(program),
        budget_(budget),
        schedule_(program.getVariant().value_or("stepwise")),
        plan_(program.getContext()),
        phases_(program, packed_),
        overlap_(planOverlap(phases_, target, wavefront)),
        program_{program->getParentOfType<ModuleOp>(), target, phases_, weights_, program.getBackward()} {
    for (ProductOp product : allIn<ProductOp>(program)) {
      const PackedWeights weights(product, target);
      weights_[product] = packed_.take(weights.bytes());
      if (weights.layout.getFragments() || weights.layout.getElement().isBF16()) minArch_ = 80;
    }
    for (const StreamTask& task : overlap_.tasks) {
      if (JobOp job = task.jobs.front(); !job.isPersistent()) {
        stepwiseBytes_[task.stream].include(job, target);
        continue;
      }
      const PersistentNeeds needs = persistentNeeds(task.jobs, target, 1);
      minArch_ = std::max(minArch_, needs.arch);
      sharedBytes_ = std::max(sharedBytes_, needs.sharedBytes);
      multiprocessors_ = std::max(multiprocessors_, needs.multiprocessors);
    }
  }

  void write() {
    func::FuncOp prepare = writePrepare(), measure = writeMeasure(), run = writeRun();
    plan_.setInsertionPointToEnd(program_.module.getBody());
    VariantOp::create(plan_, schedule_, prepare.getSymName(), measure.getSymName(), run.getSymName(), packed_.bytes(),
                      minArch_, sharedBytes_, op_.getMaxBatchAttr(), op_.getBackward(), multiprocessors_,
                      op_.getExceptBatchesAttr());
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
    for (ProductOp product : allIn<ProductOp>(op_)) emitPack(plan_, product, program_, frame_);
    frame_.steps = frame_.batch = frame_.rows = 1;
    for (JobOp job : phases_.constantJobs()) {
      const int64_t bytes = stepwiseFixedBytes(job, program_.target) + stepwiseRowBytes(job, program_.target);
      emitStepwiseJob(plan_, job, program_, frame_, frame_.packed + packed_.take(bytes));
    }
    func::ReturnOp::create(plan_);
    return routine;
  }

  Int bytesOfJobs(int64_t stream) const {
    const StepwiseBytes& stepwise = stepwiseBytes_[stream];
    Int bytes = frame_.batch * max(frame_.chunk * stepwise.perStep, stepwise.perSequence) + stepwise.fixed;
    for (const StreamTask& task : overlap_.tasks) {
      if (task.stream != stream || JobOp(task.jobs.front()).getSchedule() != Schedule::Grid) continue;
      bytes = max(bytes, persistentNeeds(task.jobs, program_.target, frame_.batch).scratchBytes);
    }
    return (bytes + (kAlignment - 1)) / kAlignment * kAlignment;
  }

  /// Sets the frame's chunk, and returns the bytes of the jobs' own memory. That comes before the arrays, so that its
  /// addresses, which graphs hold, do not depend on T. Jobs share it unless their streams overlap.
  Int placeJobs() {
    const int64_t perStep = std::ranges::max(stepwiseBytes_, {}, &StepwiseBytes::perStep).perStep;
    // What is held for all of T comes off the budget, but cannot make the chunks so short that the call crawls.
    const Int left = max(budget_ - frame_.steps * frame_.batch * phases_.wholeBytes(), budget_ / kLeastShareForChunks);
    const Int rows = left / std::max<int64_t>(phases_.chunkBytes() + perStep, 1);
    frame_.chunk = plan_.named(max(min(frame_.steps, rows / max(frame_.batch, 1)), 1), "chunk");
    overlaps_ = overlap_.suits(frame_.steps, frame_.batch);
    Int bytes = bytesOfJobs(0);
    for (int64_t stream = 1; stream < overlap_.streams; ++stream) {
      jobOffsets_[stream] = bytes * overlaps_;
      bytes = max(bytes, jobOffsets_[stream] + bytesOfJobs(stream));
    }
    return bytes;
  }

  func::FuncOp writeMeasure() {
    func::FuncOp routine = beginRoutine("measure", overlap_.streams > 1 ? 2 : 1);
    const Int jobs = placeJobs();
    SmallVector<Value> results = {plan_.valueOf(jobs + phases_.arrayBytes(frame_))};
    if (overlap_.streams > 1) results.push_back(plan_.valueOf(overlaps_));
    func::ReturnOp::create(plan_, results);
    return routine;
  }

  func::FuncOp writeRun() {
    func::FuncOp routine = beginRoutine("run");
    jobMemory_ = frame_.arrays;
    frame_.arrays = jobMemory_ + placeJobs();
    for (size_t phase = 0; phase < phases_.phases().size(); ++phase) {
      forEachChunk(plan_, phases_.phases()[phase], frame_, [&](const Frame& chunk) { writeChunk(phase, chunk); });
    }
    func::ReturnOp::create(plan_);
    return routine;
  }

  void writeChunk(size_t phase, const Frame& chunk) {
    for (const StreamTask& task : overlap_.tasks) {
      if (task.phase == phase && !task.readers.empty()) waitOn(task.stream, task.readers);
    }
    if (!overlap_.pieces.contains(phase)) return writeTasks(phase, chunk, chunk);

    // The chunk's steps, counted from 0, are cut as a call's are into chunks.
    Frame steps;
    steps.steps = chunk.end - chunk.begin;
    steps.chunk =
        plan_.named(max(overlap_.pieces.at(phase).lengthFor(steps.steps), steps.steps * (1 - overlaps_)), "piece");
    forEachChunk(plan_, phases_.phases()[phase], steps, [&](const Frame& within) {
      Frame piece = chunk;
      piece.begin = plan_.named(chunk.begin + within.begin, "begin");
      piece.end = plan_.named(chunk.begin + within.end, "end");
      writeTasks(phase, chunk, piece);
    });
  }

  Stretch stretchOf(JobOp job, const Phase& phase, const Frame& chunk, const Frame& piece) {
    Stretch stretch{program_, piece};
    stretch.program.chunkBegin = chunk.begin;
    if (!phase.sideBySide || job.order() != rnn::Direction::Reverse) return stretch;
    stretch.frame.begin = plan_.named(piece.steps - piece.end, "begin");
    stretch.frame.end = plan_.named(piece.steps - piece.begin, "end");
    stretch.program.chunkBegin = chunk.steps - chunk.end;
    return stretch;
  }

  void writeTasks(size_t phase, const Frame& chunk, const Frame& piece) {
    for (const auto& [number, task] : llvm::enumerate(overlap_.tasks)) {
      if (task.phase != phase) continue;
      if (overlap_.streams > 1) waitOn(task.stream, task.after);
      const Int memory = jobMemory_ + jobOffsets_[task.stream];
      const auto stretches = llvm::map_to_vector<2>(
          task.jobs, [&](JobOp job) { return stretchOf(job, phases_.phases()[phase], chunk, piece); });
      if (JobOp job = task.jobs.front(); job.isPersistent()) {
        emitPersistentScans(plan_, task.jobs, stretches, memory);
      } else {
        emitStepwiseJob(plan_, job, stretches.front().program, stretches.front().frame, memory);
      }
      if (task.isAwaited) RecordOp::create(plan_, static_cast<int64_t>(number));
    }
  }

  void waitOn(int64_t stream, ArrayRef<size_t> tasks) {
    UseStreamOp::create(plan_, stream);
    for (const size_t task : tasks) WaitOp::create(plan_, static_cast<int64_t>(task));
  }

  ProgramOp op_;
  int64_t budget_;
  StringRef schedule_;
  Emitter plan_;
  Arena packed_{kAlignment};
  Phases phases_;
  const Overlap overlap_;
  DenseMap<Operation*, int64_t> weights_;
  GpuProgram program_;
  Frame frame_;
  int64_t minArch_ = 75, sharedBytes_ = 0, multiprocessors_ = 0;
  std::array<StepwiseBytes, kMostStreams> stepwiseBytes_;
  /// In the routine being written: whether the streams overlap, the jobs' own memory, and each stream's part of it.
  Int overlaps_, jobMemory_;
  std::array<Int, kMostStreams> jobOffsets_;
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

LogicalResult lowerGpu(ModuleOp module, TargetAttr target, int64_t budget, bool wavefront) {
  const SmallVector<ProgramOp> programs = allIn<ProgramOp>(module);
  if (!target.isGpu() || programs.empty()) return module.emitError("lower-gpu needs a program and a GPU target");
  for (ProgramOp program : programs) {
    VariantWriter(program, target, budget, wavefront).write();
    program.erase();
  }
  tidy(module);
  mergeEqualKernels(module);
  return success();
}

struct LowerGpuPass : impl::LowerGpuPassBase<LowerGpuPass> {
  using Base::Base;

  void runOnOperation() override {
    const TargetAttr target = targetOf(getOperation());
    if (!target || failed(lowerGpu(getOperation(), target, budget, wavefront))) signalPassFailure();
  }
};

}  // namespace
}  // namespace rnnc::lower
