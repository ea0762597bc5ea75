// The stepwise schedule. Products go to cuBLAS. The stages from one product to the next are one kernel, in which a
// block takes a row. Buffers are in global memory, so no size is too large. A scan's steps are replayed in chunks, as
// a CUDA graph whose launches name only the job's own memory.
#include "passes/lower/gpu/additions.h"
#include "passes/lower/gpu/schedules.h"
#include "passes/lower/gpu/units.h"
#include "passes/lower/gpu/weights.h"
#include "passes/lower/packing.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

// Even, so that every chunk starts with the same copy of the states.
constexpr int64_t kGraphSteps = 16;

/// The rows of one round of launches, in terms of the plan's values.
struct Round {
  JobOp job;
  Int base, rows = 1;
  /// A scan's step is at `time`, which is that of its chunk, plus `offset`.
  Int time = 0, offset = 0, parity = 0;

  Int addressOf(Operation* op, bool writing) const {
    const PlaceAttr place = placeOf(op, Space::Rows);
    return base + rows * (copyOf(place, parity, writing) * (place.getBytes() / place.getCopies()) + place.getOffset());
  }
};

class RowKernel : UnitWriter {
 public:
  RowKernel(KernelWriter& kernel, const Round& round)
      : UnitWriter(kernel), round_(round), threads_(JobOp(round.job).getWarps() * kWarpSize) {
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
    forEachUnit(tasks.getWidth(), [&] { writeUnit(tasks, unit_); });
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
        if (intoBuffers)
          return writeBuffer(buffer, unit_.column, emit_.asFloat(emit_.load(kernel_.array(state), index)), {});
        writeArray(unlessBadLength(readBuffer(buffer, unit_.column), unit_.length), state, index);
      });
    }
  }

 private:
  void forEachUnit(int64_t width, function_ref<void()> body) {
    emit_.loop("unit", kernel_.thread(), width, threads_, [&](Int column) {
      unit_.column = column;
      body();
    });
  }

  Value memoryOf(Operation* op, bool writing) {
    auto buffer = dyn_cast<BufferOp>(op);
    std::string name = buffer ? buffer.getLabel().str() : "products";
    const PlaceAttr place = placeOf(op, Space::Rows);
    if (place.getCopies() == 2 && writing) name += "_next";
    return kernel_.pointer(op, name, place.getElement(), [&] { return round_.addressOf(op, writing); });
  }

  Int rowIn(Operation* op) const { return row_ * placeOf(op, Space::Rows).getPitch(); }

  Value readBuffer(BufferOp buffer, Int column) override {
    return emit_.load(memoryOf(buffer, false), rowIn(buffer) + column);
  }

  void writeBuffer(BufferOp buffer, Int column, Value value, Value /*ownsColumn*/) override {
    const PlaceAttr place = placeOf(buffer, Space::Rows);
    if (buffer.getDepth()) column = operandPosition(buffer, place.getDepth(), column);
    emit_.store(roundFor(emit_, buffer, value, place.getElement(), kernel_.target()), memoryOf(buffer, true),
                rowIn(buffer) + column);
  }

  Value sumOf(ProductOp product, unsigned gate, const Unit& unit) override {
    return emit_.load(memoryOf(product, false), rowIn(product) + unit.column * product.gateCount() + gate);
  }

  Value totalOf(BufferOp fold) override {
    Value total = readBuffer(fold, 0);
    for (int64_t warp = 1; warp < threads_ / kWarpSize; ++warp)
      total = combine(emit_, fold, total, readBuffer(fold, warp));
    return emit_.named(total, fold.getLabel());
  }

  void accumulate(BufferOp fold, Value value) override {
    emit_.store(combine(emit_, fold, emit_.load(partials_.at(fold), 0), value), partials_.at(fold), 0);
  }

  const Round& round_;
  int64_t threads_;
  Int row_;
  Unit unit_;
  DenseMap<Operation*, Value> partials_;
};

class StepwiseWriter {
 public:
  StepwiseWriter(Emitter& plan, JobOp job, const GpuProgram& program, const Frame& frame, Int base)
      : plan_(plan),
        job_(job),
        program_(program),
        frame_(frame),
        base_(base),
        round_{job, base + bytesIn(job, Space::Job)} {}

