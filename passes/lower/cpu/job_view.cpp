#include "passes/lower/cpu/job_view.h"

#include "passes/lower/cpu/activations.h"
#include "passes/lower/units.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

JobView::JobView(Emitter& emit, JobOp job, const ArrayMemory& arrays, const Frame& frame, const CpuTeam& team)
    : emit_(emit), job_(job), target_(targetOf(job)), arrays_(arrays), frame_(frame), team_(team) {
  job_.walk<WalkOrder::PreOrder>([&](Operation* op) {
    for (Value operand : op->getOperands()) {
      auto array = operand.getDefiningOp<ArrayOp>();
      if (!array || views_.contains(array)) continue;
      views_[array] = emit_.view(addressOf(array), array.getToken() ? Type(emit_.getIndexType()) : emit_.getF32Type());
    }
    auto buffer = dyn_cast<BufferOp>(op);
    if (const PlaceAttr place = placeOf(op, Space::Team)) {
      views_[op] = emit_.view(team_.sharedMemory + place.getOffset(), emit_.getF32Type());
    } else if (isa<ProductOp>(op) || (buffer && buffer.getReduction())) {
      views_[op] = emit_.view(ownAddress(op, team_.member), emit_.getF32Type());
    }
  });
  rowTable_ = emit_.view(ownAddress(job, team_.member), emit_.getIndexType());
}

Int JobView::ownAddress(Operation* op, Int member) const {
  return team_.ownMemory + member * team_.ownBytes + placeOf(op, Space::Own).getOffset();
}

Int JobView::weightsOf(ProductOp product) const {
  PackOp pack = product.pack();
  const Int set = pack.getSets() == 1 ? 0 : group_ / (job().getGroups() / pack.getSets());
  return packedAddress(pack, frame_) + set * pack.setBytes();
}

Int JobView::totalsOf(ArrayOp gradient) const { return team_.totals + placeOf(gradient, Space::Gradients).getOffset(); }

Int JobView::addressOf(ArrayOp array) {
  if (placeOf(array, Space::Own)) return ownAddress(array, team_.member);
  const Int address = arrays_.addressOf(array, frame_);
  const PlaceAttr copy = placeOf(array, Space::Gradients);
  return copy ? emit_.select(emit_.equal(team_.gradients, 0), address, team_.gradients + copy.getOffset()) : address;
}

void JobView::forEachHandful(function_ref<void()> body) {
  const rnn::Rate rate = job_.getRate();
  const bool overTime = rate == rnn::Rate::Step && !job_.isScan();
  const Int total = rate == rnn::Rate::Constant ? 1
                    : overTime                  ? stepsOf(job_, frame_.begin, frame_.end) * frame_.liveRows
                                                : frame_.liveRows;
  forEachHandful(total, overTime, body);
}

void JobView::forEachHandfulOfSequences(function_ref<void()> body) { forEachHandful(frame_.liveRows, false, body); }

void JobView::forEachHandful(Int total, bool overTime, function_ref<void()> body) {
  emit_.loop("first", 0, total, job_.getRows(), [&](Int first) {
    rows_ = job_.getRows() == 1 ? 1 : min(total - first, job_.getRows());
    if (job_.getRate() != rnn::Rate::Constant) fillRowTable(first, overTime);
    body();
  });
}

void JobView::fillRowTable(Int first, bool overTime) {
  auto entryOr = [&](Int list, Int index, Int absent) {
    if (list.is(0)) return absent;
    auto entry = [&] { return emit_.load(emit_.view(list, emit_.getIndexType()), index); };
    return emit_.wrap(emit_.choose(emit_.less(0, list), entry, emit_.valueOf(absent)));
  };
  auto set = [&](Int row, RowTableColumn column, Int value) {
    emit_.store(emit_.valueOf(value), rowTable_, row * kRowTableColumns + column);
  };
  auto fill = [&](Int row, Int inTile) {
    const Int place = frame_.firstRow + inTile, sequence = entryOr(frame_.order, place, place);
    set(row, kSequence, sequence);
    set(row, kLength, entryOr(frame_.lengths, sequence, frame_.steps));
    set(row, kPlace, place);
  };
  if (!overTime) return forEachRow([&](Int row) { fill(row, first + row); });
  // Step by step, since a division for each row would outlast a small product.
  const Int live = frame_.liveRows;
  emit_.loop("step", first / live, (first + rows_ + live - 1) / live, 1, [&](Int step) {
    const Int start = step * live - first;
    emit_.loop("row", max(start, 0), min(start + live, rows_), 1, [&](Int row) {
      set(row, kTime, frame_.begin + step * job_.getPeriod());
      fill(row, row - start);
    });
  });
}

void JobView::setStep(Int time, Int parity) {
  time_ = time;
  parity_ = parity;
}

// What the job's rate does not use is never read, and so is removed again.
Span JobView::spanOf(Int row, Int unit, int64_t count) {
  auto get = [&](RowTableColumn column) { return emit_.loadInt(rowTable_, row * kRowTableColumns + column); };
  return {row,  job_.isScan() ? time_ : get(kTime),          get(kSequence), get(kLength), get(kPlace),
          unit, VectorType::get({count}, emit_.getF32Type())};
}

Int JobView::indexIn(Value memory, const Span& span, bool writing) const {
  if (auto buffer = memory.getDefiningOp<BufferOp>()) {
    const PlaceAttr place = placeOf(buffer, Space::Team);
    return (copyOf(place, parity_, writing) * job().getRows() + span.row) * place.getPitch();
  }
  auto array = memory.getDefiningOp<ArrayOp>();
  if (const PlaceAttr place = placeOf(array, Space::Own)) return span.time % place.getCopies() * place.getPitch();
  return array.getSlot() ? rowIndex(array, span.time, span.sequence, frame_.batch)
                         : rowIndex(array, span.time, span.place, frame_.rows);
}

Int JobView::entryOf(int64_t entries, Value tokens, const Span& span, Int which) {
  const Int token = emit_.asIndex(emit_.load(viewOf(tokens), indexIn(tokens, span, false) + which));
  return min(max(token, 0), entries - 1);
}

Value JobView::load(Value memory, Int index, const Span& span) {
  const Type type = like(span.type, getElementTypeOrSelf(memory));
  return emit_.asFloat(vector::LoadOp::create(emit_, cast<VectorType>(type), memory, emit_.valueOf(index)));
}

void JobView::store(Value value, Value memory, Int index) {
  vector::StoreOp::create(emit_, emit_.asElementOf(memory, value), memory, emit_.valueOf(index));
}

Value JobView::rounded(Value value, BufferOp buffer) {
  return buffer && buffer.getDepth() ? emitRound(emit_, target_.getPrecision(), value) : value;
}

void JobView::foldInto(BufferOp fold, Value value, Int index) {
  emit_.store(emitFunction(emit_, functionOf(fold), {emit_.load(viewOf(fold), index), value}), viewOf(fold), index);
}

}  // namespace rnnc::lower
