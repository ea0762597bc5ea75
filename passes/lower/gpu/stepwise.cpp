// The stepwise schedule. Products go to cuBLAS. The stages from one product to the next are one kernel, in which a
// block takes a row. Where several blocks share a row, each stage is one. Buffers are in global memory, so no size is
// too large. A scan's steps are replayed in chunks, as a CUDA graph whose launches name only the job's own memory.
#include "passes/lower/gpu/additions.h"
#include "passes/lower/gpu/delays.h"
#include "passes/lower/gpu/folds.h"
#include "passes/lower/gpu/schedules.h"
#include "passes/lower/gpu/units.h"
#include "passes/lower/gpu/weight_kernels.h"
#include "passes/lower/gpu/weights.h"
#include "passes/lower/packing.h"
#include "passes/lower/writes.h"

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
  /// The one that a map has come to.
  Int group = 0;

  /// In a scan, each group of each row has a row of the buffers.
  Int bufferRows() const { return rows * schedule::groupsAtOnce(job); }

  Int addressOf(Operation* op, bool writing) const {
    const PlaceAttr place = placeOf(op, Space::Rows);
    return base +
           bufferRows() * (copyOf(place, parity, writing) * (place.getBytes() / place.getCopies()) + place.getOffset());
  }
};

class RowKernel : UnitWriter {
 public:
  RowKernel(KernelWriter& kernel, const Round& round)
      : UnitWriter(kernel),
        round_(round),
        threads_(JobOp(round.job).getWarps() * kWarpSize),
        blocks_(JobOp(round.job).getBlocks()) {
    JobOp job = round.job;
    const int64_t groups = schedule::groupsAtOnce(job);
    row_ = emit_.named(kernel.block() / blocks_, "row");
    rank_ = emit_.named(kernel.block() % blocks_, "rank");
    unit_.sequence = emit_.named(row_ / groups, "sequence");
    unit_.group = job.isScan() ? emit_.named(row_ % groups, "group") : kernel.scalar("group", round.group);
    if (job.getRate() == rnn::Rate::Constant) return;
    unit_.time = emit_.named(kernel.perCall("begin", round.time) + kernel.scalar("offset", round.offset), "time");
    if (job.getRate() == rnn::Rate::Step && !job.isScan()) {
      unit_.time = emit_.named(unit_.time + row_ / kernel.batch() * job.getPeriod(), "time");
      unit_.sequence = emit_.named(row_ % kernel.batch(), "sequence");
    }
    unit_.length = emit_.named(kernel.lengthOf(unit_.sequence), "length");
  }

  void writeTasks(TasksOp tasks) {
    const SmallVector<BufferOp> folds = foldsOf(tasks);
    if (folds.empty()) return writeUnits(tasks, rank_, blocks_);
    // The parts of a reduction are those of one block's warps.
    emit_.when(emit_.equal(rank_, 0), [&] {
      for (BufferOp fold : folds) {
        partials_[fold] = emit_.local(fold.getLabel().str() + "_own", emit_.getF32Type(), 1);
        emit_.store(identityOf(emit_, fold), partials_[fold], 0);
      }
      writeUnits(tasks, 0, 1);
      for (BufferOp fold : folds) {
        const Value partial = foldLanes(emit_, functionOf(fold), emit_.load(partials_[fold], 0), 1);
        emit_.when(emit_.equal(kernel_.thread() % kWarpSize, 0),
                   [&] { emit_.store(partial, memoryOf(fold, true), rowIn(fold) + kernel_.thread() / kWarpSize); });
      }
    });
  }

  void copyStates(bool intoBuffers) {
    for (BufferOp buffer : JobOp(round_.job).getOps<BufferOp>()) {
      if (intoBuffers ? !buffer.getState() : !isWrittenBack(buffer)) continue;
      forEachUnit(buffer.getWidth(), rank_, blocks_, [&] {
        intoBuffers ? writeBuffer(buffer, unit_.column, initialOf(buffer, unit_, {}), {}) : writeFinal(buffer, unit_);
      });
    }
  }

 private:
  void forEachUnit(int64_t width, Int rank, int64_t blocks, function_ref<void()> body) {
    emit_.loop("unit", rank * threads_ + kernel_.thread(), width, blocks * threads_, [&](Int column) {
      unit_.column = column;
      body();
    });
  }

