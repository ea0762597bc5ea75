// The weights are read once, and then the time loop runs the stages. Owned buffers are in the registers of the threads
// that hold their elements; the rest belong to the Exchange.
//
// For a map that goes along its groups, those are the times, and its rows are the sequences.
#include "passes/lower/gpu/scan_writer.h"

#include <deque>

#include "passes/lower/gpu/folds.h"
#include "passes/lower/gpu/prefetch.h"
#include "passes/lower/gpu/units.h"
#include "passes/lower/packing.h"
#include "passes/schedule/gpu/footprint.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using schedule::StageOutline;
using schedule::TaskShare;
using schedule::TasksOutline;

/// What a block does for one of the tiles of the batch that it has in hand.
class TileWriter : UnitWriter {
 public:
  /// Its rows begin at the block's `firstRow`.
  TileWriter(const TileMemory& memory, const schedule::ScanOutline& scan, WarpTiles& tiles, WarpProducts& products,
             const GridPlace& grid, int64_t firstRow)
      : UnitWriter(memory.kernel),
        scan_(scan),
        job_(scan.job()),
        memory_(memory),
        firstRow_(firstRow),
        prefetcher_(memory, scan),
        tiles_(tiles),
        products_(products),
        exchange_(memory, scan, tiles, products, grid) {}

  Exchange& exchange() { return exchange_; }
  /// The steps of the block's sequences.
  Int count() const { return count_; }

  /// `first` is the first of those.
  void take(Int group, Int first) {
    group_ = group;
    first_ = first;
    job_.isScan() ? findSteps() : findRows();
    declareRegisters();
  }

  void prefetch(const StageOutline& stage, Int step) {
    if (!prefetcher_.serves(stage)) return;
    emit_.when(emit_.less(step, count_), [&] {
      const Int time = emit_.named(timeAt(step), "later");
      for (const TasksOutline& tasks : stage.tasks) {
        forEachUnit(tasks.op, time, [&](const Unit& unit) {
          for (ReadOp read : tasks.stepReads) prefetcher_.fetch(read, step, element_, indexOf(read, unit));
        });
      }
    });
    prefetcher_.endFetches();
  }

  void start() {
    for (const TasksOutline* tasks : scan_.tasks()) hoist(*tasks);
    loadStates();
  }

  void setStep(Int step) {
    step_ = step;
    time_ = emit_.named(timeAt(step), "time");
    exchange_.setParity(emit_.named(step % 2, "parity"));
  }

  /// A stage, up to the wait of its exchange.
  void run(const StageOutline& stage) {
    if (prefetcher_.serves(stage)) prefetcher_.awaitStage();
    writeStage(stage);
    if (const ExchangeOp exchange = ExchangeOp::after(stage.op)) exchange_.arrive(exchange);
    prefetch(stage, step_ + prefetcher_.lookahead());
    for (const TasksOutline& tasks : stage.tasks) {
      if (!TasksOp(tasks.op).getLate()) continue;
      forEachUnit(tasks.op, time_, [&](const Unit& unit) { flushResults(tasks, unit); });
    }
  }

  void wait(const StageOutline& stage) {
    ExchangeOp exchange = ExchangeOp::after(stage.op);
    if (!exchange) return;
    exchange_.wait(exchange);
    for (BufferOp buffer : exchange.completes()) {
      if (buffer.getReduction()) folds_.at(buffer).gather();
    }
  }

  void finish() {
    // The time loop then keeps only those that it needs.
    if (job_.isScan() && tiles_.rowsPerThread() > 2) readOwnLengths();
    storeStates();
    if (job_.isScan()) fillPadding();
  }

 private:
  void findSteps() {
    rowCount_ = emit_.named(min(kernel_.batch() - first_, schedule::sequencesOf(job_)), "rows");
    // No sequence of the tile has a step from here on.
    stop_ = emit_.named(min(max(readLengths(), kernel_.begin()), kernel_.end()), "stop");
    count_ = emit_.named(stepsOf(job_, kernel_.begin(), stop_), "count");
    if (job_.getPeriod() > 1) stop_ = emit_.named(kernel_.begin() + count_ * job_.getPeriod(), "stop");
  }

