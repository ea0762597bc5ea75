// The kernel of the schedule `chunk`. A block takes one group of one sequence, and its threads share each stage's
// tasks.
//
// Where that leaves SMs idle, several blocks share the chunks. Each comes to its first one by the states' work alone.
#include <numeric>

#include "passes/lower/gpu/chunks/indices.h"
#include "passes/lower/gpu/chunks/matrix_tiles.h"
#include "passes/lower/gpu/schedules.h"
#include "passes/lower/gpu/units.h"
#include "passes/schedule/gpu/chunks/memory.h"
#include "passes/schedule/gpu/shares.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

// The states' work is about half of a chunk's, so more blocks than this would gain little and read much.
constexpr int64_t kMostRanks = 4, kFewestChunksPerRank = 8;
// A thread loads all of so many units before it stores any, and more where the loads are from global memory.
constexpr int64_t kUnitsAtOnce = 8, kFarUnitsAtOnce = 16;
// The floats of one access to shared memory. Nothing says that arrays are aligned for that.
constexpr int64_t kVector = 4;

/// Where a state waits for the end of the launch, since another block may not have read the initial one yet. Null if
/// the scan's blocks do not share chunks.
PlaceAttr finalPlaceOf(BufferOp state) { return placeOf(state, Space::Shared) ? placeOf(state, Space::Rows) : nullptr; }

class ChunkWriter : UnitWriter {
 public:
  ChunkWriter(KernelWriter& kernel, JobOp scan, Int memory, Int ranks)
      : UnitWriter(kernel), scan_(scan), memory_(memory), threads_(scan.getWarps() * kWarpSize), ranks_(ranks) {
    row_ = emit_.named(kernel.block() / ranks, "row");
    rank_ = emit_.named(kernel.block() % ranks, "rank");
    base_.first = emit_.named(row_ / scan.groupCount(), "sequence");
    base_.group = emit_.named(row_ % scan.groupCount(), "own_group");
    base_.length = emit_.named(kernel.lengthOf(base_.first), "length");
    thread_ = kernel.thread() % threads_;
  }

  void writeChunks() {
    for (BufferOp buffer : scan_.getOps<BufferOp>()) {
      if (placeOf(buffer, Space::Shared))
        shared_[buffer] = kernel_.shared(buffer, buffer.getLabel(), emit_.getF32Type());
    }
    const Int count = emit_.named(stepsOf(scan_, kernel_.begin(), kernel_.endFor(base_.length)), "count");
    const Int stop = emit_.named(kernel_.begin() + count * scan_.getPeriod(), "stop");
    forEachStateUnit(
        [&](BufferOp state, const Unit& unit) { writeBuffer(state, unit.column, initialOf(state, unit, {}), {}); });
    BarrierOp::create(emit_, reasonFor(ExchangeOp::ofStates(scan_)));
    const Int first = emit_.named(count * rank_ / ranks_, "first");
    const scf::ForOp loop = emit_.loop("step", 0, count * (rank_ + 1) / ranks_, 1, [&](Int step) {
      base_.time = emit_.named(timeOf(scan_, step, kernel_.begin(), stop), "time");
      writeChunk(ranks_.is(1) ? nullptr : emit_.named(emit_.less(first, step + 1), "is_own"));
    });
    loop->setAttr(kCommentAttribute, emit_.getStringAttr("The time loop."));
    base_.ownsSequence = nullptr;
    thread_ = kernel_.thread() % threads_;
    emit_.when(emit_.equal(rank_ + 1, ranks_), [&] { storeStates(); });
    fillPadding(stop);
  }

  void writeFinals() {
    forEachStateUnit([&](BufferOp state, const Unit& unit) { writeFinal(state, unit); });
  }

 private:
  void forEachColumn(int64_t width, function_ref<void(const Unit&)> body) {
    emit_.loop("unit", thread_, width, threads_, [&](Int column) {
      Unit unit = base_;
      unit.column = column;
      body(unit);
    });
  }

