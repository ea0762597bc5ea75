// The block schedule: one launch runs every step of a scan, and reads the weights once.
//
// A warp takes a tile of units. Each of its threads holds a few elements of the tile, one (unit, row) pair each, as
// `mma` leaves them or else one unit a thread. Owned buffers are in those threads' registers; the rest are in shared
// memory, where a state has two copies, so that an exchange costs one barrier.
#include "passes/lower/gpu/block_products.h"
#include "passes/lower/gpu/schedules.h"
#include "passes/lower/gpu/units.h"
#include "passes/lower/packing.h"
#include "passes/schedule/block_memory.h"
#include "passes/schedule/layouts.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using schedule::elementsPerThread;

class BlockWriter : UnitWriter {
 public:
  BlockWriter(KernelWriter& kernel, JobOp job, const schedule::BlockMemory& memory)
      : UnitWriter(kernel),
        job_(job),
        memory_(memory),
        warps_(*job.getWarps()),
        rows_(schedule::rowsPerBlock(job)),
        rowsPerThread_(rows_ > 1 ? 2 : 1) {}

  void write(const GpuProgram& program, const Frame& frame) {
    lane_ = emit_.named(kernel_.thread() % kWarpSize, "lane");
    warp_ = emit_.named(kernel_.thread() / kWarpSize, "warp");
    declareBuffers();
    for (ProductOp product : allIn<ProductOp>(job_)) {
      const Int address = frame.packed + program.weights.at(product);
      BlockProduct& added =
          products_.try_emplace(product, kernel_, product, address, memory_.offsets.at(product), lane_).first->second;
      forEachTile(product.tasks(), false, [&] { added.load(at_); });
    }
    lengths_ = emit_.local("length", emit_.getIndexType(), rowsPerThread_);
    emit_.unrolled("r", 0, rowsPerThread_, [&](Int r) {
      emit_.store(emit_.valueOf(kernel_.lengthOf(unitOf(0, rowAt(r)).sequence)), lengths_, r);
    });
    clearOperands();
    copyStates(true);
    if (memory_.bytes > 0) BarrierOp::create(emit_, "The initial states are in place before the first step.");

    const Int steps = emit_.named(kernel_.end() - kernel_.begin(), "count");
    scf::ForOp loop = emit_.loop("step", 0, steps, 1, [&](Int step) {
      time_ = emit_.named(timeOf(job_, step, kernel_.begin(), kernel_.end()), "time");
      parity_ = emit_.named(step % 2, "parity");
      for (StageOp stage : job_.getOps<StageOp>()) {
        for (TasksOp tasks : stage.getOps<TasksOp>()) writeTasks(tasks);
        if (memory_.bytes > 0) BarrierOp::create(emit_, exchangeOf(stage));
      }
    });
    loop->setAttr(kCommentAttribute, emit_.getStringAttr("The time loop."));
    time_ = 0;
    parity_ = steps % 2;
    copyStates(false);
  }

 private:
  Value shared(Type element, int64_t offset, const Twine& name) {
    return emit_.named(SharedOp::create(emit_, emit_.flat(element), offset), name.str());
  }

  int64_t pitchOf(BufferOp buffer) const { return schedule::sharedPitch(buffer, kernel_.target()); }

  static TasksOp writerOf(BufferOp buffer) {
    return cast<TasksOp>((*llvm::find_if(buffer->getUsers(), llvm::IsaPred<WriteOp>))->getParentOp());
  }

  void declareBuffers() {
    for (BufferOp buffer : job_.getOps<BufferOp>()) {
      if (buffer.getOwned()) {
        TasksOp tasks = writerOf(buffer);
        buffers_[buffer] = emit_.local(buffer.getLabel(), emit_.getF32Type(),
                                       schedule::tilesPerWarp(tasks) * elementsPerThread(tasks));
      } else {
        const Type element =
            buffer.getDepth() ? schedule::layoutOf(buffer, kernel_.target()).getElement() : emit_.getF32Type();
        buffers_[buffer] = shared(element, memory_.offsets.at(buffer), buffer.getLabel());
      }
    }
  }

