#include "passes/lower/cpu/job.h"

#include "passes/lower/buffers.h"
#include "passes/lower/cpu/activations.h"
#include "passes/lower/cpu/additions.h"
#include "passes/lower/cpu/elements.h"
#include "passes/lower/cpu/products.h"
#include "passes/lower/padding.h"
#include "passes/lower/passes.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

void CpuTeam::meet(Emitter& emit) const {
  if (size.is(1)) return;
  emit.when(emit.less(1, size), [&] {
    func::CallOp::create(emit, cpu_symbol::kBarrier, TypeRange(),
                         ValueRange{emit.valueOf(flags), emit.valueOf(member), emit.valueOf(size)});
  });
}

namespace {

class JobWriter {
 public:
  JobWriter(Emitter& emit, JobOp job, const CpuProgram& program, const Frame& frame, const CpuTeam& team)
      : emit_(emit), job_(job), program_(program), frame_(frame), team_(team), memory_(job, program.target) {}

  void write() {
    viewMemory();
    const rnn::Rate rate = job_.getRate();
    const bool overTime = rate == rnn::Rate::Step && !job_.isScan();
    const Int total = rate == rnn::Rate::Constant ? 1
                      : overTime                  ? (frame_.end - frame_.begin) * frame_.liveRows
                                                  : frame_.liveRows;
    emit_.loop("first", 0, total, memory_.rows, [&](Int first) {
      rows_ = memory_.rows == 1 ? 1 : min(total - first, memory_.rows);
      if (rate != rnn::Rate::Constant) fillRowTable(first, overTime);
      job_.isScan() ? writeScan() : writeStages();
      writeAdditions();
    });
  }

 private:
  /// The units from `unit` on, of one row.
  struct Span {
    Int row, time, sequence, length, place, unit;
    VectorType type;
  };

  Value floats(Int address) { return emit_.view(address, emit_.getF32Type()); }
  Int ownMemory(Int member) const { return team_.ownMemory + member * team_.ownBytes; }

  Int addressOf(ArrayOp array) {
    const Int address = program_.phases.addressOf(array, frame_);
    if (!array.getGradient()) return address;
    return emit_.select(emit_.equal(team_.gradients, 0), address, team_.gradients + program_.offsets.at(array));
  }

  void viewMemory() {
    job_.walk<WalkOrder::PreOrder>([&](Operation* op) {
      for (Value operand : op->getOperands()) {
        auto array = operand.getDefiningOp<ArrayOp>();
        if (!array || views_.contains(array)) continue;
        views_[array] =
            emit_.view(addressOf(array), array.getToken() ? Type(emit_.getIndexType()) : emit_.getF32Type());
      }
      if (!isa<BufferOp, ProductOp>(op)) return;
      const bool shared = isa<BufferOp>(op) && !cast<BufferOp>(op).getReduction();
      views_[op] = floats((shared ? team_.sharedMemory : ownMemory(team_.member)) + memory_.offsets.at(op));
    });
    rowTable_ = emit_.view(ownMemory(team_.member) + memory_.rowTable, emit_.getIndexType());
  }

  void forEachRow(Emitter::Body body) { emit_.loop("row", 0, rows_, 1, body); }

  void fillRowTable(Int first, bool overTime) {
    forEachRow([&](Int row) {
      const Int place = frame_.firstRow + (overTime ? (first + row) % frame_.liveRows : first + row);
      const Int sequence = frame_.order.is(0)
                               ? place
                               : emit_.wrap(emit_.choose(
                                     emit_.less(0, frame_.order),
                                     [&] { return emit_.load(emit_.view(frame_.order, emit_.getIndexType()), place); },
                                     emit_.valueOf(place)));
      emit_.store(emit_.valueOf(place), rowTable_, row * 4 + 3);
      if (overTime) emit_.store(emit_.valueOf(frame_.begin + (first + row) / frame_.liveRows), rowTable_, row * 4);
      emit_.store(emit_.valueOf(sequence), rowTable_, row * 4 + 1);
      const Value length = emit_.choose(
          emit_.less(0, frame_.lengths),
          [&] { return emit_.load(emit_.view(frame_.lengths, emit_.getIndexType()), sequence); },
          emit_.valueOf(frame_.steps));
      emit_.store(length, rowTable_, row * 4 + 2);
    });
  }