  void forEachStateUnit(function_ref<void(BufferOp, const Unit&)> body) {
    for (BufferOp state : scan_.states()) forEachColumn(state.getWidth(), [&](const Unit& unit) { body(state, unit); });
  }

  void storeStates() {
    const auto wait = [&](BufferOp state, const Unit& unit) {
      const auto [memory, index] = inOwnRow(state, unit.column);
      emit_.store(readBuffer(state, unit.column), memory, index);
    };
    emit_.when(
        emit_.equal(ranks_, 1), [&] { writeFinals(); },
        [&] {
          if (!ranks_.is(1)) forEachStateUnit(wait);
        });
  }

  void fillPadding(Int stop) {
    const int64_t period = scan_.getPeriod();
    const scf::ForOp loop = emit_.loop("time", stop + rank_ * period, kernel_.end(), ranks_ * period, [&](Int time) {
      base_.time = time;
      for (WriteOp write : allIn<WriteOp>(scan_)) {
        if (write.getOnly() || !write.getMemory().getDefiningOp<ArrayOp>()) continue;
        forEachColumn(write->getParentOfType<TasksOp>().getWidth(),
                      [&](const Unit& unit) { store(write, emit_.number(0), unit); });
      }
    });
    loop->setAttr(kCommentAttribute, emit_.getStringAttr("The chunks past the sequence's end are only zeroed."));
  }

  void writeChunk(Value isOwn) {
    const DenseSet<Operation*> forStates = schedule::tasksForStates(scan_);
    const auto isForStates = [&](Operation& tasks) { return forStates.contains(&tasks); };
    for (StageOp stage : scan_.getOps<StageOp>()) {
      const bool isAlways = llvm::any_of(*stage.getBody(), isForStates);
      emit_.when(isAlways ? nullptr : isOwn, [&] {
        // Otherwise the addresses of all the stages would be kept in registers.
        const Int thread = emit_.named(emit_.wrap(FreshOp::create(emit_, emit_.valueOf(kernel_.thread()))), "thread");
        int64_t busy = 0;
        for (TasksOp tasks : stage.getOps<TasksOp>()) {
          // Narrow tasks go to different warps.
          thread_ = emit_.named(max(thread + (threads_ - busy % threads_) % threads_, 0) % threads_, "thread");
          base_.ownsSequence = isForStates(*tasks) ? isOwn : nullptr;
          emit_.when(isAlways && !isForStates(*tasks) ? isOwn : nullptr, [&] { busy += writeTasks(tasks); });
        }
        BarrierOp::create(emit_, reasonFor(ExchangeOp::after(stage)));
      });
    }
  }

  /// Returns the threads that it takes, if each had one turn.
  int64_t writeTasks(TasksOp tasks) {
    if (!tasks.getOps<RegroupedOp>().empty()) return loadSteps(tasks);
    if (schedule::MatrixProduct::allIn(tasks).empty()) return writeUnits(tasks);
    const auto read = [&](ContractOp op, size_t operand, Int element) {
      return emit_.asFloat(
          readStored(op.getInputs()[operand], base_, element + offsetOf(op.startOf(operand), base_.group)));
    };
    MatrixTiles(kernel_, tasks, thread_).write(read, [&](ArrayRef<TileUnit> units) { writeTogether(tasks, units); });
    return schedule::WarpShare(tasks, scan_.getWarps()).tiles * kWarpSize;
  }

  /// Only a sequence's last chunk has to ask which of its steps exist.
  int64_t loadSteps(TasksOp tasks) {
    const Int length = base_.length, end = base_.time + scan_.getPeriod();
    const auto loadAll = [&] {
      base_.length = end;
      writeUnits(tasks);
      base_.length = length;
    };
    emit_.when(emit_.less(end, length + 1), loadAll, [&] {
      forEachColumn(tasks.getWidth(), [&](const Unit& unit) { writeTogether(tasks, TileUnit{unit.column, {}, {}}); });
    });
    return roundUp(tasks.getWidth(), kWarpSize);
  }

