// The element-wise work of a task.
#include "passes/lower/cpu/unit_code.h"

#include "passes/lower/cpu/activations.h"
#include "passes/lower/cpu/contraction.h"
#include "passes/lower/cpu/delays.h"
#include "passes/lower/units.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

namespace {

class UnitWriter {
 public:
  UnitWriter(JobView& view, const Surroundings& around) : view_(view), emit_(view.emitter()), around_(around) {}

  void writeUnits(TasksOp tasks, ArrayRef<Span> spans) {
    SmallVector<IRMapping, 1> values(spans.size());
    for (Operation& op : *tasks.getBody()) {
      for (const auto [span, ofSpan] : llvm::zip(spans, values)) writeOp(op, ofSpan, span);
    }
  }

 private:
  // A value that is the same for all units stays a scalar until a vector meets it.
  void writeOp(Operation& op, IRMapping& values, const Span& span) {
    if (auto product = dyn_cast<ProductOp>(op)) {
      const int64_t rowPitch = placeOf(product, Space::Own).getPitch(), pitch = rowPitch / product.gateCount();
      const Int row = span.sumRow * rowPitch;
      for (OpResult gate : product.getGates()) {
        values.map(gate, view_.load(view_.sumsOf(product), row + gate.getResultNumber() * pitch, span));
      }
    } else if (auto write = dyn_cast<WriteOp>(op)) {
      if (!write.getElided()) writeResult(write, widen(values.lookup(write.getValue()), span.type), span);
    } else if (auto accumulate = dyn_cast<AccumulateOp>(op)) {
      auto fold = accumulate.getBuffer().getDefiningOp<BufferOp>();
      const Value folded =
          emitReduction(emit_, *fold.getReduction(), widen(values.lookup(accumulate.getValue()), span.type));
      view_.foldInto(fold, folded, span.row);
    } else if (auto fold = dyn_cast<FoldOp>(op)) {
      const Value terms = widen(values.lookup(fold.getValue()), span.type);
      if (!around_.keepsTerms || !around_.keepsTerms(fold, terms)) addToCpuFold(view_, fold, terms, span);
    } else {
      values.map(op.getResult(0), compute(&op, values, span));
    }
  }

  Value read(Value memory, Int index, bool uniform, const Span& span) {
    const Value view = view_.viewOf(memory);
    return uniform ? emit_.asFloat(emit_.load(view, index)) : view_.load(view, index + span.unit, span);
  }

  Value readRegrouped(RegroupedOp op, const Span& span) {
    const Regrouped place(emit_, op, span.unit, view_.group(), span.time, span.length);
    Span then = span;
    // A slot with no step reads the chunk's first, since LLVM would carry a long vector through a branch lane by lane.
    then.time = place.exists ? emit_.select(place.exists, place.time, span.time) : place.time;
    then.unit = place.column;
    const Int index = view_.indexIn(op.getInput(), then, false) + (op.getUniform() ? then.unit : 0);
    const Value loaded = read(op.getInput(), index, op.getUniform(), then);
    const Value fill = emit_.number(op.getFill().convertToDouble());
    return emit_.select(place.exists, loaded, op.getUniform() ? fill : widen(fill, span.type));
  }

  Value widen(Value value, Type type) {
    return value.getType() == type ? value : vector::BroadcastOp::create(emit_, cast<VectorType>(type), value);
  }

  Value lookUp(LookupOp lookup, const Span& span) {
    const int64_t width = lookup.getWidth(), lanes = span.type.getNumElements();
    const auto indexOf = [&](Int element) {
      return view_.indexIn(lookup.getTable(), span, false) +
             view_.entryOf(lookup.entries(), lookup.getToken(), span, element / width) * width + element % width;
    };
    if (readsOneEntry(lookup)) return read(lookup.getTable(), indexOf(lookup.getOffset()), lookup.getUniform(), span);
    const Value table = view_.viewOf(lookup.getTable());
    const Int first = span.unit + lookup.getOffset();
    const auto byLanes = [&] {
      Value result = emit_.number(0, span.type);
      for (int64_t lane = 0; lane < lanes; ++lane)
        result = vector::InsertOp::create(emit_, emit_.load(table, indexOf(first + lane)), result, lane);
      return result;
    };
    const auto asRun = [&] { return view_.load(table, indexOf(first), span); };
    if (width < lanes) return byLanes();
    const Value isRun = emit_.less(first % width, width - lanes + 1);
    if (!isRun) return asRun();
    return scf::IfOp::create(
               emit_, isRun, [&](OpBuilder&, Location) { scf::YieldOp::create(emit_, asRun()); },
               [&](OpBuilder&, Location) { scf::YieldOp::create(emit_, byLanes()); })
        .getResult(0);
  }