  // What the job's rate does not use is never read, and so is removed again.
  Span spanOf(Int row, Int unit, int64_t count) {
    return {row,
            job_.isScan() ? time_ : emit_.loadInt(rowTable_, row * 4),
            emit_.loadInt(rowTable_, row * 4 + 1),
            emit_.loadInt(rowTable_, row * 4 + 2),
            emit_.loadInt(rowTable_, row * 4 + 3),
            unit,
            VectorType::get({count}, emit_.getF32Type())};
  }

  void writeScan() {
    copyStates(0, true);
    const Int steps = frame_.end - frame_.begin;
    emit_.loop("step", 0, steps, 1, [&](Int step) {
      time_ = timeOf(job_, step, frame_.begin, frame_.end);
      parity_ = step % 2;
      writeStages();
    });
    time_ = 0;
    copyStates(steps % 2, false);
  }

  void copyStates(Int parity, bool intoBuffers) {
    const int64_t most = 2 * program_.target.getLanes();
    auto copy = [&](BufferOp buffer, const Span& span) {
      const Int inArray = indexIn(buffer.getState(), span, false), inBuffer = indexIn(buffer, span, false);
      const Value array = views_.at(buffer.getState().getDefiningOp());
      if (!intoBuffers) return store(load(views_.at(buffer), inBuffer + span.unit, span), array, inArray + span.unit);
      store(rounded(load(array, inArray + span.unit, span), buffer), views_.at(buffer), inBuffer + span.unit);
    };
    parity_ = parity;
    emit_.when(emit_.equal(team_.member, 0), [&] {
      forEachRow([&](Int row) {
        for (BufferOp buffer : job_.getOps<BufferOp>()) {
          if (!buffer.getState() || (!intoBuffers && buffer.getDepth())) continue;
          const int64_t width = buffer.getWidth(), whole = width / most * most;
          emit_.loop("unit", 0, whole, most, [&](Int unit) { copy(buffer, spanOf(row, unit, most)); });
          if (whole < width) copy(buffer, spanOf(row, whole, width - whole));
        }
      });
    });
    team_.meet(emit_);
  }

  void writeStages() {
    for (StageOp stage : job_.getOps<StageOp>()) {
      const SmallVector<BufferOp> folds = foldsOf(stage);
      for (BufferOp fold : folds) {
        forEachRow([&](Int row) { emit_.store(identityOf(emit_, fold), views_.at(fold), row); });
      }
      for (TasksOp tasks : stage.getOps<TasksOp>()) writeTasks(tasks);
      team_.meet(emit_);
      for (BufferOp fold : folds) forEachRow([&](Int row) { joinPartials(fold, row); });
    }
  }

  Value viewOf(Value memory) const { return views_.at(memory.getDefiningOp()); }

  void writeAdditions() {
    for (Operation& op : *job_.getBody()) {
      if (auto outer = dyn_cast<AddOuterOp>(op)) {
        emitCpuOuter(emit_, outer, program_.target, team_, viewOf(outer.getGradient()), viewOf(outer.getLeft()),
                     viewOf(outer.getRight()), rows_);
      } else if (auto add = dyn_cast<AddRowsOp>(op)) {
        addRows(add);
      } else {
        continue;
      }
      // The next may divide the same gradient in another way.
      team_.meet(emit_);
    }
  }

  void addRows(AddRowsOp add) {
    const int64_t width = add.getRows().getDefiningOp<ArrayOp>().getWidth();
    const Value gradient = viewOf(add.getGradient());
    auto rowAt = [&](Int row) { return Run{viewOf(add.getRows()), indexIn(add.getRows(), spanOf(row, 0, 1), false)}; };
    if (!add.getToken()) {
      return emitCpuRowSum(emit_, program_.target, team_, {gradient, add.getOffset()}, rowAt, rows_, width);
    }
    forEachRow([&](Int row) {
      const Run entry{gradient, entryOf(add.getGradient(), add.getToken(), spanOf(row, 0, 1)) + add.getOffset()};
      emitCpuSum(emit_, program_.target, entry, rowAt(row), width, team_.member, team_.size);
    });
  }