  void findRows() {
    const Int batch = kernel_.batch(), steps = job_.getRate() == rnn::Rate::Step ? kernel_.end() - kernel_.begin() : 1;
    rowCount_ = emit_.named(min(steps * batch - first_, tiles_.rows()), "rows");
    count_ = job_.groupCount();
    const auto declare = [&](StringRef name) {
      return emit_.local(name, emit_.getIndexType(), tiles_.rowsPerThread());
    };
    times_ = declare("own_time");
    sequences_ = declare("own_sequence");
    lengths_ = declare("length");
    emit_.unrolled("r", 0, tiles_.rowsPerThread(), [&](Int r) {
      const Int row = first_ + sequenceAt(tiles_.rowAt(r));
      emit_.store(emit_.valueOf(kernel_.begin() + row / batch), times_, r);
      emit_.store(emit_.valueOf(row % batch), sequences_, r);
      emit_.store(emit_.valueOf(kernel_.lengthOf(row % batch)), lengths_, r);
    });
  }

  Int timeAt(Int step) {
    if (job_.isScan()) return timeOf(job_, step, kernel_.begin(), stop_);
    return job_.getAlong() == rnn::Direction::Reverse ? count_ - 1 - step : step;
  }

  void readOwnLengths() {
    lengths_ = emit_.local("length", emit_.getIndexType(), tiles_.rowsPerThread());
    emit_.unrolled("r", 0, tiles_.rowsPerThread(), [&](Int r) {
      emit_.store(emit_.valueOf(kernel_.lengthOf(first_ + sequenceAt(tiles_.rowAt(r)))), lengths_, r);
    });
  }

  /// Returns the longest of the block's.
  Int readLengths() {
    readOwnLengths();
    if (tiles_.rows() == 1) return emit_.loadInt(lengths_, 0);
    const Value longest = emit_.local("longest", emit_.getIndexType(), 1);
    emit_.store(emit_.valueOf(0), longest, 0);
    emit_.loop("row", 0, schedule::sequencesOf(job_), 1, [&](Int row) {
      const Int length = kernel_.lengthOf(first_ + min(row, rowCount_ - 1));
      emit_.store(emit_.valueOf(max(emit_.loadInt(longest, 0), length)), longest, 0);
    });
    return emit_.loadInt(longest, 0);
  }

  /// Counted from the block's first.
  Int sequenceAt(Int row) const { return tiles_.rows() > 1 ? min(row + firstRow_, rowCount_ - 1) : 0; }

  void forEachUnit(TasksOp tasks, const WarpTile& tile, Int time, function_ref<void(const Unit&)> body) {
    tile_ = tile;
    tiles_.forEachElement(tasks, tile, [&](const Element& element) {
      element_ = element;
      Unit unit{.column = element.column,
                .time = time,
                .sequence = emit_.named(sequenceAt(element.row), "sequence"),
                .length = emit_.wrap(tiles_.ofRow(lengths_, element)),
                .ownsColumn = element.ownsColumn,
                .ownsSequence = tiles_.rows() > 1 ? emit_.less(element.row + firstRow_, rowCount_) : nullptr,
                .first = first_,
                .group = group_,
                .lanes = schedule::lanesOf(tasks.getTile())};
      if (!job_.isScan()) {
        unit.group = std::exchange(unit.time, emit_.wrap(tiles_.ofRow(times_, element)));
        unit.sequence = emit_.wrap(tiles_.ofRow(sequences_, element));
        unit.first = 0;
      }
      body(unit);
    });
  }

  void forEachUnit(TasksOp tasks, Int time, function_ref<void(const Unit&)> body) {
    tiles_.forEachOwned(tasks, [&](const WarpTile& tile) { forEachUnit(tasks, tile, time, body); });
  }

  void declare(Operation* op, const Twine& name, int64_t size) {
    registers_[op] = emit_.local(name.str(), emit_.getF32Type(), size);
  }

  void declareRegisters() {
    for (BufferOp buffer : scan_.buffers()) {
      if (const PlaceAttr place = placeOf(buffer, Space::Registers))
        declare(buffer, buffer.getLabel(), place.getBytes() / 4);
      if (buffer.getReduction()) folds_.try_emplace(buffer, emit_, buffer, tiles_, exchange_);
    }
  }

