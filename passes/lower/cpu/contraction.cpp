// Vectors run along the units where the operands allow that. Otherwise each unit is folded alone, with vectors along
// one of the folded axes if there is such an axis.
#include "passes/lower/cpu/contraction.h"

#include "passes/lower/contraction.h"
#include "passes/lower/cpu/activations.h"
#include "passes/lower/units.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

class ContractionWriter {
 public:
  ContractionWriter(JobView& view, ContractOp op, const Span& span)
      : view_(view),
        emit_(view.emitter()),
        op_(op),
        span_(span),
        contraction_(rnn::Contraction::of(op.getContraction())) {}

  Value write() {
    if (op_.getUniform()) return foldUnit(op_.getOffset());
    const Int first = span_.unit + op_.getOffset();
    if (unitsRun()) {
      place_ = placeOfElement(contraction_, first);
      along_ = contraction_.kept - 1;
      return foldFrom(contraction_.kept, start(span_.type), [&](Value total) { return addTerm(total); });
    }
    return emit_.fold(0, span_.type.getNumElements(), 1, start(span_.type), [&](Int lane, Value units) -> Value {
      return vector::InsertOp::create(emit_, foldUnit(first + lane), units, OpFoldResult(emit_.valueOf(lane)));
    });
  }

 private:
  bool unitsRun() {
    if (contraction_.kept == 0 || !contraction_.runsAlong(contraction_.kept - 1)) return false;
    const int64_t segment = cast<TasksOp>(op_->getParentOp()).getSegment();
    return contraction_.kept == 1 ||
           (contraction_.axes[contraction_.kept - 1] % segment == 0 && op_.getOffset() % segment == 0);
  }

  Value start(Type type) { return emit_.number(identityOf(contraction_), type); }
  Value join(Value a, Value b) { return emitFunction(emit_, functionOf(contraction_), {a, b}); }

  Value foldUnit(Int element) {
    place_ = placeOfElement(contraction_, element);
    along_.reset();
    for (size_t axis = contraction_.kept; axis < place_.size(); ++axis) {
      if (contraction_.runsAlong(axis)) along_ = axis;
    }
    return foldFrom(contraction_.kept, start(emit_.getF32Type()),
                    [&](Value total) { return along_ ? addRun(total) : addTerm(total); });
  }

  /// Loops over the folded axes, but for the one that vectors run along.
  Value foldFrom(size_t axis, Value total, function_ref<Value(Value)> body) {
    if (axis == place_.size()) return body(total);
    if (axis == along_) return foldFrom(axis + 1, total, body);
    return emit_.fold(0, contraction_.axes[axis], 1, total, [&](Int at, Value sofar) {
      place_[axis] = at;
      return foldFrom(axis + 1, sofar, body);
    });
  }

  Value addRun(Value total) {
    const int64_t length = contraction_.axes[*along_], lanes = view_.target().getLanes();
    const int64_t piece = length >= 4 * lanes ? 2 * lanes : lanes, whole = length / piece * piece;
    auto addPieces = [&](int64_t begin, int64_t end, int64_t count) {
      const Value lanesTotal =
          emit_.fold(begin, end, count, start(VectorType::get({count}, emit_.getF32Type())), [&](Int at, Value sofar) {
            place_[*along_] = at;
            return addTerm(sofar);
          });
      total = join(total, emitReduction(emit_, contraction_.kind, lanesTotal));
    };
    if (whole > 0) addPieces(0, whole, piece);
    if (whole < length) addPieces(whole, length, length - whole);
    return total;
  }

  /// The lanes that have the element of an operand's last coordinate, or null for all.
  Value lanesInside(const rnn::Coordinate& coordinate, VectorType type) {
    if (!contraction_.hasGaps(coordinate)) return nullptr;
    const auto numbers = llvm::to_vector(llvm::seq<int32_t>(type.getNumElements()));
    const Value first =
        arith::IndexCastOp::create(emit_, emit_.getI32Type(), emit_.valueOf(numeratorOf(coordinate, place_)));
    const Value lanes = arith::ConstantOp::create(emit_, emit_.getI32VectorAttr(numbers));
    const Value at = arith::AddIOp::create(emit_, lanes, vector::BroadcastOp::create(emit_, lanes.getType(), first));
    return arith::CmpIOp::create(emit_, arith::CmpIPredicate::ult, at, integers(emit_, type, coordinate.size));
  }

  Value addTerm(Value total) {
    const auto type = dyn_cast<VectorType>(total.getType());
    const auto withTerm = [&] {
      Value term, inside;
      for (const auto& [number, access, input] : llvm::enumerate(contraction_.accesses, op_.getInputs())) {
        const Value memory = view_.viewOf(input);
        const Value index = emit_.valueOf(view_.indexIn(input, span_, false) +
                                          offsetOf(op_.startOf(number), view_.group()) + indexOfTerm(access, place_));
        const bool runs = type && !access.empty() && access.back().steps.contains(*along_);
        const Value mask = runs ? lanesInside(access.back(), type) : nullptr;
        Value factor = mask   ? vector::MaskedLoadOp::create(emit_, type, memory, index, mask, emit_.number(0, type))
                       : runs ? Value(vector::LoadOp::create(emit_, type, memory, index))
                              : emit_.load(memory, emit_.wrap(index));
        factor = emitRound(emit_, precisionOf(contraction_, view_.target()), factor);
        if (type && !runs) factor = vector::BroadcastOp::create(emit_, type, factor);
        term = term ? emitFunction(emit_, rnn::Function::Mul, {term, factor}) : factor;
        inside = emit_.both(inside, mask);
      }
      return emit_.select(inside, join(total, term), total);
    };
    return emit_.choose(hasTerm(emit_, contraction_, place_, along_), withTerm, total);
  }

  JobView& view_;
  Emitter& emit_;
  ContractOp op_;
  const Span& span_;
  const rnn::Contraction contraction_;
  SmallVector<Int> place_;
  std::optional<size_t> along_;
};

}  // namespace

Value emitCpuContraction(JobView& view, ContractOp op, const Span& span) {
  return ContractionWriter(view, op, span).write();
}

}  // namespace rnnc::lower
