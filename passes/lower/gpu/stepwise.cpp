// The stepwise schedule. Products go to cuBLAS. The stages from one product to the next are one kernel, in which a
// block takes a row. Buffers are in global memory, so no size is too large. A scan's steps are replayed in chunks, as
// a CUDA graph whose launches name only the job's own memory.
#include "passes/lower/gpu/additions.h"
#include "passes/lower/gpu/schedules.h"
#include "passes/lower/gpu/units.h"
#include "passes/lower/gpu/weights.h"
#include "passes/lower/packing.h"
#include "passes/schedule/gpu/shares.h"
#include "passes/schedule/layouts.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

constexpr int64_t kMostThreads = 512;
// Even, so that every chunk starts with the same copy of the states.
constexpr int64_t kGraphSteps = 16;

/// Where a job's buffers and sums are, and which copies a map can do without.
struct StepwiseMemory {
  struct Place {
    Type element;
    int64_t pitch;
    /// In bytes for each row: the place begins at this many times the number of rows.
    int64_t offset;
    int64_t rowBytes() const { return pitch * element.getIntOrFloatBitWidth() / 8; }
  };

  StepwiseMemory(JobOp job, TargetAttr target) {
    const Type f32 = Float32Type::get(job.getContext());
    for (BufferOp buffer : job.getOps<BufferOp>()) {
      if (const std::optional<int64_t> depth = buffer.getDepth()) {
        const LayoutAttr layout = schedule::libraryLayout(*depth, target);
        if (job.isScan() || !borrowInput(job, buffer, target)) {
          place(buffer, layout.getElement(), buffer.getWidth() / *depth * layout.getDepth(), buffer.copies());
        }
      } else {
        place(buffer, f32, roundUp(buffer.getReduction() ? kMostThreads / kWarpSize : buffer.getWidth(), 8),
              buffer.copies());
      }
    }
    for (ProductOp product : allIn<ProductOp>(job)) {
      if (job.isScan() || !borrowResult(product))
        place(product, f32, roundUp(product.tasks().getWidth() * product.gateCount(), 8), 1);
    }
    // A map has rows enough to fill the GPU with smaller blocks.
    const int64_t most = job.isScan() ? kMostThreads : kMostThreads / 4;
    for (TasksOp tasks : allIn<TasksOp>(job)) {
      if (isNeeded(tasks)) threads = std::clamp(roundUp(tasks.getWidth(), kWarpSize), threads, most);
    }
  }

  bool isNeeded(TasksOp tasks) const {
    return llvm::any_of(*tasks.getBody(),
                        [&](Operation& op) { return isa<WriteOp, AccumulateOp>(op) && !skipped.contains(&op); });
  }

  void place(Operation* op, Type element, int64_t pitch, int64_t copies) {
    Place& added = places[op] = {element, pitch, 0};
    added.offset = arena.take(copies * added.rowBytes());
  }

  // An operand that is a plain copy of an array is read from that array, if cuBLAS does what rounding is due.
  bool borrowInput(JobOp job, BufferOp operand, TargetAttr target) {
    const auto writes = llvm::filter_to_vector(operand->getUsers(), llvm::IsaPred<WriteOp>);
    const bool rounds = target.getPrecision() != Precision::F32 && target.getPrecision() != Precision::Tf32;
    if (rounds || operand.getState() || writes.size() != 1) return false;
    auto read = cast<WriteOp>(writes.front()).getValue().getDefiningOp<ReadOp>();
    auto array = read && !read.getUniform() ? read.getMemory().getDefiningOp<ArrayOp>() : nullptr;
    if (!array || array.getRate() != job.getRate()) return false;
    borrowed[operand] = {array, read.getOffset()};
    skipped.insert(writes.front());
    return true;
  }

  // A product that is only stored is made in its array.
  bool borrowResult(ProductOp product) {
    if (product.gateCount() != 1 || !product->hasOneUse()) return false;
    auto write = dyn_cast<WriteOp>(*product->user_begin());
    auto array = write && !write.getOnly() ? write.getMemory().getDefiningOp<ArrayOp>() : nullptr;
    if (!array) return false;
    borrowed[product] = {array, write.getOffset()};
    skipped.insert(write);
    return true;
  }

