#include "passes/lower/cpu/delays.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

/// The steps of the chunk that are inside a sequence, with the line before them, or in reverse after them.
class Stream {
 public:
  Stream(JobView& view, Value input, Value line, const Span& span)
      : view_(view),
        input_(input),
        line_(line),
        span_(span),
        width_(input.getDefiningOp<ArrayOp>().getWidth()),
        isReverse_(view.job().getServes() == rnn::Direction::Reverse),
        held(line.getDefiningOp<ArrayOp>().getWidth() / width_),
        count(max(min(span.length, view.frame().end) - view.frame().begin, 0)) {}

  bool isReverse() const { return isReverse_; }

  Int indexInLine(Int step) const { return view_.indexIn(line_, span_, false) + step * width_; }

  /// Reads at a place of the stream. One in the padding stays in bounds.
  Value read(Int place, function_ref<Value(Value memory, Int index)> load) const {
    Emitter& emit = view_.emitter();
    Span then = span_;
    then.time = view_.frame().begin + place - (isReverse_ ? 0 : held);
    const Value kept =
        load(view_.viewOf(line_), indexInLine(min(isReverse_ ? max(place - count, 0) : place, held - 1)));
    return emit.choose(
        isReverse_ ? emit.less(place, count) : emit.less(held - 1, place),
        [&] { return load(view_.viewOf(input_), view_.indexIn(input_, then, false)); }, kept);
  }

 private:
  JobView& view_;
  Value input_, line_;
  Span span_;
  int64_t width_;
  bool isReverse_;

 public:
  const int64_t held;
  const Int count;
};

void emitShift(JobView& view, ShiftOp op, Int row) {
  Emitter& emit = view.emitter();
  const Stream stream(view, op.getInput(), op.getLine(), view.spanOf(row, 0, 1));
  const int64_t width = op.getInput().getDefiningOp<ArrayOp>().getWidth(), most = 2 * view.target().getLanes();
  const int64_t whole = width / most * most;
  // The line moves in place, so it is filled from the end that it moves towards.
  emit.loop("held", 0, stream.held, 1, [&](Int turn) {
    const Int step = stream.isReverse() ? (stream.held - 1) - turn : turn;
    auto move = [&](Int unit, int64_t units) {
      const Span span = view.spanOf(row, unit, units);
      const Value moved = stream.read(stream.isReverse() ? step : step + stream.count,
                                      [&](Value memory, Int index) { return view.load(memory, index + unit, span); });
      view.store(moved, view.viewOf(op.getLine()), stream.indexInLine(step) + unit);
    };
    emit.loop("unit", 0, whole, most, [&](Int unit) { move(unit, most); });
    if (whole < width) move(whole, width - whole);
  });
}

}  // namespace

Value emitCpuDelayed(JobView& view, DelayedOp op, const Span& span) {
  const Stream stream(view, op.getInput(), op.getLine(), span);
  const Int place = span.time - view.frame().begin + (stream.isReverse() ? stream.held : 0);
  return stream.read(place, [&](Value memory, Int index) {
    index = index + op.getOffset();
    return op.getUniform() ? view.emitter().load(memory, index) : view.load(memory, index + span.unit, span);
  });
}

void emitCpuShifts(JobView& view) {
  view.forEachHandfulOfSequences([&] {
    view.forEachRow([&](Int row) {
      for (ShiftOp op : view.job().getOps<ShiftOp>()) emitShift(view, op, row);
    });
  });
}

}  // namespace rnnc::lower
