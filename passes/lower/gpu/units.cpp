#include "passes/lower/gpu/units.h"

#include "passes/lower/contraction.h"
#include "passes/schedule/gpu/shares.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

namespace {

Value roundOperand(Emitter& emit, Value value, Type element, TargetAttr target) {
  // As where operands are quantised too, and a row with an infinity has no scale.
  if (target.getPrecision() == Precision::Int8) value = finiteOrNan(emit, value);
  return RoundOp::create(emit, element, target.productPrecision(), value);
}

}  // namespace

void UnitWriter::writeUnit(TasksOp tasks, const Unit& unit, IRMapping values) {
  auto isSink = [](Operation& op) {
    return isa<AccumulateOp, FoldOp>(op) || (isa<WriteOp>(op) && !cast<WriteOp>(op).getElided());
  };
  DenseSet<Value> needed;
  for (Operation& op : llvm::reverse(*tasks.getBody())) {
    if (isSink(op) || llvm::any_of(op.getResults(), [&](Value result) { return needed.contains(result); })) {
      needed.insert_range(op.getOperands());
    }
  }
  for (Operation& op : *tasks.getBody()) {
    for (Value result : op.getResults()) {
      if (needed.contains(result) && !values.contains(result)) values.map(result, compute(result, values, unit));
    }
    if (!isSink(op)) continue;
    const Value value = values.lookup(op.getOperand(0));
    if (auto write = dyn_cast<WriteOp>(op)) {
      writeResult(write, value, unit);
    } else if (auto axisFold = dyn_cast<FoldOp>(op)) {
      addToFold(axisFold, value);
    } else {
      auto fold = op.getOperand(1).getDefiningOp<BufferOp>();
      accumulate(fold, emit_.select(unit.ownsColumn, value, identityOf(emit_, fold)));
    }
  }
}

Value UnitWriter::compute(Value value, IRMapping& values, const Unit& unit) {
  Operation* op = value.getDefiningOp();
  if (auto product = dyn_cast<ProductOp>(op)) return sumOf(product, cast<OpResult>(value).getResultNumber(), unit);
  if (auto lookup = dyn_cast<LookupOp>(op)) return lookUp(lookup, unit);
  if (auto contraction = dyn_cast<ContractOp>(op)) return contract(contraction, unit);
  if (auto delayed = dyn_cast<DelayedOp>(op)) return readDelayed(delayed, unit);
  if (auto regrouped = dyn_cast<RegroupedOp>(op)) return readRegrouped(regrouped, unit);
  if (auto iota = dyn_cast<IotaOp>(op)) return emit_.asFloat(emit_.valueOf(unit.column + iota.getOffset()));
  if (auto total = dyn_cast<TotalOp>(op)) return totalOf(total.getBuffer().getDefiningOp<BufferOp>());
  if (auto read = dyn_cast<ReadOp>(op)) {
    auto buffer = read.getMemory().getDefiningOp<BufferOp>();
    return buffer ? readComplete(buffer, (read.getUniform() ? 0 : unit.column) + read.getOffset())
                  : readArray(read, unit);
  }
  if (auto active = dyn_cast<ActiveOp>(op)) {
    return emit_.named(isAt(emit_, active.getOnly(), unit.time, unit.length), active.getOnly() ? "at_end" : "active");
  }
  return emit_.clone(*op, values)->getResult(0);
}

// The 64-bit part is the same for all threads, and a thread's own part is short and the same at every step.
Int UnitWriter::indexOf(ArrayOp array, const Unit& unit, Int column) {
  const Int batch = array.getRate() == rnn::Rate::Step ? kernel_.batch() : 0;
  return rowIndex(array, unit.time, unit.first, batch) + (rowIndex(array, 0, unit.sequence, 0) + column);
}

Int UnitWriter::indexOf(ReadOp read, const Unit& unit) {
  return indexOf(read.getMemory().getDefiningOp<ArrayOp>(), unit, read.getUniform() ? 0 : unit.column) +
         offsetOf(read, unit.group);
}

Value UnitWriter::readArray(ReadOp read, const Unit& unit) {
  return emit_.asFloat(emit_.load(kernel_.array(read.getMemory().getDefiningOp<ArrayOp>()), indexOf(read, unit)));
}

Value UnitWriter::readStored(Value memory, const Unit& unit, Int column) {
  auto array = memory.getDefiningOp<ArrayOp>();
  return array ? emit_.load(kernel_.array(array), indexOf(array, unit, column))
               : readComplete(memory.getDefiningOp<BufferOp>(), column);
}