  int64_t threads = kWarpSize;
  Arena arena{16};
  DenseMap<Operation*, Place> places;
  DenseMap<Operation*, std::pair<ArrayOp, int64_t>> borrowed;
  DenseSet<Operation*> skipped;
};

/// A job's memory that does not grow with its rows: a scan's ArgumentTable, quantised weights once widened, and what
/// additions to gradients need.
struct FixedMemory {
  FixedMemory(JobOp job, TargetAttr target) {
    // The table holds arrays, the lengths, T and the chunk's time.
    if (job.isScan()) arena.take(8 * (std::ssize(arraysReadBy(job)) + std::ssize(arraysWrittenBy(job)) + 3));
    for (ProductOp product : allIn<ProductOp>(job)) {
      const PackedWeights weights(product, target);
      if (weights.quantised) widened[product] = arena.take(weights.widenedBytes());
    }
    additions = arena.take(additionBytes(job));
  }

  Arena arena{256};
  llvm::MapVector<Operation*, int64_t> widened;
  int64_t additions = 0;
};

/// The rows of one round of launches, in terms of the plan's values.
struct Round {
  JobOp job;
  const StepwiseMemory& memory;
  Int base, rows = 1;
  /// A scan's step is at `time`, which is that of its chunk, plus `offset`.
  Int time = 0, offset = 0, parity = 0;

  Int addressOf(Operation* op, bool writing) const {
    const StepwiseMemory::Place& place = memory.places.at(op);
    auto buffer = dyn_cast<BufferOp>(op);
    const Int copy = buffer ? copyOf(buffer, parity, writing) : 0;
    return base + rows * (copy * place.rowBytes() + place.offset);
  }
};

class RowKernel : UnitWriter {
 public:
  RowKernel(KernelWriter& kernel, const Round& round) : UnitWriter(kernel), round_(round), memory_(round.memory) {
    JobOp job = round.job;
    row_ = emit_.named(kernel.block(), "row");
    unit_.sequence = row_;
    if (job.getRate() == rnn::Rate::Constant) return;
    unit_.time = emit_.named(kernel.perCall("begin", round.time) + kernel.scalar("offset", round.offset), "time");
    if (job.getRate() == rnn::Rate::Step && !job.isScan()) {
      unit_.time = emit_.named(unit_.time + row_ / kernel.batch(), "time");
      unit_.sequence = emit_.named(row_ % kernel.batch(), "sequence");
    }
    unit_.length = emit_.named(kernel.lengthOf(unit_.sequence), "length");
  }

  void writeTasks(TasksOp tasks) {
    const SmallVector<BufferOp> folds = foldsOf(tasks);
    for (BufferOp fold : folds) {
      partials_[fold] = emit_.local(fold.getLabel().str() + "_own", emit_.getF32Type(), 1);
      emit_.store(identityOf(emit_, fold), partials_[fold], 0);
    }
    forEachUnit(tasks.getWidth(), [&] { writeUnit(tasks, unit_, memory_.skipped); });
    for (BufferOp fold : folds) {
      const Value partial = foldLanes(emit_, functionOf(fold), emit_.load(partials_[fold], 0), 1);
      emit_.when(emit_.equal(kernel_.thread() % kWarpSize, 0),
                 [&] { emit_.store(partial, memoryOf(fold, true), rowIn(fold) + kernel_.thread() / kWarpSize); });
    }
  }

  void copyStates(bool intoBuffers) {
    for (BufferOp buffer : JobOp(round_.job).getOps<BufferOp>()) {
      if (!buffer.getState() || (!intoBuffers && buffer.getDepth())) continue;
      auto state = buffer.getState().getDefiningOp<ArrayOp>();
      forEachUnit(buffer.getWidth(), [&] {
        const Int index = indexOf(state, unit_, unit_.column);
        if (intoBuffers) return writeBuffer(buffer, unit_.column, emit_.load(kernel_.array(state), index), {});
        emit_.store(unlessBadLength(readBuffer(buffer, unit_.column), unit_.length), kernel_.array(state), index);
      });
    }
  }