  void forEachThread(int64_t count, Emitter::Body body) {
    emit_.loop("i", kernel_.thread(), count, warps_ * kWarpSize, body);
  }

  // The weights that pad K are zero, but a NaN left in the operand's padding would still spread.
  void clearOperands() {
    bool cleared = false;
    for (BufferOp buffer : job_.getOps<BufferOp>()) {
      if (!buffer.getDepth() || schedule::layoutOf(buffer, kernel_.target()).getDepth() == buffer.getDepth()) continue;
      forEachThread(buffer.copies() * rows_ * pitchOf(buffer),
                    [&](Int index) { storeIn(buffer, emit_.number(0), buffers_.at(buffer), index); });
      cleared |= static_cast<bool>(buffer.getState());
    }
    if (cleared) BarrierOp::create(emit_, "The operands are cleared before the initial states are written over them.");
  }

  void copyStates(bool intoBuffers) {
    if (intoBuffers) parity_ = 1;  // As if step -1 wrote them.
    for (BufferOp buffer : job_.getOps<BufferOp>()) {
      if (!buffer.getState() || (!intoBuffers && buffer.getDepth())) continue;
      auto state = buffer.getState().getDefiningOp<ArrayOp>();
      auto copy = [&](const Unit& unit) {
        const Value array = kernel_.array(state);
        const Int index = rowOf(state, unit) + unit.column;
        const Value owns = emit_.both(unit.ownsColumn, unit.ownsSequence);

        if (!intoBuffers) {
          return emit_.when(owns, [&] {
            const Int length = buffer.getOwned() ? unit.length : kernel_.lengthOf(unit.sequence);
            emit_.store(unlessBadLength(readBuffer(buffer, unit.column), length), array, index);
          });
        }
        // Without a barrier between them, a thread may read only the states that it will write.
        writeBuffer(buffer, unit.column,
                    emit_.choose(owns, [&] { return emit_.load(array, index); }, emit_.number(0)), {});
      };
      if (buffer.getOwned()) {
        TasksOp tasks = writerOf(buffer);
        forEachTile(tasks, true, [&] { forEachElement(tasks, copy); });
        continue;
      }
      forEachThread(rows_ * buffer.getWidth(), [&](Int index) {
        row_ = rows_ > 1 ? index / buffer.getWidth() : 0;
        copy(unitOf(rows_ > 1 ? index % buffer.getWidth() : index, row_));
      });
    }
  }

  /// Sets at_ for each of this warp's tiles. The warps of the first K slice own a tile's elements.
  void forEachTile(TasksOp tasks, bool ownersOnly, function_ref<void()> body) {
    const int64_t tiles = tasks.tiles(), slices = ownersOnly ? 1 : tasks.getTile().getSlices();
    const int64_t turns = schedule::tilesPerWarp(tasks);
    emit_.unrolled("turn", 0, turns, [&](Int turn) {
      const Int slot = warp_ + turn * warps_;
      emit_.when(tiles * slices == turns * warps_ ? nullptr : emit_.less(slot, tiles * slices), [&] {
        at_.turn = turn;
        at_.tile = tiles == 1 ? 0 : emit_.named(slices > 1 ? slot % tiles : slot, "tile");
        at_.slice = slices > 1 ? emit_.named(slot / tiles, "slice") : 0;
        at_.segment = tasks.segments() > 1 ? at_.tile / tasks.tilesPerSegment() : 0;
        at_.firstInSegment =
            (tasks.segments() > 1 ? at_.tile % tasks.tilesPerSegment() : at_.tile) * tasks.getTile().getUnits();
        body();
      });
    });
  }

  /// The block's row that is this thread's r-th.
  Int rowAt(Int r) const { return rows_ > 1 ? lane_ % 4 * 2 + r : 0; }

  Unit unitOf(Int column, Int row) {
    Unit unit{.column = column, .time = time_, .sequence = kernel_.block() * rows_ + row, .length = 0};
    if (rows_ > 1) {
      unit.ownsSequence = emit_.less(unit.sequence, kernel_.batch());
      unit.sequence = emit_.named(min(unit.sequence, kernel_.batch() - 1), "sequence");
    }
    return unit;
  }

