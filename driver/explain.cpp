// Says in words what each pass decided.
#include "driver/pipeline.h"
#include "passes/lower/frame.h"
#include "passes/rnn/chunks/notes.h"
#include "passes/schedule/cpu_weights.h"
#include "passes/schedule/gpu/chunks/matrix_shape.h"
#include "passes/schedule/gpu/chunks/memory.h"
#include "passes/schedule/gpu/footprint.h"
#include "passes/schedule/gpu/shares.h"
#include "runtime/programs.h"
#include "support/abi/specs.h"
#include "support/text.h"

using namespace mlir;

namespace rnnc {
namespace {

using namespace kernel;

std::string bytes(int64_t number) {
  if (number < 1024) return countOf(number, "byte");
  const auto size = static_cast<double>(number);
  return number < 1 << 20 ? fmt::format("{:.1f} KiB", size / 0x1p10) : fmt::format("{:.1f} MiB", size / 0x1p20);
}

std::string nameOf(JobOp job) {
  return fmt::format("{} '{}'", job.isScan() ? "the loop of" : "the batched work for", job.getLabel().str());
}

const char* stepOf(JobOp job) { return job.getPeriod() > 1 ? "chunk" : "step"; }

class Explainer {
 public:
  Explainer(Pipeline& pipeline, int64_t steps, int64_t batch)
      : pipeline_(pipeline), target_(pipeline.target()), steps_(steps), batch_(batch) {}

  std::string explain() {
    pipeline_.schedule(std::max<int64_t>(batch_, 1));
    const SmallVector<ProgramOp> variants = allIn<ProgramOp>(pipeline_.module());
    const ProgramOp chosen = *llvm::find_if(variants, [&](ProgramOp variant) { return suitsBatch(variant, batch_); });
    jobs_ = allIn<JobOp>(chosen);
    title();
    if (pipeline_.part() != Part::Backward) chunks();
    section("batch-time", &Explainer::placement);
    section("split-tasks", &Explainer::tasks);
    section("tensor-layout", &Explainer::layouts);
    text_ += "\nschedule\n";
    for (JobOp job : jobs_) schedule(job);
    pipeline_.place();
    streams(chosen);
    pipeline_.lower();
    text_ += fmt::format("\na call with T = {} and B = {}\n", steps_, batch_);
    target_.isGpu() ? gpuCall() : cpuCall();
    if (pipeline_.options().grad && pipeline_.part() == Part::Forward) savedValues();
    return text_;
  }

 private:
  template <typename... Arguments>
  void say(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    text_ += "  " + fmt::format(format, std::forward<Arguments>(arguments)...) + "\n";
  }

  void title() {
    text_ = (pipeline_.part() == Part::Backward ? "The gradients of " : "") + titleOf(pipeline_.signature());
    text_ += fmt::format(", in {} for {}\n", stringifyPrecision(target_.getPrecision()).str(),
                         target_.isGpu() ? fmt::format("sm_{}", target_.getArch())
                                         : fmt::format("a CPU with {} vectors of {} floats", target_.getRegisters(),
                                                       target_.getLanes()));
  }

  void chunks() {
    const auto notes = pipeline_.module()->getAttrOfType<ArrayAttr>(rnn::chunks::kNotesAttribute);
    if (!notes || notes.empty()) return;
    text_ += "\nchunk-scans\n";
    for (const StringRef note : notes.getAsValueRange<StringAttr>()) say("{}", note.str());
  }

  void section(const char* pass, void (Explainer::*describe)(JobOp)) {
    text_ += fmt::format("\n{}{}\n", pass, pipeline_.isEnabled(pass) ? "" : " (disabled)");
    for (JobOp job : jobs_) (this->*describe)(job);
  }