 private:
  void forEachUnit(int64_t width, function_ref<void()> body) {
    emit_.loop("unit", kernel_.thread(), width, memory_.threads, [&](Int column) {
      unit_.column = column;
      body();
    });
  }

  Value memoryOf(Operation* op, bool writing) {
    auto buffer = dyn_cast<BufferOp>(op);
    std::string name = buffer ? buffer.getLabel().str() : "products";
    if (buffer && buffer.copies() == 2 && writing) name += "_next";
    return kernel_.pointer(op, name, memory_.places.at(op).element, [&] { return round_.addressOf(op, writing); });
  }

  Int rowIn(Operation* op) const { return row_ * memory_.places.at(op).pitch; }

  Value readBuffer(BufferOp buffer, Int column) override {
    return emit_.load(memoryOf(buffer, false), rowIn(buffer) + column);
  }

  void writeBuffer(BufferOp buffer, Int column, Value value, Value /*ownsColumn*/) override {
    if (const std::optional<int64_t> depth = buffer.getDepth()) {
      column = operandPosition(buffer, schedule::libraryLayout(*depth, kernel_.target()).getDepth(), column);
    }
    emit_.store(roundFor(emit_, buffer, value, memory_.places.at(buffer).element, kernel_.target()),
                memoryOf(buffer, true), rowIn(buffer) + column);
  }

  Value sumOf(ProductOp product, unsigned gate, const Unit& unit) override {
    return emit_.load(memoryOf(product, false), rowIn(product) + unit.column * product.gateCount() + gate);
  }

  Value totalOf(BufferOp fold) override {
    Value total = readBuffer(fold, 0);
    for (int64_t warp = 1; warp < memory_.threads / kWarpSize; ++warp)
      total = combine(emit_, fold, total, readBuffer(fold, warp));
    return emit_.named(total, fold.getLabel());
  }

  void accumulate(BufferOp fold, Value value) override {
    emit_.store(combine(emit_, fold, emit_.load(partials_.at(fold), 0), value), partials_.at(fold), 0);
  }

  const Round& round_;
  const StepwiseMemory& memory_;
  Int row_;
  Unit unit_;
  DenseMap<Operation*, Value> partials_;
};

SmallVector<BufferOp> sharedWritesOf(StageOp stage) {
  SmallVector<BufferOp> buffers;
  stage.walk([&](Operation* op) {
    auto buffer = isa<WriteOp, AccumulateOp>(op) ? op->getOperand(1).getDefiningOp<BufferOp>() : nullptr;
    if (buffer && !buffer.getOwned()) buffers.push_back(buffer);
  });
  return buffers;
}

class StepwiseWriter {
 public:
  StepwiseWriter(Emitter& plan, JobOp job, const GpuProgram& program, const Frame& frame, Int base)
      : plan_(plan),
        job_(job),
        program_(program),
        frame_(frame),
        base_(base),
        memory_(job, program.target),
        fixed_(job, program.target),
        round_{job, memory_, base + fixed_.arena.bytes()} {}

