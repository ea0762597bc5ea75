#include "passes/lower/gpu/units.h"

#include "passes/lower/contraction.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

void UnitWriter::writeUnit(TasksOp tasks, const Unit& unit) {
  auto isSink = [](Operation& op) {
    return isa<AccumulateOp>(op) || (isa<WriteOp>(op) && !cast<WriteOp>(op).getElided());
  };
  DenseSet<Value> needed;
  for (Operation& op : llvm::reverse(*tasks.getBody())) {
    if (isSink(op) || llvm::any_of(op.getResults(), [&](Value result) { return needed.contains(result); })) {
      needed.insert_range(op.getOperands());
    }
  }
  IRMapping values;
  for (Operation& op : *tasks.getBody()) {
    for (Value result : op.getResults()) {
      if (needed.contains(result)) values.map(result, compute(result, values, unit));
    }
    if (!isSink(op)) continue;
    const Value value = values.lookup(op.getOperand(0));
    if (auto write = dyn_cast<WriteOp>(op)) {
      writeResult(write, value, unit);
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
  if (auto iota = dyn_cast<IotaOp>(op)) return emit_.asFloat(emit_.valueOf(unit.column + iota.getOffset()));
  if (auto total = dyn_cast<TotalOp>(op)) return totalOf(total.getBuffer().getDefiningOp<BufferOp>());
  if (auto read = dyn_cast<ReadOp>(op)) {
    auto buffer = read.getMemory().getDefiningOp<BufferOp>();
    return buffer ? readBuffer(buffer, (read.getUniform() ? 0 : unit.column) + read.getOffset())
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
         read.getOffset();
}

Value UnitWriter::readArray(ReadOp read, const Unit& unit) {
  return emit_.asFloat(emit_.load(kernel_.array(read.getMemory().getDefiningOp<ArrayOp>()), indexOf(read, unit)));
}

Value UnitWriter::readStored(Value memory, const Unit& unit, Int column) {
  auto array = memory.getDefiningOp<ArrayOp>();
  return array ? emit_.load(kernel_.array(array), indexOf(array, unit, column))
               : readBuffer(memory.getDefiningOp<BufferOp>(), column);
}

void UnitWriter::writeArray(Value value, ArrayOp array, Int index) {
  const Value memory = kernel_.array(array);
  emit_.store(emit_.asElementOf(memory, value), memory, index);
}

Value UnitWriter::contract(ContractOp op, const Unit& unit) {
  const auto contraction = rnn::Contraction::of(op.getContraction());
  const Precision precision = precisionOf(contraction, kernel_.target());
  SmallVector<Int> place = placeOfElement(contraction, (op.getUniform() ? 0 : unit.column) + op.getOffset());
  const auto term = [&] {
    Value product;
    for (const auto& [access, input] : llvm::zip(contraction.accesses, op.getInputs())) {
      Value factor = readStored(input, unit, indexOfTerm(access, place));
      if (precision != Precision::F32) factor = RoundOp::create(emit_, emit_.getF32Type(), precision, factor);
      product = product ? apply(emit_, rnn::Function::Mul, {product, factor}) : factor;
    }
    return product;
  };
  if (op.terms() == 1) return emit_.choose(hasTerm(emit_, contraction, place), term, emit_.number(0));
  const Value total = emit_.local("total", emit_.getF32Type(), 1);
  emit_.store(emit_.number(identityOf(contraction)), total, 0);
  const std::function<void(size_t)> foldFrom = [&](size_t axis) {
    if (axis < place.size()) {
      emit_.loop("k", 0, contraction.axes[axis], 1, [&](Int at) {
        place[axis] = at;
        foldFrom(axis + 1);
      });
      return;
    }
    emit_.when(hasTerm(emit_, contraction, place),
               [&] { emit_.store(apply(emit_, functionOf(contraction), {emit_.load(total, 0), term()}), total, 0); });
  };
  foldFrom(contraction.kept);
  return emit_.load(total, 0);
}

Value UnitWriter::lookUp(LookupOp lookup, const Unit& unit) {
  auto table = lookup.getTable().getDefiningOp<ArrayOp>();
  const Int token = emit_.named(emit_.asIndex(readStored(lookup.getToken(), unit, 0)), "token");
  const Value known = emit_.both(emit_.less(-1, token), emit_.less(token, *table.getEntries()));
  const Value memory = kernel_.array(table);
  auto entry = [&] {
    return emit_.load(memory, token * table.getWidth() + (lookup.getUniform() ? 0 : unit.column) + lookup.getOffset());
  };
  return emit_.named(emit_.choose(known, entry, emit_.number(std::numeric_limits<double>::quiet_NaN())), "entry");
}

void UnitWriter::writeResult(WriteOp write, Value value, const Unit& unit) {
  auto array = write.getMemory().getDefiningOp<ArrayOp>();
  if (!array) {
    return writeBuffer(write.getMemory().getDefiningOp<BufferOp>(), unit.column + write.getOffset(), value,
                       unit.ownsColumn);
  }
  if (array.getSlot() && unit.checksLength) value = unlessBadLength(value, unit.length);
  const Value owns = emit_.both(unit.ownsColumn, unit.ownsSequence);
  const Value condition = emit_.both(owns, isDue(emit_, write, unit.time, unit.length));
  emit_.when(condition, [&] { writeArray(value, array, indexOf(array, unit, unit.column) + write.getOffset()); });
}

Value UnitWriter::unlessBadLength(Value result, Int length) {
  return emit_.select(emit_.less(length, 0), emit_.number(std::numeric_limits<double>::quiet_NaN()), result);
}

Value apply(Emitter& emit, rnn::Function function, ValueRange operands) {
  return ApplyOp::create(emit, function, operands);
}

Value finiteOrNan(Emitter& emit, Value value) {
  return add(emit, value, apply(emit, rnn::Function::Sub, {value, value}));
}

Value combine(Emitter& emit, BufferOp fold, Value a, Value b) { return apply(emit, functionOf(fold), {a, b}); }

Value foldLanes(Emitter& emit, rnn::Function function, Value value, int64_t distance) {
  for (int64_t mask = kWarpSize / 2; mask >= distance; mask /= 2) {
    value = apply(emit, function, {value, ShuffleOp::create(emit, value, mask)});
  }
  return value;
}

Value roundFor(Emitter& emit, BufferOp buffer, Value value, Type element, TargetAttr target) {
  if (!buffer.getDepth() || target.getPrecision() == Precision::F32) return value;
  // As where operands are quantised too, and a row with an infinity has no scale.
  if (target.getPrecision() == Precision::Int8) value = finiteOrNan(emit, value);
  return RoundOp::create(emit, element, target.productPrecision(), value);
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