  /// Where a token's entry begins. The host has checked the tokens inside the sequences. Those in the padding need
  /// only stay in bounds.
  Int entryOf(Value table, Value tokens, const Span& span) {
    auto array = table.getDefiningOp<ArrayOp>();
    const Int token = emit_.loadInt(views_.at(tokens.getDefiningOp()), indexIn(tokens, span, false));
    return min(max(token, 0), *array.getEntries() - 1) * array.getWidth();
  }

  void foldInto(BufferOp fold, Value value, Int index) {
    emit_.store(emitFunction(emit_, functionOf(fold), {emit_.load(views_.at(fold), index), value}), views_.at(fold),
                index);
  }

  void joinPartials(BufferOp fold, Int row) {
    auto partial = [&](Int member) { return emit_.load(floats(ownMemory(member) + memory_.offsets.at(fold)), row); };
    emit_.store(partial(0), views_.at(fold), row + memory_.rows);
    emit_.loop("member", 1, team_.size, 1, [&](Int member) { foldInto(fold, partial(member), row + memory_.rows); });
  }

  void writeTasks(TasksOp tasks) {
    if (!tasks.getOps<ProductOp>().empty()) {
      quantizeOperands(tasks);
      return forEachTile(tasks, [&](Int segment, Int tile) { writeProductTile(tasks, segment, tile); });
    }
    // With no weights to reuse, a row at a time reads memory in order.
    forEachRow([&](Int row) {
      forEachTile(tasks, [&](Int segment, Int tile) {
        forEachSize(tasks, tile,
                    [&](int64_t count) { writeUnits(tasks, spanOf(row, unitOf(tasks, segment, tile), count)); });
      });
    });
  }

  Int quantizedAddress(BufferOp buffer) const { return ownMemory(team_.member) + memory_.quantized.at(buffer); }

  void quantizeOperands(TasksOp tasks) {
    llvm::SmallDenseSet<Operation*> done;
    for (ProductOp product : tasks.getOps<ProductOp>()) {
      BufferOp buffer = product.buffer();
      if (!memory_.quantized.contains(buffer) || !done.insert(buffer).second) continue;
      const QuantizedOperand operand(buffer);
      forEachRow([&](Int row) {
        operand.emitRow(emit_, program_.target, views_.at(buffer), indexIn(buffer, spanOf(row, 0, 1), false),
                        quantizedAddress(buffer) + row * (4 * operand.rowWords()));
      });
    }
  }

  CpuProduct::Memory memoryOf(ProductOp product) {
    const Int weights = frame_.packed + program_.offsets.at(product);
    const BufferOp buffer = product.buffer();
    if (!memory_.quantized.contains(buffer)) {
      return {weights,         views_.at(buffer), copyBase(buffer, false), CpuJobMemory::pitchOf(buffer),
              product.depth(), views_.at(product)};
    }
    const QuantizedOperand operand(buffer);
    return {weights,
            emit_.view(quantizedAddress(buffer), emit_.getI32Type()),
            0,
            operand.rowWords(),
            operand.blockWords(),
            views_.at(product)};
  }

  /// A tile touches a few lines of each row of an array, which is no pattern that the hardware foresees.
  void fetchArrays(TasksOp tasks, const Span& span) {
    constexpr int64_t kFloatsPerLine = 16;
    const int64_t units = span.type.getNumElements();
    auto fetch = [&](Value memory, int64_t offset, bool writing) {
      auto array = memory.getDefiningOp<ArrayOp>();
      if (!array || array.getRate() != rnn::Rate::Step) return;
      const Int first = indexIn(array, span, writing) + span.unit + offset;
      const bool startsLine = (array.getWidth() | offset | units | tasks.getSegment()) % kFloatsPerLine == 0;
      for (int64_t at = 0; at < units + (startsLine ? 0 : kFloatsPerLine / 2); at += kFloatsPerLine) {
        memref::PrefetchOp::create(emit_, views_.at(array), emit_.valueOf(first + at), /*isWrite=*/false,
                                   /*localityHint=*/3, /*isDataCache=*/true);
      }
    };
    // A machine with no vectors has little cache to fill.
    if (program_.target.getLanes() == 1) return;
    for (ReadOp read : tasks.getOps<ReadOp>()) {
      if (!read.getUniform()) fetch(read.getMemory(), read.getOffset(), false);
    }
    for (WriteOp write : tasks.getOps<WriteOp>()) fetch(write.getMemory(), write.getOffset(), true);
  }