  void hoist(const TasksOutline& tasks) {
    const auto held =
        llvm::filter_to_vector(tasks.fixedReads, [](ReadOp read) { return placeOf(read, Space::Registers); });
    if (held.empty()) return;
    for (ReadOp read : held) declare(read, labelOf(read) + "_held", TaskShare(tasks.op).held);
    forEachUnit(tasks.op, 0, [&](const Unit& unit) {
      for (ReadOp read : held) {
        emit_.store(UnitWriter::readArray(read, unit), registers_.at(read), element_.held);
      }
    });
  }

  // A state's element is read, and at the end written, by the thread that updates it. So that needs no barrier.
  void loadStates() {
    exchange_.setParity(1);
    for (BufferOp buffer : scan_.buffers()) {
      if (!buffer.getState()) continue;
      forEachUnit(scan_.of(buffer).writer, 0, [&](const Unit& unit) {
        const Value value = initialOf(buffer, unit, emit_.both(unit.ownsColumn, unit.ownsSequence));
        writeBuffer(buffer, unit.column, value, unit.ownsColumn);
      });
    }
  }

  void storeStates() {
    exchange_.setParity(count_ % 2);
    for (BufferOp buffer : scan_.buffers()) {
      if (!isWrittenBack(buffer)) continue;
      forEachUnit(scan_.of(buffer).writer, 0, [&](const Unit& unit) {
        emit_.when(emit_.both(unit.ownsColumn, unit.ownsSequence), [&] { writeFinal(buffer, unit); });
      });
    }
  }

  // A sequence with a bad length is written over with NaN here, which keeps that check out of the time loop.
  void fillPadding() {
    Int shortest = emit_.loadInt(lengths_, 0);
    for (int64_t r = 1; r < tiles_.rowsPerThread(); ++r) shortest = min(shortest, emit_.loadInt(lengths_, r));
    const Int from = emit_.select(emit_.less(shortest, 0), kernel_.begin(), stop_);
    const scf::ForOp loop = emit_.loop("time", from, kernel_.end(), job_.getPeriod(), [&](Int time) {
      for (const TasksOutline* tasks : scan_.tasks()) {
        forEachUnit(tasks->op, time, [&](const Unit& unit) {
          const Int first = emit_.select(emit_.less(unit.length, 0), kernel_.begin(), stop_);
          emit_.when(emit_.less(first, time + 1), [&] {
            for (WriteOp result : tasks->results) {
              if (!result.getOnly()) UnitWriter::writeResult(result, emit_.number(0), unit);
            }
          });
        });
      }
    });
    loop->setAttr(kCommentAttribute, emit_.getStringAttr("The steps past the longest sequence are only zeroed."));
  }

  static bool joinsSlices(const TasksOutline& tasks) { return tasks.gates > 0 && TaskShare(tasks.op).slices > 1; }

  void writeStage(const StageOutline& stage) {
    const auto joined = llvm::make_filter_range(stage.tasks, joinsSlices);
    for (const TasksOutline& tasks : joined) {
      sums_[tasks.op] = memory_.of(tasks.op, "partial_sums", emit_.getF32Type());
      tiles_.forEachSlice(tasks.op, [&](const WarpTile& tile) { multiply(tasks, tile); });
    }
    if (!joined.empty()) BarrierOp::create(emit_, "Every slice of K is summed before the slices are joined.");
    for (const TasksOutline& tasks : stage.tasks) writeTasks(tasks);
  }