Value UnitWriter::readComplete(BufferOp buffer, Int column) {
  FoldOp fold = schedule::foldInto(buffer);
  const int64_t parts = fold ? schedule::FoldShare(fold).parts : 1;
  if (parts == 1) return readBuffer(buffer, column);
  const int64_t inner = fold.getInner();
  const Int first = inner == buffer.getWidth() ? column : column / inner * (parts * inner) + column % inner;
  const Value total = emit_.local("total", emit_.getF32Type(), 1);
  emit_.store(readBuffer(buffer, first), total, 0);
  emit_.loop("part", 1, parts, 1, [&](Int part) {
    emit_.store(add(emit_, emit_.load(total, 0), readBuffer(buffer, first + part * inner)), total, 0);
  });
  return emit_.load(total, 0);
}

Value UnitWriter::readDelayed(DelayedOp op, const Unit& unit) {
  auto input = op.getInput().getDefiningOp<ArrayOp>(), line = op.getLine().getDefiningOp<ArrayOp>();
  const int64_t width = input.getWidth(), steps = line.getWidth() / width;
  const Int column = (op.getUniform() ? 0 : unit.column) + op.getOffset();
  const bool reverse = op->getParentOfType<JobOp>().getServes() == rnn::Direction::Reverse;
  Unit source = unit;
  source.time = reverse ? unit.time + steps : unit.time - steps;
  // The line holds the steps just before the chunk, or in reverse those just after the sequence's part of it.
  const Int place = reverse ? source.time - kernel_.endFor(unit.length) : unit.time - kernel_.begin();
  const Value value = emit_.local("delayed", emit_.getF32Type(), 1);
  emit_.when(
      reverse ? emit_.less(-1, place) : emit_.less(place, steps),
      [&] { emit_.store(emit_.asFloat(readStored(line, unit, min(place, steps - 1) * width + column)), value, 0); },
      [&] { emit_.store(emit_.asFloat(readStored(input, source, column)), value, 0); });
  return emit_.load(value, 0);
}

// Each step of a chunk lies a fixed distance from the last, so a thread's loads share their 64-bit arithmetic.
Value UnitWriter::readRegrouped(RegroupedOp op, const Unit& unit) {
  const Regrouped place(emit_, op, unit.column, unit.group, unit.time, unit.length);
  auto input = op.getInput().getDefiningOp<ArrayOp>();
  const Int pitch = input.getRate() == rnn::Rate::Step ? kernel_.batch() * pitchOf(input) : 0;
  const auto load = [&] { return emit_.asFloat(readStored(input, unit, place.slot * pitch + place.column)); };
  return emit_.choose(place.exists, load, emit_.number(op.getFill().convertToDouble()));
}

Value UnitWriter::initialOf(BufferOp buffer, Unit unit, Value owns) {
  auto job = buffer->getParentOfType<JobOp>();
  if (buffer.getState().getDefiningOp<ArrayOp>().getPeriod()) {
    unit.time = checkpointOf(job, kernel_.begin(), kernel_.end(), unit.length);
    // Nothing was saved past the end of a sequence.
    owns = emit_.both(owns, emit_.less(kernel_.begin(), unit.length));
  }
  const Int column = unit.column + (job.isScan() ? unit.group * buffer.getWidth() : 0);
  const auto load = [&] { return emit_.asFloat(readStored(buffer.getState(), unit, column)); };
  return emit_.choose(owns, load, emit_.number(0));
}

void UnitWriter::writeFinal(BufferOp buffer, const Unit& unit) {
  auto state = buffer.getState().getDefiningOp<ArrayOp>();
  writeArray(unlessBadLength(emit_, readBuffer(buffer, unit.column), unit.length), state,
             indexOf(state, unit, unit.column + unit.group * buffer.getWidth()));
}

void UnitWriter::writeArray(Value value, ArrayOp array, Int index) {
  const Value memory = kernel_.array(array);
  if (array.getRounded()) value = roundOperand(emit_, value, getElementTypeOrSelf(memory), kernel_.target());
  emit_.store(emit_.asElementOf(memory, value), memory, index);
}