  void writeUnits(TasksOp tasks, Int rank, int64_t blocks) {
    const int64_t width = tasks.getWidth(), lanes = schedule::lanesOf(tasks.getTile());
    if (lanes == 1 && tasks.getOps<FoldOp>().empty()) {
      return forEachUnit(width, rank, blocks, [&] { writeUnit(tasks, unit_); });
    }
    // Shuffles need whole warps, so lanes past the last unit stay, and repeat it.
    forEachUnit(roundUp(width * lanes, kWarpSize), rank, blocks, [&] {
      const Int place = unit_.column;
      const Value owns = emit_.both(emit_.less(place, width * lanes), emit_.equal(place % lanes, 0));
      Unit unit = unit_;
      unit.column = emit_.named(min(place / lanes, width - 1), "column");
      unit.lanes = lanes;
      IRMapping shared;
      for (ContractOp op : tasks.getOps<ContractOp>()) {
        if (op.terms() > 1) shared.map(op.getResult(), contract(op, unit));
      }
      for (FoldOp fold : tasks.getOps<FoldOp>()) axisFolds_.try_emplace(fold, emit_, fold, 1);
      emit_.when(owns, [&] { writeUnit(tasks, unit, shared); });
      for (FoldOp fold : tasks.getOps<FoldOp>()) {
        axisFolds_.at(fold).publish(0, unit.column, owns, [&](Int index, Value part, Value ownsPart) {
          emit_.when(ownsPart, [&] { writeBuffer(fold.getBuffer().getDefiningOp<BufferOp>(), index, part, {}); });
        });
      }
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

  void addToFold(FoldOp fold, Value value) override { axisFolds_.at(fold).add(0, value); }

  const Round& round_;
  int64_t threads_, blocks_;
  Int row_, rank_;
  Unit unit_;
  DenseMap<Operation*, Value> partials_;
  std::map<Operation*, AxisFold> axisFolds_;
};

bool writesOnlyPadding(StageOp stage) {
  return allIn<AccumulateOp>(stage).empty() && allIn<FoldOp>(stage).empty() &&
         llvm::all_of(allIn<WriteOp>(stage), [](WriteOp write) { return write.getElided() || write.getPadding(); });
}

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
    const Int steps = stepsOf(job_, frame_.begin, frame_.end);
    if (job_.getRate() != rnn::Rate::Constant) round_.rows = frame_.batch;
    if (!job_.isScan()) {
      if (job_.getRate() == rnn::Rate::Step) round_.rows = steps * frame_.batch;
      round_.time = frame_.begin;
      job_.getAlong() ? writeAlong() : writeStages();
      for (AddOuterOp outer : job_.getOps<AddOuterOp>()) writeOuter(outer);
      for (const SmallVector<AddRowsOp>& alike : rowSumsOf(job_))
        emitAddRows(plan_, alike, program_, frame_, round_.time, round_.rows, addressOf(alike.front()));
      if (job_.delays()) emitShifts(plan_, job_, program_, frame_);
      return;
    }
    loadStates();
    plan_.loop("stepped", 0, steps, kGraphSteps, [&](Int done) { writeChunk(done, min(steps - done, kGraphSteps)); });
    if (job_.replays()) return;
    round_.time = round_.offset = 0;
    round_.parity = steps % 2;
    launch("_store", "Copies the states out of the scan's buffers.",
           [](RowKernel& kernel, Emitter&) { kernel.copyStates(false); });
  }

 private:
  void loadStates() {
    round_.parity = 1;  // As if step -1 wrote them.
    launch("_load", "Copies the states into the scan's buffers.",
           [](RowKernel& kernel, Emitter&) { kernel.copyStates(true); });
  }

  void writeAlong() {
    loadStates();
    plan_.loop("step", 0, job_.groupCount(), 1, [&](Int step) {
      round_.group = job_.getAlong() == rnn::Direction::Reverse ? job_.groupCount() - 1 - step : step;
      round_.parity = plan_.named(step % 2, "parity");
      writeStages();
    });
  }

  void writeChunk(Int done, Int count) {
    round_.time = plan_.named(timeOf(job_, done, frame_.begin, frame_.end), "time");
    const scf::ForOp loop = plan_.loop("step", 0, count, 1, [&](Int step) {
      table_ = {base_, plan_.getInsertionBlock()->getParentOp()};
      round_.offset = (job_.getDirection() == rnn::Direction::Reverse ? 0 - step : step) * job_.getPeriod();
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

  /// `times` is 0 or 1.
  void launch(StringRef suffix, StringRef purpose, function_ref<void(RowKernel&, Emitter&)> body, Int times = 1) {
    const int64_t blocks = job_.getBlocks();
    const std::string who = blocks > 1 ? fmt::format("{} blocks take", blocks) : "A block takes";
    KernelWriter kernel(plan_, program_, frame_, nameOf(suffix), job_.getWarps() * kWarpSize,
                        fmt::format("{} {} a row.", purpose.str(), who), table_ ? &*table_ : nullptr);
    RowKernel rows(kernel, round_);
    body(rows, kernel.emit());
    kernel.launch(round_.bufferRows() * blocks * times);
  }

  void writeStages() {
    SmallVector<StageOp> fused;
    forEachStage(plan_, *job_.getBody(), [&](StageOp stage) {
      for (ProductOp product : allIn<ProductOp>(stage)) writeProduct(product);
      ExchangeOp exchange = ExchangeOp::after(stage);
      if (exchange) fused.push_back(stage);
      if (exchange && exchange.getScope() == Scope::Launch) launchStages(std::exchange(fused, {}));
    });
  }

  void launchStages(SmallVector<StageOp> stages) {
    const char* purpose = job_.isScan() ? "One step's work up to the next product." : "Work outside every recurrence.";
    const auto body = [&](RowKernel& kernel, Emitter& emit) {
      for (StageOp stage : stages) {
        for (TasksOp tasks : stage.getOps<TasksOp>()) {
          if (tasks.isNeeded()) kernel.writeTasks(tasks);
        }
        if (stage != stages.back()) BarrierOp::create(emit, reasonFor(ExchangeOp::after(stage)));
      }
    };
    if (!llvm::all_of(stages, writesOnlyPadding)) return launch("", purpose, body);
    launch("_padding", "Zeroes the padding of a product, if the call has lengths.", body, min(frame_.lengths, 1));
  }

  Int addressOf(Operation* op) const { return base_ + placeOf(op, Space::Job).getOffset(); }

  OperandRows rowsIn(Value memory, Int offset, int64_t blockPitch) const {
    auto array = memory.getDefiningOp<ArrayOp>();
    const Int first = rowIndex(array, round_.time, 0, frame_.batch) + offset;
    return {program_.addressOf(array, frame_) + first * elementBytesOf(array), pitchOf(array), blockPitch};
  }

  OperandRows ownRowsOf(Operation* op) const {
    const PlaceAttr place = placeOf(op, Space::Rows);
    return {round_.addressOf(op, false), place.getPitch(), place.getDepth()};
  }

  OperandRows rowsOf(Value operand) const {
    auto buffer = operand.getDefiningOp<BufferOp>();
    ReadOp source = buffer.source();
    return source ? rowsIn(source.getMemory(), offsetOf(source, round_.group), *buffer.getDepth()) : ownRowsOf(buffer);
  }

  void writeOuter(AddOuterOp outer) {
    const OperandRows left = rowsOf(outer.getLeft()), right = rowsOf(outer.getRight());
    emitAddOuter(plan_, outer, program_, frame_, left, right, round_.rows, addressOf(outer));
  }

  void writeProduct(ProductOp product) {
    WriteOp destination = product.destination();
    const OperandRows input = rowsOf(product.getInput());
    const OperandRows sums =
        destination ? rowsIn(destination.getMemory(), offsetOf(destination, round_.group), 0) : ownRowsOf(product);
    const Int first = product.layout().getQuantised() ? addressOf(product) : libraryAddress(product.pack(), frame_);
    const Int weights = first + setOf(product, round_.group) * librarySetBytes(product.pack());
    emitLibraryProduct(plan_, product, program_.target, round_.rows, input, weights, sums);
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