  /// Two gates that only multiply each other share one division, since some CPUs divide slower than they do all else.
  /// Null for any other op, and with too few registers for the fractions. The gates' own divisions are then unused.
  Value multiplyFractions(ApplyOp product, IRMapping& values) {
    if (product.getFunction() != rnn::Function::Mul || view_.target().getRegisters() < 32) return nullptr;
    SmallVector<ApplyOp, 2> gates;
    for (const Value input : product.getInputs()) {
      auto gate = input.getDefiningOp<ApplyOp>();
      if (!gate || !gate->hasOneUse() ||
          !llvm::is_contained({rnn::Function::Sigmoid, rnn::Function::Tanh}, gate.getFunction()))
        return nullptr;
      gates.push_back(gate);
    }
    const Type type = values.lookup(gates[0].getResult()).getType();
    if (values.lookup(gates[1].getResult()).getType() != type) return nullptr;
    rnn::FloatMath math(emit_, type);
    const auto fractionOf = [&](ApplyOp gate) -> rnn::FloatMath::Fraction {
      const Value x = values.lookup(gate.getInputs().front());
      if (gate.getFunction() == rnn::Function::Sigmoid) return math.sigmoidFraction(x);
      // Below 0 its denominator stays near 1, so that the product with a sigmoid's cannot overflow.
      const auto [over, under] = math.tanhFraction(math.neg(math.abs(x)));
      return {math.copySign(over, x), under};
    };
    const rnn::FloatMath::Fraction a = fractionOf(gates[0]), b = fractionOf(gates[1]);
    const Value over = math.mul(a.over, b.over);
    return math.div(over, math.mul(a.under, b.under));
  }

  Value compute(Operation* op, IRMapping& values, const Span& span) {
    if (auto apply = dyn_cast<ApplyOp>(op)) {
      if (const Value product = multiplyFractions(apply, values)) return product;
      auto operands = llvm::map_to_vector(apply.getInputs(), [&](Value input) { return values.lookup(input); });
      if (llvm::any_of(operands, [&](Value operand) { return operand.getType() == span.type; })) {
        for (Value& operand : operands) operand = widen(operand, span.type);
      }
      return emitFunction(emit_, apply.getFunction(), operands);
    }
    if (auto from = dyn_cast<ReadOp>(op)) {
      return read(from.getMemory(), view_.indexIn(from.getMemory(), span, false) + offsetOf(from, view_.group()),
                  from.getUniform(), span);
    }
    if (auto regrouped = dyn_cast<RegroupedOp>(op)) return readRegrouped(regrouped, span);
    if (auto delayed = dyn_cast<DelayedOp>(op)) return emitCpuDelayed(view_, delayed, span);
    if (auto lookup = dyn_cast<LookupOp>(op)) return lookUp(lookup, span);
    if (auto contraction = dyn_cast<ContractOp>(op)) return emitCpuContraction(view_, contraction, span);
    if (auto iota = dyn_cast<IotaOp>(op)) {
      const auto lanes = llvm::to_vector_of<float>(llvm::seq<int>(span.type.getNumElements()));
      const Value first = widen(emit_.asFloat(emit_.valueOf(span.unit + iota.getOffset())), span.type);
      return arith::AddFOp::create(emit_, first, arith::ConstantOp::create(emit_, emit_.getF32VectorAttr(lanes)));
    }
    if (auto total = dyn_cast<TotalOp>(op)) {
      return emit_.load(view_.viewOf(total.getBuffer()), span.row + view_.job().getRows());
    }
    if (auto active = dyn_cast<ActiveOp>(op)) {
      if (around_.isActive && !active.getOnly())
        return arith::ConstantOp::create(emit_, emit_.getBoolAttr(*around_.isActive));
      return isAt(emit_, active.getOnly(), span.time, span.length);
    }
    if (auto select = dyn_cast<arith::SelectOp>(op)) {
      const Value yes = widen(values.lookup(select.getTrueValue()), span.type);
      const Value no = widen(values.lookup(select.getFalseValue()), span.type);
      return emit_.select(values.lookup(select.getCondition()), yes, no);
    }
    return emit_.clone(*op)->getResult(0);
  }

  void writeResult(WriteOp write, Value value, const Span& span) {
    const Value memory = write.getMemory();
    const Int group = write.getTurn() ? view_.entryOf(INT32_MAX, write.getTurn(), span) : view_.group();
    emit_.when(isDue(emit_, write, span.time, span.length), [&] {
      view_.store(view_.rounded(value, memory.getDefiningOp<BufferOp>()), view_.viewOf(memory),
                  view_.indexIn(memory, span, true) + offsetOf(write, group) + span.unit);
    });
  }

  JobView& view_;
  Emitter& emit_;
  const Surroundings& around_;
};

}  // namespace

void addToCpuFold(JobView& view, FoldOp fold, Value terms, const Span& span) {
  Emitter& emit = view.emitter();
  const int64_t inner = fold.getInner();
  const Value memory = view.viewOf(fold.getBuffer());
  const Int index =
      view.indexIn(fold.getBuffer(), span, true) + span.unit / (fold.getCount() * inner) * inner + span.unit % inner;
  if (inner > 1)
    return view.store(emitFunction(emit, rnn::Function::Add, {view.load(memory, index, span), terms}), memory, index);
  const Value sum = emitReduction(emit, rnn::Reduction::Sum, terms);
  emit.store(emitFunction(emit, rnn::Function::Add, {emit.load(memory, index), sum}), memory, index);
}

void emitCpuUnits(JobView& view, TasksOp tasks, const Span& span, const Surroundings& around) {
  UnitWriter(view, around).writeUnits(tasks, span);
}

void emitCpuUnitsOfRows(JobView& view, TasksOp tasks, ArrayRef<Span> spans, const Surroundings& around) {
  UnitWriter(view, around).writeUnits(tasks, spans);
}

}  // namespace rnnc::lower