  static Int unitOf(TasksOp tasks, Int segment, Int tile) {
    return segment * tasks.getSegment() + tile * tasks.getTile().getUnits();
  }

  void forEachTile(TasksOp tasks, function_ref<void(Int segment, Int tile)> body) {
    const Int begin = team_.member * tasks.tiles() / team_.size, end = (team_.member + 1) * tasks.tiles() / team_.size;
    // Odd steps run backwards, and so start with the weights that are still in the cache. A reduction keeps its order.
    const bool alternate = job_.isScan() && tasks.tiles() > 1 && !tasks.getOps<ProductOp>().empty() &&
                           tasks.getOps<AccumulateOp>().empty();
    emit_.loop("tile", begin, end, 1, [&](Int tile) {
      if (alternate) tile = emit_.select(emit_.equal(parity_, 0), tile, begin + end - 1 - tile);
      if (tasks.segments() == 1) return body(0, tasks.tiles() == 1 ? 0 : tile);
      body(tile / tasks.tilesPerSegment(), tile % tasks.tilesPerSegment());
    });
  }

  static int64_t lastTileUnits(TasksOp tasks) {
    return tasks.getSegment() - (tasks.tilesPerSegment() - 1) * tasks.getTile().getUnits();
  }

  /// The last tile of a segment may be short, and then has its own code.
  void forEachSize(TasksOp tasks, Int tile, function_ref<void(int64_t count)> body) {
    const int64_t units = tasks.getTile().getUnits(), last = lastTileUnits(tasks);
    if (tasks.tilesPerSegment() == 1 || last == units) return body(last);
    emit_.when(emit_.less(tile, tasks.tilesPerSegment() - 1), [&] { body(units); }, [&] { body(last); });
  }

  void writeProductTile(TasksOp tasks, Int segment, Int tile) {
    const int64_t lanes = program_.target.getLanes();
    const Int units = min(Int(tasks.getSegment()) - tile * tasks.getTile().getUnits(), tasks.getTile().getUnits());
    auto fetch = [&](Int row) {
      fetchArrays(tasks, spanOf(row, unitOf(tasks, segment, tile), tasks.getTile().getUnits()));
    };
    std::vector<CpuProduct> products;
    for (ProductOp product : tasks.getOps<ProductOp>()) {
      products.emplace_back(emit_, product, program_.target, memoryOf(product), segment, tile);
      products.back().emitRowGroups(rows_, (units + (lanes - 1)) / lanes,
                                    products.size() == 1 ? Emitter::Body(fetch) : nullptr);
    }
    forEachSize(tasks, tile, [&](int64_t count) {
      emit_.when(emit_.equal(rows_ % tasks.getTile().getRows(), 1), [&] {
        fetch(rows_ - 1);
        for (CpuProduct& product : products) product.emitRow(rows_ - 1, ceilDiv(count, lanes));
      });
      forEachRow([&](Int row) { writeUnits(tasks, spanOf(row, unitOf(tasks, segment, tile), count)); });
    });
  }

  Int copyBase(BufferOp buffer, bool writing) const {
    return copyOf(buffer, parity_, writing) * (memory_.rows * CpuJobMemory::pitchOf(buffer));
  }

  /// The index of the start of a span's row.
  Int indexIn(Value memory, const Span& span, bool writing) const {
    if (auto buffer = memory.getDefiningOp<BufferOp>()) {
      return copyBase(buffer, writing) + span.row * CpuJobMemory::pitchOf(buffer);
    }
    auto array = memory.getDefiningOp<ArrayOp>();
    return array.getSlot() ? rowIndex(array, span.time, span.sequence, frame_.batch)
                           : rowIndex(array, span.time, span.place, frame_.rows);
  }

  Value load(Value memory, Int index, const Span& span) {
    return vector::LoadOp::create(emit_, span.type, memory, emit_.valueOf(index));
  }

  void store(Value value, Value memory, Int index) {
    vector::StoreOp::create(emit_, value, memory, emit_.valueOf(index));
  }

  Value read(Value memory, Int index, bool uniform, const Span& span) {
    const Value view = views_.at(memory.getDefiningOp());
    return uniform ? emit_.load(view, index) : load(view, index + span.unit, span);
  }