  void write() {
    for (const auto& [product, offset] : fixed_.widened) {
      emitWiden(plan_, cast<ProductOp>(product), program_, frame_, base_ + offset);
    }
    const Int steps = frame_.end - frame_.begin;
    if (job_.getRate() != rnn::Rate::Constant) round_.rows = frame_.batch;
    if (!job_.isScan()) {
      if (job_.getRate() == rnn::Rate::Step) round_.rows = steps * frame_.batch;
      round_.time = frame_.begin;
      writeStages();
      for (AddOuterOp outer : job_.getOps<AddOuterOp>()) writeOuter(outer);
      for (AddRowsOp add : job_.getOps<AddRowsOp>())
        emitAddRows(plan_, add, program_, frame_, round_.time, round_.rows, base_ + fixed_.additions);
      return;
    }
    round_.parity = 1;  // As if step -1 wrote them.
    launch("_load", "Copies the states into the scan's buffers.",
           [](RowKernel& kernel, Emitter&) { kernel.copyStates(true); });
    plan_.loop("stepped", 0, steps, kGraphSteps, [&](Int done) { writeChunk(done, min(steps - done, kGraphSteps)); });
    round_.time = round_.offset = 0;
    round_.parity = steps % 2;
    launch("_store", "Copies the states out of the scan's buffers.",
           [](RowKernel& kernel, Emitter&) { kernel.copyStates(false); });
  }

 private:
  void writeChunk(Int done, Int count) {
    round_.time = plan_.named(timeOf(job_, done, frame_.begin, frame_.end), "time");
    const scf::ForOp loop = plan_.loop("step", 0, count, 1, [&](Int step) {
      table_ = {base_, plan_.getInsertionBlock()->getParentOp()};
      round_.offset = job_.getDirection() == rnn::Direction::Reverse ? 0 - step : step;
      round_.parity = plan_.named(step % 2, "parity");
      writeStages();
    });
    loop->setAttr(kReplayAttribute, plan_.getI64IntegerAttr(kGraphSteps));

    const OpBuilder::InsertionGuard guard(plan_);
    plan_.setInsertionPoint(loop);
    const ArgumentTable table = *std::exchange(table_, std::nullopt);
    KernelWriter kernel(plan_, program_, frame_, nameOf("_arguments"), 1,
                        "Tells a chunk of steps where this call's tensors are.");
    const Value memory = kernel.pointer(nullptr, "arguments", plan_.getIndexType(), [&] { return base_; });
    for (const auto& [slot, value] : llvm::enumerate(table.values)) {
      Emitter& emit = kernel.emit();
      emit.store(emit.valueOf(kernel.scalar(fmt::format("value{}", slot), value)), memory, static_cast<int64_t>(slot));
    }
    kernel.launch(1);
  }

  std::string nameOf(StringRef suffix) {
    return program_.nameOf(job_.isScan() ? "step" : "map", job_.getLabel()) + suffix.str();
  }

  void launch(StringRef suffix, StringRef purpose, function_ref<void(RowKernel&, Emitter&)> body) {
    KernelWriter kernel(plan_, program_, frame_, nameOf(suffix), memory_.threads,
                        purpose.str() + " A block takes a row.", table_ ? &*table_ : nullptr);
    RowKernel rows(kernel, round_);
    body(rows, kernel.emit());
    kernel.launch(round_.rows);
  }

  void writeStages() {
    SmallVector<StageOp> fused;
    for (StageOp stage : job_.getOps<StageOp>()) {
      const SmallVector<ProductOp> products = allIn<ProductOp>(stage);
      if (!products.empty() || job_.getUnfused()) launchStages(std::exchange(fused, {}));
      for (ProductOp product : products) writeProduct(product);
      if (llvm::any_of(stage.getOps<TasksOp>(), [&](TasksOp tasks) { return memory_.isNeeded(tasks); }))
        fused.push_back(stage);
    }
    launchStages(fused);
  }

  void launchStages(SmallVector<StageOp> stages) {
    if (stages.empty()) return;
    const char* purpose = job_.isScan() ? "One step's work up to the next product." : "Work outside every recurrence.";
    launch("", purpose, [&](RowKernel& kernel, Emitter& emit) {
      for (StageOp stage : stages) {
        for (TasksOp tasks : stage.getOps<TasksOp>()) {
          if (memory_.isNeeded(tasks)) kernel.writeTasks(tasks);
        }
        if (stage != stages.back()) BarrierOp::create(emit, exchangeOf(sharedWritesOf(stage)));
      }
    });
  }

