#include "passes/lower/gpu/delays.h"

#include "passes/lower/gpu/units.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

constexpr int64_t kThreads = 256;

/// A block takes some columns of one sequence's line, and as many of its steps at a time as its threads allow.
struct Line {
  explicit Line(ShiftOp shift)
      : input(shift.getInput().getDefiningOp<ArrayOp>()),
        held(shift.getLine().getDefiningOp<ArrayOp>()),
        width(input.getWidth()),
        steps(held.getWidth() / width),
        columns(std::min(width, std::max(kThreads / steps, kWarpSize))),
        blocks(ceilDiv(width, columns)) {}

  ArrayOp input, held;
  int64_t width, steps, columns, blocks;
};

// A line moves in place, from its oldest step on. So a round reads nothing that an earlier one wrote.
void shiftLine(KernelWriter& kernel, Line line, bool reverse, Int sequence, Int length, Int block) {
  Emitter& emit = kernel.emit();
  const int64_t atOnce = kThreads / line.columns;
  const Int column = emit.named(block * line.columns + kernel.thread() % line.columns, "column");
  const Int count = emit.named(kernel.endFor(length) - kernel.begin(), "count");
  const Value input = kernel.array(line.input), held = kernel.array(line.held);
  const Value value = emit.local("moved", emit.getF32Type(), 1);
  const auto indexOf = [&](Int age) {
    return rowIndex(line.held, 0, sequence, 0) + (reverse ? line.steps - 1 - age : age) * line.width + column;
  };
  emit.loop("round", 0, line.steps, atOnce, [&](Int round) {
    const Int age = emit.named(round + kernel.thread() / line.columns, "age"), from = age + count;
    const Value owns = emit.both(emit.less(age, min(round + atOnce, line.steps)), emit.less(column, line.width));
    const auto fromInput = [&] {
      const Int time = kernel.begin() + (reverse ? line.steps - 1 - age : from - line.steps);
      emit.store(emit.asFloat(emit.load(input, rowIndex(line.input, time, sequence, kernel.batch()) + column)), value,
                 0);
    };
    emit.when(owns, [&] {
      emit.when(
          emit.less(from, line.steps), [&] { emit.store(emit.asFloat(emit.load(held, indexOf(from))), value, 0); },
          fromInput);
    });
    if (line.steps > 1) BarrierOp::create(emit, "These steps of the line are read before others replace them.");
    emit.when(owns, [&] {
      const Value moved = emit.load(value, 0);
      emit.store(emit.asElementOf(held, line.held.getSlot() ? unlessBadLength(emit, moved, length) : moved), held,
                 indexOf(age));
    });
  });
}

}  // namespace

void emitShifts(Emitter& plan, JobOp job, const GpuProgram& program, const Frame& frame) {
  const auto lines = llvm::to_vector_of<Line>(job.getOps<ShiftOp>());
  int64_t blocks = 0;
  for (const Line& line : lines) blocks += line.blocks;
  KernelWriter kernel(plan, program, frame, program.nameOf("shift", job.getLabel()), kThreads,
                      "Pushes a chunk's steps into the lines of delays. A block takes some columns of one.");
  Emitter& emit = kernel.emit();
  const Int sequence = emit.named(kernel.block() / blocks, "sequence"), block = kernel.block() % blocks;
  const Int length = emit.named(kernel.lengthOf(sequence), "length");
  int64_t first = 0;
  for (const Line& line : lines) {
    emit.when(emit.both(emit.less(first - 1, block), emit.less(block, first + line.blocks)), [&] {
      shiftLine(kernel, line, job.getServes() == rnn::Direction::Reverse, sequence, length, block - first);
    });
    first += line.blocks;
  }
  kernel.launch(frame.batch * blocks);
}

}  // namespace rnnc::lower