  /// Whether neighbouring units read or write different elements of global memory.
  bool reachesFar(TasksOp tasks) const {
    const auto isFar = [&](Value operand) {
      return isa<ArrayType>(operand.getType()) ||
             (isa<BufferType>(operand.getType()) && !shared_.contains(operand.getDefiningOp()));
    };
    return llvm::any_of(*tasks.getBody(), [&](Operation& op) { return llvm::any_of(op.getOperands(), isFar); });
  }

  int64_t writeUnits(TasksOp tasks) {
    const int64_t width = tasks.getWidth(), lanes = schedule::lanesOf(tasks.getTile());
    const bool isFar = reachesFar(tasks);
    const int64_t run = !isFar && lanes == 1 && width % kVector == 0 && width > threads_ ? kVector : 1,
                  runs = width / run;
    const int64_t threads = roundUp(runs * lanes, kWarpSize), turns = ceilDiv(threads, threads_);
    const int64_t atOnce = std::gcd(turns, (isFar ? kFarUnitsAtOnce : kUnitsAtOnce) / run);
    const bool isRagged = runs * lanes != std::min(threads, threads_) * turns;
    emit_.when(threads < threads_ ? emit_.less(thread_, threads) : nullptr, [&] {
      emit_.loop("turn", 0, turns / atOnce, 1, [&](Int turn) {
        SmallVector<TileUnit, 0> units;
        for (int64_t number = 0; number < atOnce; ++number) {
          const Int at = (turn * atOnce + number) * (threads_ / lanes) + thread_ / lanes;
          const Value owns = emit_.both(isRagged ? emit_.less(at, runs) : nullptr, emit_.equal(thread_ % lanes, 0));
          const Int first = (isRagged ? min(at, runs - 1) % runs : at) * run;
          for (int64_t inRun = 0; inRun < run; ++inRun) units.push_back({first + inRun, owns, {}});
        }
        writeTogether(tasks, units);
      });
    });
    return threads;
  }

  // A store might alias the next unit's loads, so the stores come last and the units can overlap.
  void writeTogether(TasksOp tasks, ArrayRef<TileUnit> units) {
    const bool writesState = schedule::ChunkPiece(tasks).writesState;
    for (const TileUnit& each : units) {
      Unit unit = base_;
      unit.column = each.column;
      unit.ownsColumn = each.ownsColumn;
      unit.lanes = schedule::lanesOf(tasks.getTile());
      // Within the loop a length is good.
      unit.checksLength = false;
      mayReadState_ = writesState ? each.ownsColumn : nullptr;
      writeUnit(tasks, unit, each.sums);
    }
    mayReadState_ = nullptr;
    for (const auto& [write, value, unit] : std::exchange(waiting_, {})) store(write, value, unit);
  }

  void writeResult(WriteOp write, Value value, const Unit& unit) override { waiting_.emplace_back(write, value, unit); }

  void store(WriteOp write, Value value, const Unit& unit) {
    auto array = write.getMemory().getDefiningOp<ArrayOp>();
    const std::optional<ArrayRef<int64_t>> steps = array ? array.getUnchunked() : std::nullopt;
    if (!steps) return UnitWriter::writeResult(write, value, unit);
    const int64_t slots = steps->front(), inner = steps->back();
    const Int element = offsetOf(write, unit.group) + unit.column, slot = element / inner % slots;
    const auto isBefore = [&](Int end) { return emit_.less(slot, min(max(end - unit.time, 0), scan_.getPeriod())); };
    value = emit_.select(isBefore(unit.length), value, emit_.number(0));
    if (unit.checksLength) value = unlessBadLength(emit_, value, unit.length);
    const Int width = array.getWidth() / slots, first = (unit.time * kernel_.batch() + unit.first) * width;
    const Int index =
        first + (slot * (kernel_.batch() * width) + (element / (inner * slots) * inner + element % inner));
    emit_.when(emit_.both(emit_.both(unit.ownsColumn, unit.ownsSequence), isBefore(kernel_.end())),
               [&] { writeArray(value, array, index); });
  }