  std::string weightsOf(ProductOp product) const {
    llvm::SetVector<StringRef> names;
    for (const Piece& piece : product.pack().sources()) names.insert(pipeline_.signature().tensors[piece.slot].name);
    PackOp pack = product.pack();
    return fmt::format("{}{} ({} x {}{})", llvm::join(names, " + "), pack.getTransposed() ? " transposed" : "",
                       pack.getSets() * pack.getGates() * pack.getWidth(), product.depth(),
                       product.parts() > 1 ? fmt::format(", on {} parts", product.parts()) : "");
  }

  void placement(JobOp job) {
    SmallVector<std::string> work =
        llvm::map_to_vector(allIn<ProductOp>(job), [&](ProductOp op) { return weightsOf(op); });
    if (const auto lookups = std::ssize(allIn<LookupOp>(job))) work.push_back(countOf(lookups, "table look-up"));
    if (const auto count = std::ssize(allIn<ShiftOp>(job))) work.push_back(countOf(count, "delay"));
    if (const auto count = std::ssize(allIn<ContractOp>(job)) + std::ssize(allIn<FoldOp>(job)))
      work.push_back(countOf(count, "contraction"));
    if (const auto folds = std::ssize(allIn<AccumulateOp>(job))) work.push_back(countOf(folds, "reduction"));
    llvm::SetVector<StringRef> gradients;
    for (Operation& op : *job.getBody()) {
      if (!isa<AddOuterOp, AddRowsOp>(op)) continue;
      gradients.insert(op.getOperand(0).getDefiningOp<ArrayOp>().getLabel().drop_front(kGradPrefix.size()));
    }
    if (!gradients.empty()) work.push_back("the gradient of " + llvm::join(gradients, " and of "));
    // The selections that only mask padding are not the model's own work.
    const auto picks = llvm::count_if(allIn<arith::SelectOp>(job), [](arith::SelectOp select) {
      return select.getCondition().getDefiningOp<ActiveOp>().getOnly().has_value();
    });
    if (const auto ops = std::ssize(allIn<ApplyOp>(job)) + picks) work.push_back(countOf(ops, "element-wise op"));
    std::string when = fmt::format("for all {}s at once", stepOf(job));
    if (job.getRate() == rnn::Rate::Constant) when = "once, when the weights are bound";
    if (job.getRate() == rnn::Rate::Sequence) when = "once for each sequence";
    if (job.isScan())
      when = fmt::format("{0} by {0}, {1}, in {2}", stepOf(job), stringifyDirection(*job.getDirection()).str(),
                         nameOf(job));
    if (job.replays()) when += ", again from its checkpoints";
    if (job.getAlong()) when += fmt::format(", through {} in turn", countOf(job.getGroups(), "part"));
    say("{}: {}", when, work.empty() ? "copies" : llvm::join(work, ", "));
  }

  void tasks(JobOp job) {
    if (!job.isScan()) return;
    const SmallVector<StageOp> stages = allIn<StageOp>(job);
    const schedule::ScanOutline scan(job);
    int64_t exchanges = 0;
    for (const schedule::StageOutline& stage : scan.stages()) {
      if (job.isPersistent() ? scan.endsWithExchange(stage) : scan.exchanges()) exchanges += StageOp(stage.op).turns();
    }
    // On a CPU a group has one thread.
    if (job.getGroups() && !target_.isGpu()) exchanges = 0;
    say("{}: {}{} and {} a {}", nameOf(job),
        job.groupCount() > 1 ? fmt::format("{} independent groups, each with ", job.getGroups()) : "",
        countOf(std::ssize(stages), "stage"), countOf(exchanges, "exchange"), stepOf(job));
    if (job.getUnfused() || job.getSchedule() == Schedule::Chunk) return;
    for (const auto& [number, stage] : llvm::enumerate(scan.stages())) {
      for (const schedule::TasksOutline& outline : stage.tasks) {
        TasksOp tasks = outline.op;
        const TileAttr tile = tasks.getTile();
        const int64_t gates = outline.gates, slices = gates > 0 ? tile.getSlices() : 1;
        say("  stage {}: {} as {} of {} x {}{}{}", number + 1, countOf(tasks.getWidth(), "unit"),
            countOf(tasks.tiles() * slices, "task"), countOf(tile.getUnits(), "unit"),
            countOf(tile.getRows(), "sequence"), slices > 1 ? fmt::format(" x 1/{} of K", slices) : "",
            gates > 0 ? fmt::format(", with {} a unit", countOf(gates, "product")) : "");
      }
    }
  }