  void writeTasks(const TasksOutline& tasks) {
    const TaskShare share(tasks.op);
    for (BufferOp fold : tasks.folds) folds_.at(fold).start();
    for (FoldOp fold : tasks.axisFolds) axisFolds_.try_emplace(fold, emit_, fold, share.held);
    for (WriteOp write : llvm::concat<const WriteOp>(tasks.sharedWrites, tasks.results)) {
      declare(write, write.getMemory().getDefiningOp()->getAttrOfType<StringAttr>("label").getValue() + "_out",
              share.held);
    }
    tiles_.forEachOwned(tasks.op, [&](const WarpTile& tile) {
      if (tasks.gates > 0 && !joinsSlices(tasks)) {
        sums_[tasks.op] = emit_.local("sums", emit_.getF32Type(), tasks.gates * share.elements);
        multiply(tasks, tile);
      }
      // A store might alias the next element's loads, so the stores come last and the elements can overlap.
      forEachUnit(tasks.op, tile, time_, [&](const Unit& unit) { writeUnit(tasks.op, unit); });
      forEachUnit(tasks.op, tile, time_, [&](const Unit& unit) { flush(tasks.sharedWrites, unit); });
      if (TasksOp(tasks.op).getLate()) return;
      forEachUnit(tasks.op, tile, time_, [&](const Unit& unit) { flushResults(tasks, unit); });
    });
    for (BufferOp fold : tasks.folds) folds_.at(fold).publish(share.owners);
    for (FoldOp fold : tasks.axisFolds) {
      forEachUnit(tasks.op, time_, [&](const Unit& unit) {
        axisFolds_.at(fold).publish(element_.held, unit.column, unit.ownsColumn, [&](Int at, Value part, Value owns) {
          writeBuffer(fold.getBuffer().getDefiningOp<BufferOp>(), at, part, owns);
        });
      });
    }
  }

  void flush(ArrayRef<WriteOp> writes, const Unit& unit) {
    for (WriteOp write : writes) {
      const Value value = emit_.load(registers_.at(write), element_.held);
      auto buffer = write.getMemory().getDefiningOp<BufferOp>();
      if (buffer && schedule::scatteredReaderOf(buffer)) {
        writeBuffer(buffer, exchange_.scatteredPosition(write, unit.column), value, unit.ownsColumn);
      } else {
        UnitWriter::writeResult(write, value, unit);
      }
    }
  }

  void flushResults(const TasksOutline& tasks, Unit unit) {
    const Value owns = emit_.both(std::exchange(unit.ownsColumn, {}), std::exchange(unit.ownsSequence, {}));
    unit.checksLength = !job_.isScan();
    emit_.when(owns, [&] { flush(tasks.results, unit); });
  }

  /// Where a sum is: among a thread's own, or in shared memory if K is split.
  Int sumIndex(ProductOp product, const WarpTile& tile, Int slice, Int gate, Int element) const {
    const TaskShare share(product.tasks());
    const auto [first, gates] = gates_.at(product);
    const Int own = (gate + first) * share.elements + element;
    if (share.slices == 1) return own;
    return ((slice * share.tiles + tile.inBlock) * (gates * share.elements) + own) * kWarpSize + tiles_.lane();
  }

  void multiply(const TasksOutline& tasks, const WarpTile& tile) {
    int64_t first = 0;
    for (ProductOp product : tasks.products) {
      gates_[product] = {std::exchange(first, first + product.gateCount()), tasks.gates};
      const auto take = [&](Int gate, Int element, Value sum) {
        emit_.store(sum, sums_.at(tasks.op), sumIndex(product, tile, tile.slice, gate, element));
      };
      schedule::isScattered(product)
          ? exchange_.collect(product, tile, take)
          : products_.at(product).multiply(tile, exchange_.operandOf(product.buffer()), take);
    }
  }

  Value readArray(ReadOp read, const Unit& unit) override {
    if (prefetcher_.serves(read)) return prefetcher_.read(read, step_, element_);
    const Value held = registers_.lookup(read);
    return held ? emit_.load(held, element_.held) : UnitWriter::readArray(read, unit);
  }

  void writeResult(WriteOp write, Value value, const Unit& unit) override {
    const Value waiting = registers_.lookup(write);
    waiting ? emit_.store(value, waiting, element_.held) : UnitWriter::writeResult(write, value, unit);
  }

  Value readBuffer(BufferOp buffer, Int column) override {
    if (buffer.getOwned()) return emit_.load(registers_.at(buffer), element_.held);
    return exchange_.read(buffer, element_.row * exchange_.shapeOf(buffer).getPitch() + column);
  }

  void writeBuffer(BufferOp buffer, Int column, Value value, Value ownsColumn) override {
    if (buffer.getOwned()) return emit_.store(value, registers_.at(buffer), element_.held);
    const PlaceAttr shape = exchange_.shapeOf(buffer);
    emit_.when(ownsColumn, [&] {
      if (buffer.getDepth()) column = operandPosition(buffer, shape.getDepth(), column);
      exchange_.write(buffer, element_.row * shape.getPitch() + column, value);
    });
  }