  std::pair<Value, Int> inOwnRow(BufferOp buffer, Int column) {
    return {kernel_.pointer(nullptr, "own_rows", emit_.getF32Type(), [&] { return memory_; }),
            row_ * (bytesIn(scan_, Space::Rows) / 4) + (column + placeOf(buffer, Space::Rows).getOffset() / 4)};
  }

  std::pair<Value, Int> addressOf(BufferOp buffer, Int column) {
    const Value memory = shared_.lookup(buffer);
    if (!memory) return inOwnRow(buffer, column);
    return {memory, schedule::withGaps(column, placeOf(buffer, Space::Shared).getPitch())};
  }

  Value readBuffer(BufferOp buffer, Int column) override {
    const auto load = [&] {
      const auto [memory, index] = addressOf(buffer, column);
      return emit_.load(memory, index);
    };
    return emit_.choose(buffer.getState() ? mayReadState_ : nullptr, load, emit_.number(0));
  }

  void writeBuffer(BufferOp buffer, Int column, Value value, Value ownsColumn) override {
    emit_.when(ownsColumn, [&] {
      const auto [memory, index] = addressOf(buffer, column);
      emit_.store(value, memory, index);
    });
  }

  Value sumOf(ProductOp /*product*/, unsigned /*gate*/, const Unit& /*unit*/) override {
    llvm_unreachable("it has no weights");
  }
  Value totalOf(BufferOp /*fold*/) override { llvm_unreachable("its sums are contractions"); }
  void accumulate(BufferOp /*fold*/, Value /*value*/) override { llvm_unreachable("its sums are contractions"); }
  void addToFold(FoldOp /*fold*/, Value /*value*/) override { llvm_unreachable("its sums are contractions"); }

  JobOp scan_;
  Int memory_;
  int64_t threads_;
  /// The blocks that share a row, which is a group of a sequence.
  Int ranks_, rank_, row_, thread_;
  Unit base_;
  /// A thread that repeats another's unit must not read the state that the other is writing. Null is true.
  Value mayReadState_;
  DenseMap<Operation*, Value> shared_;
  SmallVector<std::tuple<WriteOp, Value, Unit>, 0> waiting_;
};

}  // namespace

void emitChunkScan(Emitter& plan, JobOp scan, const GpuProgram& program, const Frame& frame, Int memory) {
  const Int rows = frame.batch * scan.groupCount();
  Int ranks = 1;
  if (llvm::all_of(scan.states(), finalPlaceOf)) {
    const Int spare = plan.wrap(MultiprocessorsOp::create(plan)) / max(rows, 1);
    const Int useful = min(stepsOf(scan, frame.begin, frame.end) / kFewestChunksPerRank, kMostRanks);
    ranks = plan.named(max(min(spare, useful), 1), "ranks");
  }
  const int64_t threads = scan.getWarps() * kWarpSize;
  KernelWriter kernel(plan, program, frame, program.nameOf("scan_chunk", scan.getLabel()), threads,
                      "Every chunk of a recurrence. A block takes one group of one sequence.");
  ChunkWriter(kernel, scan, memory, kernel.scalar("ranks", ranks)).writeChunks();
  simplifyIndices(kernel.launch(rows * ranks, bytesIn(scan, Space::Shared)));
  if (ranks.is(1)) return;
  KernelWriter last(plan, program, frame, program.nameOf("finals", scan.getLabel()), threads,
                    "Where several blocks shared the chunks, the last one's states replace the initial ones.");
  ChunkWriter(last, scan, memory, 1).writeFinals();
  last.launch(rows * min(ranks - 1, 1));
}

}  // namespace rnnc::lower
