// The element-wise work of a task.
#include "passes/lower/cpu/activations.h"
#include "passes/lower/cpu/contraction.h"
#include "passes/lower/units.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

namespace {

class UnitWriter {
 public:
  explicit UnitWriter(JobView& view) : view_(view), emit_(view.emitter()) {}

  // A value that is the same for all units stays a scalar until a vector meets it.
  void writeUnits(TasksOp tasks, const Span& span) {
    IRMapping values;
    for (Operation& op : *tasks.getBody()) {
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
      } else {
        values.map(op.getResult(0), compute(&op, values, span));
      }
    }
  }

 private:
  Value read(Value memory, Int index, bool uniform, const Span& span) {
    const Value view = view_.viewOf(memory);
    return uniform ? emit_.asFloat(emit_.load(view, index)) : view_.load(view, index + span.unit, span);
  }

  Value widen(Value value, Type type) {
    return value.getType() == type ? value : vector::BroadcastOp::create(emit_, cast<VectorType>(type), value);
  }

  Value compute(Operation* op, IRMapping& values, const Span& span) {
    if (auto apply = dyn_cast<ApplyOp>(op)) {
      auto operands = llvm::map_to_vector(apply.getInputs(), [&](Value input) { return values.lookup(input); });
      if (llvm::any_of(operands, [&](Value operand) { return operand.getType() == span.type; })) {
        for (Value& operand : operands) operand = widen(operand, span.type);
      }
      return emitFunction(emit_, apply.getFunction(), operands);
    }
    if (auto from = dyn_cast<ReadOp>(op)) {
      return read(from.getMemory(), view_.indexIn(from.getMemory(), span, false) + from.getOffset(), from.getUniform(),
                  span);
    }
    if (auto lookup = dyn_cast<LookupOp>(op)) {
      const Int entry = view_.entryOf(lookup.getTable(), lookup.getToken(), span);
      return read(lookup.getTable(), entry + lookup.getOffset(), lookup.getUniform(), span);
    }
    if (auto contraction = dyn_cast<ContractOp>(op)) return emitCpuContraction(view_, contraction, span);
    if (auto iota = dyn_cast<IotaOp>(op)) {
      const auto lanes = llvm::to_vector_of<float>(llvm::seq<int>(span.type.getNumElements()));
      const Value first = widen(emit_.asFloat(emit_.valueOf(span.unit + iota.getOffset())), span.type);
      return arith::AddFOp::create(emit_, first, arith::ConstantOp::create(emit_, emit_.getF32VectorAttr(lanes)));
    }
    if (auto total = dyn_cast<TotalOp>(op)) {
      return emit_.load(view_.viewOf(total.getBuffer()), span.row + view_.job().getRows());
    }
    if (auto active = dyn_cast<ActiveOp>(op)) return isAt(emit_, active.getOnly(), span.time, span.length);
    if (auto select = dyn_cast<arith::SelectOp>(op)) {
      const Value yes = widen(values.lookup(select.getTrueValue()), span.type);
      const Value no = widen(values.lookup(select.getFalseValue()), span.type);
      return emit_.select(values.lookup(select.getCondition()), yes, no);
    }
    return emit_.clone(*op)->getResult(0);
  }

  void writeResult(WriteOp write, Value value, const Span& span) {
    const Value memory = write.getMemory();
    emit_.when(isDue(emit_, write, span.time, span.length), [&] {
      view_.store(view_.rounded(value, memory.getDefiningOp<BufferOp>()), view_.viewOf(memory),
                  view_.indexIn(memory, span, true) + write.getOffset() + span.unit);
    });
  }

  JobView& view_;
  Emitter& emit_;
};

}  // namespace

void emitCpuUnits(JobView& view, TasksOp tasks, const Span& span) { UnitWriter(view).writeUnits(tasks, span); }

}  // namespace rnnc::lower