  void layouts(JobOp job) {
    for (ProductOp product : allIn<ProductOp>(job)) {
      PackOp pack = product.pack();
      std::string size = pack.getUnpacked() ? "read from the params" : bytes(pack.bytes());
      if (product.layout().getQuantised()) {
        size = fmt::format("{} and {} of scales", bytes(pack.elements()), bytes(pack.rows() * 4));
        if (target_.isGpu()) size += ", widened to bf16 when read";
      }
      say("{}: {}, {}", weightsOf(product), formOf(pack), size);
    }
  }

  std::string formOf(PackOp pack) const {
    const LayoutAttr layout = pack.getLayoutAttr();
    if (layout.getForm() == Form::Library) return "row-major, for cuBLAS";
    if (layout.getForm() == Form::Plain) return "a plain matrix";
    if (layout.isFragments())
      return fmt::format("fragments for mma.m16n8k{} on the tensor cores", layout.getInterleave());
    const Type type = layout.getElement();
    const char* elements = type.isInteger() ? "int8" : type.isBF16() ? "bf16" : type.isF16() ? "f16" : "floats";
    const char* instructions = target_.isGpu() || layout.getInterleave() == 1 ? "FMA"
                               : schedule::suitsAmx(pack, target_)            ? "AMX"
                               : target_.getProducts() == Products::Squares   ? "products of 2 x 2"
                                                                              : "dot products";
    return fmt::format("panels of {} x {} {}, for {}", layout.getPanel(), layout.getLanes(), elements, instructions);
  }

  void streams(ProgramOp program) {
    if (!program.getLeastSteps()) return;
    say("{} overlap for T from {} and B up to {}{}", countOf(streamsOf(program), "stream"), *program.getLeastSteps(),
        *program.getMostBatch(), lower::overlapsAt(program, steps_, batch_).is(1) ? "" : ", so not in this call");
    for (JobOp job : allIn<JobOp>(program)) {
      if (!job.isScan() || job.getBeside()) continue;
      const auto pieces = job->getParentOfType<PhaseOp>().getPieces();
      say("  stream {}: {}{}", job.getStream(), llvm::join(llvm::map_range(job.launch(), nameOf), " and "),
          pieces ? ", in pieces of " + countOf(lower::pieceLength(*pieces, steps_).number(), "step") : "");
    }
  }

  void schedule(JobOp job) {
    if (!target_.isGpu()) {
      if (job.getRate() == rnn::Rate::Constant) return;
      return say("{}: threads take parts of the batch{}", nameOf(job),
                 job.getTeam() > 1 ? fmt::format(", or up to {} take {}", job.getTeam(),
                                                 job.isScan() && job.getGroups() ? "groups" : "parts of the units")
                                   : "; a row has too little work to share");
    }
    if (!schedule::hasSteps(job)) return;
    SmallVector<StringRef> remarks = {job.getBeside() ? "it runs at the same time as the loop above"
                                                      : "it was asked for"};
    if (job.getRemarks()) remarks = llvm::to_vector(job.getRemarks()->getAsValueRange<StringAttr>());
    say("{}: {}, because {}", nameOf(job), stringifySchedule(job.getSchedule()).str(), remarks.front().str());
    if (job.isPersistent()) job.getSchedule() == Schedule::Chunk ? chunks(job) : blocks(job);
    for (const StringRef remark : llvm::drop_begin(remarks)) say("  {}", remark.str());
  }