  /// The address and pitch of the rows of an operand or of a product's sums.
  std::pair<Int, int64_t> matrixOf(Operation* op) const {
    const auto borrowed = memory_.borrowed.find(op);
    if (borrowed == memory_.borrowed.end()) return {round_.addressOf(op, false), memory_.places.at(op).pitch};
    const auto [array, offset] = borrowed->second;
    const Int first = rowIndex(array, round_.time, 0, frame_.batch) + offset;
    return {program_.addressOf(array, frame_) + first * 4, pitchOf(array)};
  }

  Int weightsOf(ProductOp product) const {
    return fixed_.widened.contains(product) ? base_ + fixed_.widened.lookup(product)
                                            : frame_.packed + program_.weights.at(product);
  }

  int64_t blockPitchOf(BufferOp operand) const {
    const int64_t depth = *operand.getDepth();
    return memory_.borrowed.contains(operand) ? depth : schedule::libraryLayout(depth, program_.target).getDepth();
  }

  // Where the GPU lacks the precision's type, the operands are rounded but stored and multiplied as f32.
  Precision precision() const {
    const Precision wanted = schedule::productPrecision(program_.target);
    return schedule::storageType(program_.target).isF32() && wanted != Precision::Tf32 ? Precision::F32 : wanted;
  }

  void writeOuter(AddOuterOp outer) {
    const auto rowsOf = [&](Value operand) {
      auto buffer = operand.getDefiningOp<BufferOp>();
      const auto [address, pitch] = matrixOf(buffer);
      return OperandRows{address, pitch, blockPitchOf(buffer)};
    };
    const OperandRows left = rowsOf(outer.getLeft()), right = rowsOf(outer.getRight());
    emitAddOuter(plan_, outer, program_, frame_, precision(), left, right, round_.rows, base_ + fixed_.additions);
  }

  void writeProduct(ProductOp product) {
    TasksOp tasks = product.tasks();
    const LayoutAttr layout = schedule::libraryLayout(product.depth(), program_.target);
    const auto [input, inputPitch] = matrixOf(product.buffer());
    const auto [sums, sumsPitch] = matrixOf(product);
    const int64_t blockPitch = blockPitchOf(product.buffer());

    auto multiply = [&](Int segment, int64_t units, int64_t count) {
      const Int first = weightsOf(product);
      const Int weights = first + segment * (units * layout.getDepth() * layout.elementBytes());
      GemmOp::create(plan_, precision(), plan_.valueOf(round_.rows),
                     plan_.valueOf(input + blockOf(product, segment) * (blockPitch * layout.elementBytes())),
                     plan_.valueOf(weights), plan_.valueOf(sums + segment * (units * 4)), units, product.depth(), count,
                     ArrayRef<int64_t>{inputPitch, layout.getDepth(), sumsPitch},
                     ArrayRef<int64_t>{blockPitch, units * layout.getDepth(), units});
    };
    const int64_t perSegment = tasks.getSegment() * product.gateCount();
    if (!product.getBlockRows()) return multiply(0, tasks.segments() * perSegment, 1);
    if (product.getBlockRows() == tasks.getSegment()) return multiply(0, perSegment, tasks.segments());
    plan_.loop("segment", 0, tasks.segments(), 1, [&](Int segment) { multiply(segment, perSegment, 1); });
  }

  Emitter& plan_;
  JobOp job_;
  const GpuProgram& program_;
  const Frame& frame_;
  Int base_;
  const StepwiseMemory memory_;
  const FixedMemory fixed_;
  Round round_;
  std::optional<ArgumentTable> table_;
};

}  // namespace

void emitStepwiseJob(Emitter& plan, JobOp job, const GpuProgram& program, const Frame& frame, Int memory) {
  StepwiseWriter(plan, job, program, frame, memory).write();
}

int64_t stepwiseFixedBytes(JobOp job, TargetAttr target) { return FixedMemory(job, target).arena.bytes(); }

int64_t stepwiseRowBytes(JobOp job, TargetAttr target) { return StepwiseMemory(job, target).arena.bytes(); }

}  // namespace rnnc::lower