  void forEachElement(TasksOp tasks, function_ref<void(const Unit&)> body) {
    const int64_t count = elementsPerThread(tasks), segment = tasks.getSegment();
    emit_.unrolled("e", 0, count, [&](Int element) {
      element_ = element;
      register_ = at_.turn * count + element;
      row_ = emit_.named(rowAt(element % rowsPerThread_), "row");
      const Int inSegment = at_.firstInSegment + (rows_ > 1 ? lane_ / 4 + element / 2 * 8 : lane_);
      const bool ragged = segment % tasks.getTile().getUnits() != 0;
      Unit unit =
          unitOf(emit_.named(at_.segment * segment + (ragged ? min(inSegment, segment - 1) : inSegment), "unit"), row_);
      if (ragged) unit.ownsColumn = emit_.less(inSegment, segment);
      unit.length = emit_.loadInt(lengths_, element % rowsPerThread_);
      body(unit);
    });
  }

  void writeTasks(TasksOp tasks) {
    const int64_t count = elementsPerThread(tasks), sums = schedule::gateCount(tasks) * count;
    const SmallVector<BufferOp> folds = foldsOf(tasks);
    for (BufferOp fold : folds) {
      partials_[fold] = emit_.local(fold.getLabel().str() + "_own", emit_.getF32Type(), rowsPerThread_);
      emit_.unrolled("r", 0, rowsPerThread_, [&](Int r) { emit_.store(identityOf(emit_, fold), partials_[fold], r); });
    }
    fetched_.clear();
    for (ReadOp read : tasks.getOps<ReadOp>()) {
      auto array = read.getMemory().getDefiningOp<ArrayOp>();
      const StringRef name = rnn::nameOf(read.getLoc());
      if (array && sums > 0)
        fetched_[read] = emit_.local((name.empty() ? array.getLabel() : name).str() + "_in", emit_.getF32Type(), count);
    }
    if (sums > 0) sums_ = emit_.local("sums", emit_.getF32Type(), sums);

    auto finish = [&] { forEachElement(tasks, [&](const Unit& unit) { writeUnit(tasks, unit); }); };
    if (tasks.getTile().getSlices() == 1) {
      forEachTile(tasks, true, [&] {
        fetch(tasks);
        multiply(tasks);
        finish();
      });
    } else {
      writeSplitTasks(tasks, sums, finish);
    }
    for (BufferOp fold : folds) publish(fold);
  }

  void writeSplitTasks(TasksOp tasks, int64_t sums, function_ref<void()> finish) {
    const Value partial = shared(emit_.getF32Type(), memory_.offsets.at(tasks), "partial_sums");
    auto indexOf = [&](Int slice, Int i) {
      return (((slice - 1) * tasks.tiles() + at_.tile) * sums + i) * kWarpSize + lane_;
    };
    forEachTile(tasks, true, [&] { fetch(tasks); });
    forEachTile(tasks, false, [&] {
      multiply(tasks);
      emit_.when(emit_.less(0, at_.slice), [&] {
        emit_.unrolled("i", 0, sums, [&](Int i) { emit_.store(emit_.load(sums_, i), partial, indexOf(at_.slice, i)); });
      });
    });
    BarrierOp::create(emit_, "Every slice of K is summed before the first slice's warp joins them.");
    forEachTile(tasks, true, [&] {
      emit_.unrolled("slice", 1, tasks.getTile().getSlices(), [&](Int slice) {
        emit_.unrolled("i", 0, sums, [&](Int i) {
          const Value terms[] = {emit_.load(sums_, i), emit_.load(partial, indexOf(slice, i))};
          emit_.store(ApplyOp::create(emit_, rnn::Function::Add, ValueRange(terms)), sums_, i);
        });
      });
      finish();
    });
  }

  // Global memory is asked before the products, which then hide its latency.
  void fetch(TasksOp tasks) {
    if (fetched_.empty()) return;
    forEachElement(tasks, [&](const Unit& unit) {
      for (auto [read, memory] : fetched_)
        emit_.store(UnitWriter::readArray(cast<ReadOp>(read), unit), memory, element_);
    });
  }