  Value sumOf(ProductOp product, unsigned gate, const Unit& /*unit*/) override {
    Value sum;
    for (int64_t slice = 0; slice < product.tasks().getTile().getSlices(); ++slice) {
      const Value part =
          emit_.load(sums_.at(product.tasks()), sumIndex(product, tile_, slice, gate, element_.inThread));
      sum = sum ? add(emit_, sum, part) : part;
    }
    return sum;
  }

  Value totalOf(BufferOp fold) override { return folds_.at(fold).totalFor(element_); }

  void accumulate(BufferOp fold, Value value) override { folds_.at(fold).add(element_, value); }

  void addToFold(FoldOp fold, Value value) override { axisFolds_.at(fold).add(element_.held, value); }

  const schedule::ScanOutline& scan_;
  JobOp job_;
  TileMemory memory_;
  int64_t firstRow_;
  Prefetcher prefetcher_;
  WarpTiles& tiles_;
  WarpProducts& products_;
  Exchange exchange_;
  std::map<Operation*, Fold> folds_;
  std::map<Operation*, AxisFold> axisFolds_;
  /// Of an owned buffer, of a read that is made once, and of a write that is made late.
  DenseMap<Operation*, Value> registers_;
  DenseMap<Operation*, Value> sums_;
  /// A product's first gate among those of its tasks, and how many they have.
  DenseMap<Operation*, std::pair<int64_t, int64_t>> gates_;

  // Of the block's sequences, the step and the element that are being written:
  Int group_, first_, rowCount_, stop_, count_;
  Value lengths_, times_, sequences_;
  Int step_, time_;
  WarpTile tile_;
  Element element_;
};

class ScanWriter {
 public:
  ScanWriter(KernelWriter& kernel, const schedule::ScanOutline& scan, const BlockRole& role)
      : kernel_(kernel),
        emit_(kernel.emit()),
        scan_(scan),
        job_(scan.job()),
        role_(role),
        tiles_(kernel, job_, role.rank) {
    const int64_t count = schedule::tilesInHand(job_), bytes = schedule::SharedMemory(scan, kernel.target()).tileBytes;
    for (int64_t tile = 0; tile < count; ++tile) {
      const GridPlace grid{role.grid.address, role.grid.number * count + tile, role.grid.stride / count};
      writers_.emplace_back(TileMemory{kernel, tile * bytes}, scan, tiles_, products_, grid, tile * tiles_.rows());
    }
    ArrayRef<StageOutline> rest = scan.stages();
    while (!rest.empty()) {
      const auto* last = llvm::find_if(rest.drop_back(), [](const auto& stage) { return ExchangeOp::after(stage.op); });
      legs_.emplace_back(rest.begin(), last + 1);
      rest = rest.drop_front(legs_.back().size());
    }
  }

  void write(const Frame& frame) {
    const int64_t groups = schedule::groupsAtOnce(job_), rows = schedule::sequencesOf(job_);
    Exchange& exchange = writers_.front().exchange();
    exchange.open();
    if (job_.getSchedule() != Schedule::Grid) {
      takeGroup(role_.tile % groups, frame);
      exchange.awaitOpen();
      return writeSequences(role_.tile / groups * rows);
    }
    exchange.awaitOpen();
    if (groups == 1) {
      takeGroup(0, frame);
      emit_.loop("first", role_.tile * rows, kernel_.batch(), role_.tileStep * rows,
                 [&](Int first) { writeSequences(first); });
      return;
    }
    emit_.loop("taken", role_.tile, (kernel_.batch() + (rows - 1)) / rows * groups, role_.tileStep, [&](Int tile) {
      takeGroup(tile % groups, frame);
      writeSequences(tile / groups * rows);
    });
  }

 private:
  void takeGroup(Int group, const Frame& frame) {
    group_ = emit_.named(group, "own_group");
    for (const TasksOutline* tasks : scan_.tasks()) {
      for (ProductOp product : tasks->products) {
        const Int address = packedAddress(product.pack(), frame);
        WarpProduct& added =
            products_.try_emplace(product, kernel_, product, address, tiles_.lane(), role_.rank).first->second;
        const auto load = [&](const WarpTile& tile) { added.load(tile, group_); };
        schedule::isScattered(product) ? tiles_.forEachScattered(tasks->op, {product, kernel_.target()}, load)
                                       : tiles_.forEachSlice(tasks->op, load);
      }
    }
  }