  void chunks(JobOp scan) {
    const auto memory = schedule::ChunkMemory::of(scan, target_);
    const auto products = llvm::count_if(allIn<ContractOp>(scan), schedule::MatrixProduct::of);
    say("  a block of {} takes one group of one sequence, with {} on the tensor cores, in {} of shared memory{}",
        countOf(scan.getWarps(), "warp"), countOf(products, "matrix product"), bytes(memory.sharedBytes),
        memory.globalBytes > 0 ? fmt::format(" and {} off the chip", bytes(memory.globalBytes)) : "");
  }

  void blocks(JobOp job) {
    int64_t resident = 0;
    for (ProductOp product : allIn<ProductOp>(job)) {
      resident += *product.getResidentSteps() * schedule::ProductShare(product, target_).bytesPerStep();
    }
    const bool several = job.getBlocks() > 1;
    say("  {} of {} {} {}{}, {}with {} of weights in registers and {} of shared memory",
        several ? countOf(job.getBlocks(), "block") : "a block", countOf(job.getWarps(), "warp"),
        several ? "take" : "takes", countOf(schedule::sequencesOf(job), "sequence"),
        job.getInterleaved() ? " in 2 interleaved tiles" : "", several ? "each " : "", bytes(resident),
        bytes(schedule::SharedMemory(schedule::ScanOutline(job), target_).bytes));
  }

  void savedValues() {
    int64_t perStep = 0, perSequence = 0, perChunk = 0;
    std::vector<TensorSpec> checkpoints;
    for (const TensorSpec& spec : pipeline_.signature().tensors) {
      if (!isSaved(spec)) continue;
      if (spec.period == 1) {
        (spec.perStep ? perStep : perSequence) += widthOf(spec);
      } else if (spec.period == pipeline_.options().chunk) {
        perChunk += widthOf(spec);
      } else {
        checkpoints.push_back(spec);
      }
    }
    say("saves {} for each step of each sequence{}", countOf(perStep, "float"),
        perSequence > 0 ? fmt::format(", and {} for each sequence", perSequence) : "");
    if (perChunk > 0) say("saves {} for each {} steps", countOf(perChunk, "float"), pipeline_.options().chunk);
    for (const TensorSpec& spec : checkpoints) {
      say("keeps a checkpoint of {} every {} steps, {}, and replays the steps between them",
          quote(spec.name.substr(kSavedPrefix.size())), spec.period, countOf(widthOf(spec), "float"));
    }
  }

  void gpuCall() {
    const plan::Plan plan = pipeline_.plan();
    for (const auto& [variant, packing] : llvm::zip(plan.variants, plan.packings)) {
      if (!variant.suits(batch_)) {
        say("{} is passed over: {}", variant.schedule,
            batch_ > variant.maxBatch ? fmt::format("it suits B up to {}", variant.maxBatch)
                                      : "a later variant is faster at this B");
        continue;
      }
      return say("runs {}, with {} of packed weights and {} of scratch memory besides cuBLAS's", variant.schedule,
                 bytes(packing.bytes), bytes(scratchBytes(variant, steps_, batch_)));
    }
  }

  void cpuCall() {
    const Program program = pipeline_.native();
    const int threads = defaultThreads();
    const int64_t batch = std::max<int64_t>(batch_, 1);
    const Needs needs = program.executable().needs(steps_, batch, threads);
    say("runs on {} of {}, with {} of packed weights and {} of scratch memory", needs.workers,
        countOf(threads, "thread"), bytes(program.executable().packedBytes(0)), bytes(needs.scratchBytes));
    const tasks::CpuExecutable& code = *tasks::CpuExecutable::of(program);
    const tasks::CallShape shape{steps_, batch, threads};
    say("as {}{}", tasks::describe(code.divisionOf(shape), steps_), code.placed(shape) ? ", as tuned" : "");
  }

  Pipeline& pipeline_;
  TargetAttr target_;
  int64_t steps_, batch_;
  SmallVector<JobOp> jobs_;
  std::string text_;
};

}  // namespace

std::string explainPipeline(Pipeline& pipeline, int64_t steps, int64_t batch) {
  return Explainer(pipeline, steps, batch).explain();
}

}  // namespace rnnc