  void write() {
    for (ProductOp product : allIn<ProductOp>(job_)) {
      if (product.layout().getQuantised()) emitWiden(plan_, product.pack(), program_, frame_, addressOf(product));
    }
    const Int steps = frame_.end - frame_.begin;
    if (job_.getRate() != rnn::Rate::Constant) round_.rows = frame_.batch;
    if (!job_.isScan()) {
      if (job_.getRate() == rnn::Rate::Step) round_.rows = steps * frame_.batch;
      round_.time = frame_.begin;
      writeStages();
      for (AddOuterOp outer : job_.getOps<AddOuterOp>()) writeOuter(outer);
      for (AddRowsOp add : job_.getOps<AddRowsOp>())
        emitAddRows(plan_, add, program_, frame_, round_.time, round_.rows, addressOf(add));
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
    KernelWriter kernel(plan_, program_, frame_, nameOf(suffix), job_.getWarps() * kWarpSize,
                        purpose.str() + " A block takes a row.", table_ ? &*table_ : nullptr);
    RowKernel rows(kernel, round_);
    body(rows, kernel.emit());
    kernel.launch(round_.rows);
  }

  void writeStages() {
    SmallVector<StageOp> fused;
    for (StageOp stage : job_.getOps<StageOp>()) {
      for (ProductOp product : allIn<ProductOp>(stage)) writeProduct(product);
      ExchangeOp exchange = ExchangeOp::after(stage);
      if (exchange) fused.push_back(stage);
      if (exchange && exchange.getScope() == Scope::Launch) launchStages(std::exchange(fused, {}));
    }
  }

  void launchStages(SmallVector<StageOp> stages) {
    const char* purpose = job_.isScan() ? "One step's work up to the next product." : "Work outside every recurrence.";
    launch("", purpose, [&](RowKernel& kernel, Emitter& emit) {
      for (StageOp stage : stages) {
        for (TasksOp tasks : stage.getOps<TasksOp>()) {
          if (tasks.isNeeded()) kernel.writeTasks(tasks);
        }
        if (stage != stages.back()) BarrierOp::create(emit, reasonFor(ExchangeOp::after(stage)));
      }
    });
  }

  Int addressOf(Operation* op) const { return base_ + placeOf(op, Space::Job).getOffset(); }

  OperandRows rowsIn(Value memory, int64_t offset, int64_t blockPitch) const {
    auto array = memory.getDefiningOp<ArrayOp>();
    const Int first = rowIndex(array, round_.time, 0, frame_.batch) + offset;
    return {program_.addressOf(array, frame_) + first * 4, pitchOf(array), blockPitch};
  }

  OperandRows ownRowsOf(Operation* op) const {
    const PlaceAttr place = placeOf(op, Space::Rows);
    return {round_.addressOf(op, false), place.getPitch(), place.getDepth()};
  }

  OperandRows rowsOf(Value operand) const {
    auto buffer = operand.getDefiningOp<BufferOp>();
    ReadOp source = buffer.source();
    return source ? rowsIn(source.getMemory(), source.getOffset(), *buffer.getDepth()) : ownRowsOf(buffer);
  }

  // Where the GPU lacks the precision's type, the operands are rounded but stored and multiplied as f32.
  Precision precision() const {
    const Precision wanted = program_.target.productPrecision();
    return program_.target.storageType().isF32() && wanted != Precision::Tf32 ? Precision::F32 : wanted;
  }

  void writeOuter(AddOuterOp outer) {
    const OperandRows left = rowsOf(outer.getLeft()), right = rowsOf(outer.getRight());
    emitAddOuter(plan_, outer, program_, frame_, precision(), left, right, round_.rows, addressOf(outer));
  }

  void writeProduct(ProductOp product) {
    TasksOp tasks = product.tasks();
    const LayoutAttr layout = product.layout();
    WriteOp destination = product.destination();
    const OperandRows input = rowsOf(product.getInput());
    const OperandRows sums =
        destination ? rowsIn(destination.getMemory(), destination.getOffset(), 0) : ownRowsOf(product);
    const LayoutMap map(layout);

    auto multiply = [&](Int segment, int64_t units, int64_t count) {
      const Int first = layout.getQuantised() ? addressOf(product) : packedAddress(product.pack(), frame_);
      const int64_t stride = map.indexOf({.panel = units}).number();
      const Int weights = first + segment * (stride * layout.elementBytes());
      GemmOp::create(
          plan_, precision(), plan_.valueOf(round_.rows),
          plan_.valueOf(input.address + blockOf(product, segment) * (input.blockPitch * layout.elementBytes())),
          plan_.valueOf(weights), plan_.valueOf(sums.address + segment * (units * 4)), units, product.depth(), count,
          ArrayRef<int64_t>{input.pitch, map.indexOf({.panel = 1}).number(), sums.pitch},
          ArrayRef<int64_t>{input.blockPitch, stride, units});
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
  Round round_;
  std::optional<ArgumentTable> table_;
};

}  // namespace

void emitStepwiseJob(Emitter& plan, JobOp job, const GpuProgram& program, const Frame& frame, Int memory) {
  StepwiseWriter(plan, job, program, frame, memory).write();
}

}  // namespace rnnc::lower