  void writeSequences(Int first) {
    first = emit_.named(first, "first");
    for (TileWriter& writer : writers_) writer.take(group_, first);
    // In the order in which the time loop waits for them.
    emit_.loop("step", 0, job_.getLookahead(), 1, [&](Int step) {
      for (const ArrayRef<StageOutline> leg : legs_) {
        for (TileWriter& writer : writers_) {
          for (const StageOutline& stage : leg) writer.prefetch(stage, step);
        }
      }
    });
    for (TileWriter& writer : writers_) writer.start();
    if (const ExchangeOp states = ExchangeOp::ofStates(job_)) {
      for (TileWriter& writer : writers_) writer.exchange().arrive(states, &writer == &writers_.front());
      for (TileWriter& writer : writers_) writer.exchange().wait(states, &writer == &writers_.back());
    }
    const Int count = writers_.front().count();
    const scf::ForOp loop = job_.getInterleaved()
                                ? emit_.loop("step", 0, count + 1, 1, [&](Int step) { writeInterleaved(step, count); })
                                : emit_.loop("step", 0, count, 1, [&](Int step) { writeStep(step); });
    loop->setAttr(kCommentAttribute, emit_.getStringAttr("The time loop."));
    for (TileWriter& writer : writers_) writer.finish();
    const auto isStillRead = [&](BufferOp buffer) {
      // A scattered operand is read before the barrier that joins its product's slices. With one exchange before that
      // product, the other tile's barrier also lies between those reads and the next writes.
      const bool hasOtherBarrier = job_.getInterleaved() && legs_.size() == 2;
      ProductOp product = schedule::scatteredReaderOf(buffer);
      if (buffer.getOwned() || (product && (product.tasks().getTile().getSlices() > 1 || hasOtherBarrier)))
        return false;
      return scan_.of(buffer).lastRead >= std::ssize(scan_.stages()) - std::ssize(scan_.tail()) &&
             (buffer.getState() || scan_.of(buffer).firstWrite == 0);
    };
    if (job_.getSchedule() == Schedule::Grid && llvm::any_of(scan_.buffers(), isStillRead)) {
      BarrierOp::create(emit_, "The last step's reads are done before the next tile of the batch writes.");
    }
  }

  void writeStep(Int step) {
    TileWriter& writer = writers_.front();
    writer.setStep(step);
    const StageOutline* next = scan_.stages().begin();
    forEachStage(emit_, *job_.getBody(), [&](StageOp) {
      writer.run(*next);
      writer.wait(*next++);
    });
  }

  // A tile gives way to the other once it has sent. So the end of its step comes in the next turn, and there is one
  // more.
  void writeInterleaved(Int step, Int count) {
    const ArrayRef<StageOutline> tail = scan_.tail();
    const auto legs = ArrayRef(legs_).drop_back(tail.empty() ? 0 : 1);
    for (size_t leg = 0; leg < legs.size(); ++leg) {
      for (TileWriter& writer : writers_) {
        if (leg == 0) {
          emit_.when(emit_.less(0, step), [&] {
            writer.setStep(step - 1);
            writer.wait(legs.back().back());
            for (const StageOutline& stage : tail) writer.run(stage);
          });
        }
        emit_.when(emit_.less(step, count), [&] {
          writer.setStep(step);
          if (leg > 0) writer.wait(legs[leg - 1].back());
          for (const StageOutline& stage : legs[leg]) writer.run(stage);
        });
      }
    }
  }

  KernelWriter& kernel_;
  Emitter& emit_;
  const schedule::ScanOutline& scan_;
  JobOp job_;
  const BlockRole& role_;
  WarpTiles tiles_;
  WarpProducts products_;
  std::deque<TileWriter> writers_;
  /// The stages of a step, cut after each exchange.
  SmallVector<ArrayRef<StageOutline>> legs_;
  Int group_;
};

}  // namespace

void writeScan(KernelWriter& kernel, const schedule::ScanOutline& scan, const Frame& frame, const BlockRole& role) {
  ScanWriter(kernel, scan, role).write(frame);
}

}  // namespace rnnc::lower
