#include "passes/lower/cpu/delays.h"

#include "passes/schedule/line_homes.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using schedule::LineLayout;

/// The steps of the chunk that are inside a sequence, with the line before them, or in reverse after them.
class Stream {
 public:
  /// `op` is a kernel.delayed or a kernel.shift.
  Stream(JobView& view, Operation* op, const Span& span)
      : view_(view),
        emit_(view.emitter()),
        input_(op->getOperand(0)),
        line_(op->getOperand(1)),
        span_(span),
        width_(input_.getDefiningOp<ArrayOp>().getWidth()),
        isReverse_(view.job().getServes() == rnn::Direction::Reverse),
        layout_(
            LineLayout::of(op).value_or(LineLayout{0, line_.getDefiningOp<ArrayOp>().getWidth() / width_, width_, 0})),
        held_(layout_.steps),
        count_(max(min(span.length, view.frame().end) - view.frame().begin, 0)) {}

  /// Reads from `lane` on, within one run, as many steps before the span's as the line holds. In the padding it stays
  /// in bounds.
  Value read(Int lane, function_ref<Value(Value memory, Int index)> load) const {
    const Int place = span_.time - view_.frame().begin + (isReverse_ ? held_ : 0);
    const Int step = min(isReverse_ ? max(place - count_, 0) : place, held_ - 1);
    const Int kept = layout_.run == width_ ? indexInLine(0, step) + lane
                                           : indexInLine(lane / layout_.run, step) + lane % layout_.run;
    return emit_.choose(
        isReverse_ ? emit_.less(place, count_) : emit_.less(held_ - 1, place),
        [&] { return load(view_.viewOf(input_), indexInInput(place) + lane); }, load(view_.viewOf(line_), kept));
  }

  void shift() const {
    const Int fresh = min(count_, held_), kept = held_ - fresh;
    emit_.loop("run", 0, width_ / layout_.run, 1, [&](Int run) {
      copy(indexInLine(run, isReverse_ ? fresh : 0), line_, indexInLine(run, isReverse_ ? 0 : fresh),
           kept * layout_.run);
      emit_.loop("step", isReverse_ ? 0 : kept, isReverse_ ? fresh : held_, 1, [&](Int step) {
        copy(indexInLine(run, step), input_, indexInInput(isReverse_ ? step : step + count_) + run * layout_.run,
             layout_.run);
      });
    });
  }

 private:
  Int indexInLine(Int run, Int step) const {
    return view_.indexIn(line_, span_, false) + layout_.offset + run * layout_.pitch + step * layout_.run;
  }

  /// Of a place of the stream.
  Int indexInInput(Int place) const {
    Span then = span_;
    then.time = view_.frame().begin + place - (isReverse_ ? 0 : held_);
    return view_.indexIn(input_, then, false);
  }

  /// The line moves in place, so it is filled from the end that it moves towards.
  void copy(Int to, Value memory, Int from, Int length) const {
    const int64_t lanes = view_.target().getLanes();
    Int done = 0;
    for (const int64_t units : {4 * lanes, lanes, int64_t{1}}) {
      Span span = span_;
      span.type = VectorType::get({units}, emit_.getF32Type());
      const Int end = length / units * units;
      emit_.loop("unit", std::exchange(done, end), end, units, [&](Int at) {
        if (isReverse_) at = length - units - at;
        view_.store(view_.load(view_.viewOf(memory), from + at, span), view_.viewOf(line_), to + at);
      });
    }
  }

  JobView& view_;
  Emitter& emit_;
  Value input_, line_;
  Span span_;
  int64_t width_;
  bool isReverse_;
  LineLayout layout_;
  int64_t held_;
  Int count_;
};

}  // namespace

Value emitCpuDelayed(JobView& view, DelayedOp op, const Span& span) {
  return Stream(view, op, span).read((op.getUniform() ? 0 : span.unit) + op.getOffset(), [&](Value memory, Int index) {
    return op.getUniform() ? view.emitter().load(memory, index) : view.load(memory, index, span);
  });
}

void emitCpuShifts(JobView& view) {
  view.forEachHandfulOfSequences([&] {
    view.forEachRow([&](Int row) {
      for (ShiftOp op : view.job().getOps<ShiftOp>()) Stream(view, op, view.spanOf(row, 0, 1)).shift();
    });
  });
}

}  // namespace rnnc::lower