  void multiply(TasksOp tasks) {
    const int64_t count = elementsPerThread(tasks);
    emit_.unrolled("i", 0, schedule::gateCount(tasks) * count, [&](Int i) { emit_.store(emit_.number(0), sums_, i); });
    int64_t first = 0;
    for (ProductOp product : tasks.getOps<ProductOp>()) {
      BufferOp operand = product.buffer();
      products_.at(product).multiply(at_, buffers_.at(operand), copyBase(operand, false), pitchOf(operand), sums_,
                                     first);
      firstSums_[product] = std::exchange(first, first + product.gateCount() * count);
    }
  }

  void publish(BufferOp fold) {
    const int64_t distance = rows_ > 1 ? 4 : 1;
    emit_.unrolled("r", 0, rowsPerThread_, [&](Int r) {
      const Value partial = foldLanes(fold, emit_.load(partials_.at(fold), r), distance);
      emit_.when(emit_.less(lane_, distance),
                 [&] { emit_.store(partial, buffers_.at(fold), rowAt(r) * pitchOf(fold) + warp_); });
    });
  }

  Int copyBase(BufferOp buffer, bool writing) const {
    return copyOf(buffer, parity_, writing) * (rows_ * pitchOf(buffer));
  }

  Value readArray(ReadOp read, const Unit& unit) override {
    const Value fetched = fetched_.lookup(read);
    return fetched ? emit_.load(fetched, element_) : UnitWriter::readArray(read, unit);
  }

  Value readBuffer(BufferOp buffer, Int column) override {
    return emit_.load(buffers_.at(buffer),
                      buffer.getOwned() ? register_ : copyBase(buffer, false) + row_ * pitchOf(buffer) + column);
  }

  void writeBuffer(BufferOp buffer, Int column, Value value, Value ownsColumn) override {
    if (buffer.getOwned()) return emit_.store(value, buffers_.at(buffer), register_);
    emit_.when(ownsColumn, [&] {
      if (buffer.getDepth())
        column = operandPosition(buffer, schedule::layoutOf(buffer, kernel_.target()).getDepth(), column);
      storeIn(buffer, value, buffers_.at(buffer), copyBase(buffer, true) + row_ * pitchOf(buffer) + column);
    });
  }

  Value sumOf(ProductOp product, unsigned gate, const Unit& /*unit*/) override {
    return emit_.load(sums_, element_ + (firstSums_.at(product) + gate * elementsPerThread(product.tasks())));
  }

  Value totalOf(BufferOp fold) override { return foldPartials(fold, buffers_.at(fold), row_ * pitchOf(fold), warps_); }

  void accumulate(BufferOp fold, Value value) override {
    const Int r = element_ % rowsPerThread_;
    emit_.store(combine(fold, emit_.load(partials_.at(fold), r), value), partials_.at(fold), r);
  }

  JobOp job_;
  const schedule::BlockMemory& memory_;
  const int64_t warps_, rows_, rowsPerThread_;
  Int lane_, warp_, time_, parity_;
  Value lengths_;
  DenseMap<Operation*, Value> buffers_;
  std::map<Operation*, BlockProduct> products_;

  // Of the tasks being written:
  DenseMap<Operation*, Value> partials_;
  llvm::MapVector<Operation*, Value> fetched_;
  DenseMap<Operation*, int64_t> firstSums_;
  Value sums_;
  WarpTile at_;
  Int element_, register_, row_;
};

}  // namespace

void emitBlockScan(Emitter& plan, JobOp job, const GpuProgram& program, const Frame& frame) {
  const schedule::BlockMemory memory(job, program.target);
  const int64_t rows = schedule::rowsPerBlock(job);
  KernelWriter kernel(plan, program, frame, "scan_" + job.getLabel().str(), *job.getWarps() * kWarpSize,
                      fmt::format("Every step of a recurrence. A block takes {} and keeps the weights on the chip.",
                                  rows > 1 ? fmt::format("{} sequences", rows) : "one sequence"));
  BlockWriter(kernel, job, memory).write(program, frame);
  kernel.launch((frame.batch + (rows - 1)) / rows, memory.bytes);
}

}  // namespace rnnc::lower
