#include "passes/lower/gpu/additions.h"

#include "passes/lower/gpu/units.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

constexpr int64_t kThreads = 512;
// One sector of each row. Narrow blocks are many, so they fill the GPU without a second pass.
constexpr int64_t kColumns = 8;
constexpr int64_t kMostTableBlocks = 256;

void addInto(Emitter& emit, Value memory, Int index, Value term) {
  emit.store(add(emit, emit.load(memory, index), term), memory, index);
}

struct Operands {
  Operands(KernelWriter& kernel, AddRowsOp op, Int firstRow, Int rowCount)
      : array(op.getRows().getDefiningOp<ArrayOp>()),
        gradient(kernel.array(op.getGradient().getDefiningOp<ArrayOp>())),
        terms(kernel.array(array)),
        begin(kernel.scalar("first_row", firstRow)),
        end(begin + kernel.scalar("rows", rowCount)) {}

  ArrayOp array;
  Value gradient, terms;
  Int begin, end;
};

void sumColumns(KernelWriter& kernel, AddRowsOp op, Operands in) {
  Emitter& emit = kernel.emit();
  const int64_t width = in.array.getWidth(), warps = kThreads / kWarpSize;
  const Int thread = kernel.thread(), column = emit.named(kernel.block() * kColumns + thread % kColumns, "column");
  const Value own = emit.local("own", emit.getF32Type(), 1);
  const Value partials = emit.named(SharedOp::create(emit, emit.flat(emit.getF32Type()), 0), "partials");
  const Value inRange = width % kColumns == 0 ? nullptr : emit.less(column, width);
  emit.store(emit.number(0), own, 0);
  emit.when(inRange, [&] {
    emit.loop("row", in.begin + thread / kColumns, in.end, kThreads / kColumns,
              [&](Int row) { addInto(emit, own, 0, emit.load(in.terms, row * pitchOf(in.array) + column)); });
  });
  const Value sum = foldLanes(emit, rnn::Function::Add, emit.load(own, 0), kColumns);
  emit.when(emit.less(thread % kWarpSize, kColumns),
            [&] { emit.store(sum, partials, thread / kWarpSize * kColumns + thread % kColumns); });
  BarrierOp::create(emit, "Every warp's sums are in place before the first warp joins them.");
  emit.when(emit.both(emit.less(thread, kColumns), inRange), [&] {
    emit.store(emit.load(partials, thread), own, 0);
    emit.unrolled("warp", 1, warps,
                  [&](Int warp) { addInto(emit, own, 0, emit.load(partials, warp * kColumns + thread)); });
    addInto(emit, in.gradient, column + op.getOffset(), emit.load(own, 0));
  });
  kernel.launch(ceilDiv(width, kColumns), warps * kColumns * 4);
}

void scatterRows(KernelWriter& kernel, AddRowsOp op, Operands in, int64_t threads) {
  Emitter& emit = kernel.emit();
  const int64_t entries = *op.getGradient().getDefiningOp<ArrayOp>().getEntries(), width = in.array.getWidth();
  const int64_t blocks = std::min(llvm::bit_floor<uint64_t>(entries), uint64_t{kMostTableBlocks});
  const Value tokens = kernel.array(op.getToken().getDefiningOp<ArrayOp>());
  emit.loop("row", in.begin, in.end, 1, [&](Int row) {
    const Int token = emit.named(emit.loadInt(tokens, row), "token");
    const Value known = emit.both(emit.less(-1, token), emit.less(token, entries));
    emit.when(emit.both(known, emit.equal(token % blocks, kernel.block())), [&] {
      emit.loop("column", kernel.thread(), width, threads, [&](Int column) {
        addInto(emit, in.gradient, token * width + column, emit.load(in.terms, row * pitchOf(in.array) + column));
      });
    });
  });
  kernel.launch(blocks);
}

}  // namespace

void emitAddRows(Emitter& plan, AddRowsOp op, const GpuProgram& program, const Frame& frame, Int time, Int rows) {
  ArrayOp gradient = op.getGradient().getDefiningOp<ArrayOp>();
  const int64_t threads = op.getToken() ? std::min(roundUp(gradient.getWidth(), kWarpSize), kThreads) : kThreads;
  KernelWriter kernel(plan, program, frame, "add_" + identifierOf(gradient.getLabel()), threads,
                      op.getToken()
                          ? "Adds rows to a table's gradient. A block walks them all, and takes its own entries."
                          : "Adds the sum of all rows to a gradient. A block takes a few columns.");
  const Operands operands(kernel, op, time * frame.batch, rows);
  op.getToken() ? scatterRows(kernel, op, operands, threads) : sumColumns(kernel, op, operands);
}

}  // namespace rnnc::lower