Value UnitWriter::contract(ContractOp op, const Unit& unit) {
  const auto contraction = rnn::Contraction::of(op.getContraction());
  const Precision precision = precisionOf(contraction, kernel_.target());
  SmallVector<Int> place = placeOfElement(contraction, (op.getUniform() ? 0 : unit.column) + op.getOffset());
  const auto term = [&] {
    Value product;
    for (const auto& [number, access, input] : llvm::enumerate(contraction.accesses, op.getInputs())) {
      const Int start = offsetOf(op.startOf(number), unit.group);
      Value factor = emit_.asFloat(readStored(input, unit, indexOfTerm(access, place) + start));
      if (precision != Precision::F32) factor = RoundOp::create(emit_, emit_.getF32Type(), precision, factor);
      product = product ? apply(emit_, rnn::Function::Mul, {product, factor}) : factor;
    }
    return product;
  };
  if (op.terms() == 1) return emit_.choose(hasTerm(emit_, contraction, place), term, emit_.number(0));
  const Value total = emit_.local("total", emit_.getF32Type(), 1);
  emit_.store(emit_.number(identityOf(contraction)), total, 0);
  const size_t shared = schedule::sharedAxisOf(contraction);
  const std::function<void(size_t)> foldFrom = [&](size_t axis) {
    if (axis < place.size()) {
      const int64_t lanes = axis == shared ? unit.lanes : 1, length = contraction.axes[axis];
      emit_.loop("k", 0, length, lanes, [&](Int at) {
        place[axis] = at + kernel_.thread() % lanes;
        emit_.when(length % lanes != 0 ? emit_.less(place[axis], length) : nullptr, [&] { foldFrom(axis + 1); });
      });
      return;
    }
    emit_.when(hasTerm(emit_, contraction, place),
               [&] { emit_.store(apply(emit_, functionOf(contraction), {emit_.load(total, 0), term()}), total, 0); });
  };
  foldFrom(contraction.kept);
  return foldLanes(emit_, functionOf(contraction), emit_.load(total, 0), 1, unit.lanes);
}

Value UnitWriter::lookUp(LookupOp lookup, const Unit& unit) {
  const int64_t width = lookup.getWidth();
  const Int element = (lookup.getUniform() ? 0 : unit.column) + lookup.getOffset();
  const Int which = readsOneEntry(lookup) ? lookup.getOffset() / width : element / width;
  const Int token = emit_.named(emit_.asIndex(readStored(lookup.getToken(), unit, which)), "token");
  const Value known = emit_.both(emit_.less(-1, token), emit_.less(token, lookup.entries()));
  auto entry = [&] { return readStored(lookup.getTable(), unit, (token - which) * width + element); };
  return emit_.named(emit_.choose(known, entry, emit_.number(std::numeric_limits<double>::quiet_NaN())), "entry");
}

void UnitWriter::writeResult(WriteOp write, Value value, const Unit& unit) {
  auto array = write.getMemory().getDefiningOp<ArrayOp>();
  if (!array) {
    const Int turn = write.getTurn() ? emit_.asIndex(readStored(write.getTurn(), unit, 0)) : 0;
    return writeBuffer(write.getMemory().getDefiningOp<BufferOp>(), unit.column + offsetOf(write, turn), value,
                       unit.ownsColumn);
  }
  if (array.getSlot() && unit.checksLength) value = unlessBadLength(emit_, value, unit.length);
  const Value owns = emit_.both(unit.ownsColumn, unit.ownsSequence);
  const Value due =
      write.getPadding() ? emit_.less(unit.length, unit.time + 1) : isDue(emit_, write, unit.time, unit.length);
  emit_.when(emit_.both(owns, due),
             [&] { writeArray(value, array, indexOf(array, unit, unit.column) + offsetOf(write, unit.group)); });
}

Value unlessBadLength(Emitter& emit, Value result, Int length) {
  return emit.select(emit.less(length, 0), emit.number(std::numeric_limits<double>::quiet_NaN()), result);
}

Value apply(Emitter& emit, rnn::Function function, ValueRange operands) {
  return ApplyOp::create(emit, function, operands);
}

Value finiteOrNan(Emitter& emit, Value value) {
  return add(emit, value, apply(emit, rnn::Function::Sub, {value, value}));
}

Value combine(Emitter& emit, BufferOp fold, Value a, Value b) { return apply(emit, functionOf(fold), {a, b}); }

Value foldLanes(Emitter& emit, rnn::Function function, Value value, int64_t distance, int64_t lanes) {
  for (int64_t mask = lanes / 2; mask >= distance; mask /= 2) {
    value = apply(emit, function, {value, ShuffleOp::create(emit, value, mask)});
  }
  return value;
}

Value roundFor(Emitter& emit, BufferOp buffer, Value value, Type element, TargetAttr target) {
  if (!buffer.getDepth() || target.getPrecision() == Precision::F32) return value;
  return roundOperand(emit, value, element, target);
}

std::string reasonFor(ExchangeOp exchange) {
  llvm::SetVector<StringRef> labels;
  for (BufferOp buffer : exchange.completes()) labels.insert(buffer.getLabel());
  if (labels.empty()) return "This step's reads are done before the next step writes.";
  std::string names;
  for (const StringRef label : labels) names += (names.empty() ? "" : ", ") + identifierOf(label);
  return fmt::format("{} {} complete before other threads read.", names, labels.size() == 1 ? "is" : "are");
}

}  // namespace rnnc::lower