  Value rounded(Value value, BufferOp buffer) {
    return buffer && buffer.getDepth() ? emitRound(emit_, program_.target.getPrecision(), value) : value;
  }

  Value widen(Value value, Type type) {
    return value.getType() == type ? value : vector::BroadcastOp::create(emit_, cast<VectorType>(type), value);
  }

  // A value that is the same for all units stays a scalar until a vector meets it.
  void writeUnits(TasksOp tasks, const Span& span) {
    IRMapping values;
    for (Operation& op : *tasks.getBody()) {
      if (auto product = dyn_cast<ProductOp>(op)) {
        const Int row = span.row * CpuProduct::rowPitch(product, program_.target);
        const int64_t pitch = CpuProduct::gatePitch(product, program_.target);
        for (OpResult gate : product.getGates()) {
          values.map(gate, load(views_.at(product), row + gate.getResultNumber() * pitch, span));
        }
      } else if (auto write = dyn_cast<WriteOp>(op)) {
        writeResult(write, widen(values.lookup(write.getValue()), span.type), span);
      } else if (auto accumulate = dyn_cast<AccumulateOp>(op)) {
        auto fold = accumulate.getBuffer().getDefiningOp<BufferOp>();
        const bool sum = fold.getReduction() == rnn::Reduction::Sum;
        const Value folded =
            vector::ReductionOp::create(emit_, sum ? vector::CombiningKind::ADD : vector::CombiningKind::MAXIMUMF,
                                        widen(values.lookup(accumulate.getValue()), span.type),
                                        sum ? arith::FastMathFlags::reassoc : arith::FastMathFlags::none);
        foldInto(fold, folded, span.row);
      } else {
        values.map(op.getResult(0), compute(&op, values, span));
      }
    }
  }

  Value compute(Operation* op, IRMapping& values, const Span& span) {
    if (auto apply = dyn_cast<ApplyOp>(op)) {
      auto operands = llvm::map_to_vector(apply.getInputs(), [&](Value input) { return values.lookup(input); });
      if (apply.masksPadding()) {
        return emit_.select(emit_.less(span.time, span.length), widen(operands[1], span.type),
                            widen(operands[2], span.type));
      }
      if (llvm::any_of(operands, [&](Value operand) { return operand.getType() == span.type; })) {
        for (Value& operand : operands) operand = widen(operand, span.type);
      }
      return emitFunction(emit_, apply.getFunction(), operands);
    }
    if (auto from = dyn_cast<ReadOp>(op)) {
      return read(from.getMemory(), indexIn(from.getMemory(), span, false) + from.getOffset(), from.getUniform(), span);
    }
    if (auto lookup = dyn_cast<LookupOp>(op)) {
      const Int entry = entryOf(lookup.getTable(), lookup.getToken(), span);
      return read(lookup.getTable(), entry + lookup.getOffset(), lookup.getUniform(), span);
    }
    if (auto total = dyn_cast<TotalOp>(op)) {
      return emit_.load(views_.at(total.getBuffer().getDefiningOp()), span.row + memory_.rows);
    }
    if (auto active = dyn_cast<ActiveOp>(op)) {
      return emit_.select(isAt(emit_, active.getOnly(), span.time, span.length), emit_.number(1), emit_.number(0));
    }
    return emit_.clone(*op)->getResult(0);
  }

  void writeResult(WriteOp write, Value value, const Span& span) {
    const Value memory = write.getMemory();
    emit_.when(isDue(emit_, write, span.time, span.length), [&] {
      store(rounded(value, memory.getDefiningOp<BufferOp>()), views_.at(memory.getDefiningOp()),
            indexIn(memory, span, true) + write.getOffset() + span.unit);
    });
  }

  Emitter& emit_;
  JobOp job_;
  const CpuProgram& program_;
  const Frame& frame_;
  const CpuTeam& team_;
  const CpuJobMemory memory_;
  DenseMap<Operation*, Value> views_;
  Value rowTable_;
  Int rows_, time_, parity_;
};

}  // namespace

void emitCpuJob(Emitter& emit, JobOp job, const CpuProgram& program, const Frame& frame, const CpuTeam& team) {
  JobWriter(emit, job, program, frame, team).write();
}

}  // namespace rnnc::lower
