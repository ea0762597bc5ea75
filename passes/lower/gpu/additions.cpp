#include "passes/lower/gpu/additions.h"

#include "ir/rnn/compensation.h"
#include "passes/lower/gpu/units.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

constexpr int64_t kThreads = 512;
// One sector of each row. Narrow blocks are many, so they fill the GPU without a second pass.
constexpr int64_t kColumns = 8;
constexpr int64_t kMostTableBlocks = 256;
// An f32 sum of n terms can be off by n * 2e-8 of itself. Operands that are rounded have lost more than that already.
constexpr int64_t kProductRows = 256, kRoundedProductRows = 8192, kProductsPerSum = 64;
// These should stay in L2.
constexpr int64_t kPartialBytes = 8 << 20, kMostPartials = 64;

void addInto(Emitter& emit, Value memory, Int index, Value term) {
  emit.store(add(emit, emit.load(memory, index), term), memory, index);
}

/// As addInto, for a sum of any length. `rests` holds what rounding has dropped so far.
void addIntoLongSum(Emitter& emit, Value memory, Value rests, Int index, Value term) {
  const Value total = emit.load(memory, index);
  const rnn::SumAndRest next = rnn::addKeepingRest(
      [&](rnn::Function function, ValueRange operands) { return apply(emit, function, operands); },
      [&](double number) { return emit.number(number); }, total, add(emit, term, emit.load(rests, index)));
  emit.store(next.sum, memory, index);
  emit.store(next.rest, rests, index);
}

struct Operands {
  Operands(KernelWriter& kernel, AddRowsOp op, Int firstRow, Int rowCount)
      : array(op.getRows().getDefiningOp<ArrayOp>()),
        terms(kernel.array(array)),
        begin(kernel.scalar("first_row", firstRow)),
        end(begin + kernel.scalar("rows", rowCount)) {}

  ArrayOp array;
  Value terms;
  Int begin, end;
};

void sumColumns(KernelWriter& kernel, ArrayRef<AddRowsOp> alike, Operands in) {
  Emitter& emit = kernel.emit();
  const int64_t width = in.array.getWidth(), warps = kThreads / kWarpSize;
  const Int thread = kernel.thread(), column = emit.named(kernel.block() * kColumns + thread % kColumns, "column");
  const Value own = emit.local("own", emit.getF32Type(), 1), rest = emit.local("rest", emit.getF32Type(), 1);
  const Value partials = emit.named(SharedOp::create(emit, emit.flat(emit.getF32Type()), 0), "partials");
  const Value inRange = width % kColumns == 0 ? nullptr : emit.less(column, width);
  emit.store(emit.number(0), own, 0);
  emit.store(emit.number(0), rest, 0);
  emit.when(inRange, [&] {
    emit.loop("row", in.begin + thread / kColumns, in.end, kThreads / kColumns, [&](Int row) {
      addIntoLongSum(emit, own, rest, 0, emit.load(in.terms, row * pitchOf(in.array) + column));
    });
  });
  const Value sum = foldLanes(emit, rnn::Function::Add, emit.load(own, 0), kColumns);
  emit.when(emit.less(thread % kWarpSize, kColumns),
            [&] { emit.store(sum, partials, thread / kWarpSize * kColumns + thread % kColumns); });
  BarrierOp::create(emit, "Every warp's sums are in place before the first warp joins them.");
  emit.when(emit.both(emit.less(thread, kColumns), inRange), [&] {
    emit.store(emit.load(partials, thread), own, 0);
    emit.unrolled("warp", 1, warps,
                  [&](Int warp) { addInto(emit, own, 0, emit.load(partials, warp * kColumns + thread)); });
    for (AddRowsOp op : alike) {
      addInto(emit, kernel.array(op.getGradient().getDefiningOp<ArrayOp>()), column + op.getOffset(),
              emit.load(own, 0));
    }
  });
  kernel.launch(ceilDiv(width, kColumns), warps * kColumns * 4);
}

void scatterRows(KernelWriter& kernel, AddRowsOp op, Operands in, int64_t threads, Int memory) {
  Emitter& emit = kernel.emit();
  const int64_t entries = *op.getGradient().getDefiningOp<ArrayOp>().getEntries(), width = in.array.getWidth();
  const int64_t blocks = std::min(llvm::bit_floor<uint64_t>(entries), uint64_t{kMostTableBlocks});
  auto tokenArray = op.getToken().getDefiningOp<ArrayOp>();
  const Value tokens = kernel.array(tokenArray), gradient = kernel.array(op.getGradient().getDefiningOp<ArrayOp>());
  const Value rests = kernel.pointer(nullptr, "rests", emit.getF32Type(), [&] { return memory; });
  emit.loop("entry", kernel.block(), entries, blocks, [&](Int entry) {
    emit.loop("column", kernel.thread(), width, threads,
              [&](Int column) { emit.store(emit.number(0), rests, entry * width + column); });
  });
  emit.loop("row", in.begin, in.end, 1, [&](Int row) {
    const Int token = emit.named(emit.asIndex(emit.load(tokens, row * pitchOf(tokenArray))), "token");
    const Value known = emit.both(emit.less(-1, token), emit.less(token, entries));
    emit.when(emit.both(known, emit.equal(token % blocks, kernel.block())), [&] {
      emit.loop("column", kernel.thread(), width, threads, [&](Int column) {
        addIntoLongSum(emit, gradient, rests, token * width + column,
                       emit.load(in.terms, row * pitchOf(in.array) + column));
      });
    });
  });
  kernel.launch(blocks);
}

int64_t operandBytesOf(const GpuProgram& program) { return program.target.storageType().getIntOrFloatBitWidth() / 8; }

int64_t elementsOf(AddOuterOp outer) { return outer.blocks() * outer.units() * outer.columns(); }

/// The partial sums that the rows of a long outer product are dealt to. More of them take fewer launches.
int64_t partialsOf(AddOuterOp outer) {
  return std::clamp<int64_t>(kPartialBytes / (4 * elementsOf(outer)), 1, kMostPartials);
}

void joinPartials(Emitter& plan, AddOuterOp outer, const GpuProgram& program, const Frame& frame, Int memory) {
  auto gradient = outer.getGradient().getDefiningOp<ArrayOp>();
  KernelWriter kernel(plan, program, frame, "join_" + identifierOf(gradient.getLabel()), kThreads,
                      "Adds the partial sums of a long outer product to a gradient. A thread takes an element.");
  Emitter& emit = kernel.emit();
  const int64_t elements = elementsOf(outer), columns = outer.columns();
  const Value partials = kernel.pointer(nullptr, "partials", emit.getF32Type(), [&] { return memory; });
  const Value own = emit.local("own", emit.getF32Type(), 1);
  const Int element = emit.named(kernel.block() * kThreads + kernel.thread(), "element");
  emit.when(emit.less(element, elements), [&] {
    emit.store(emit.load(partials, element), own, 0);
    emit.loop("partial", 1, partialsOf(outer), 1,
              [&](Int partial) { addInto(emit, own, 0, emit.load(partials, partial * elements + element)); });
    addInto(emit, kernel.array(gradient),
            element / columns * gradient.getWidth() + element % columns + outer.getOffset(), emit.load(own, 0));
  });
  kernel.launch(ceilDiv(elements, kThreads));
}

// cuBLAS may add a product's rows one after another, in f32. So a long call gives it only a few at a time.
void addOuterRows(Emitter& plan, AddOuterOp outer, const GpuProgram& program, const Frame& frame, OperandRows left,
                  OperandRows right, Int rows, Int memory) {
  const Precision precision = libraryPrecision(program.target);
  auto gradient = outer.getGradient().getDefiningOp<ArrayOp>();
  const int64_t units = outer.units(), columns = outer.columns(), partials = partialsOf(outer);
  const int64_t productRows = precision == Precision::F32 ? kProductRows : kRoundedProductRows;
  const Int callRows =
      (outer->getParentOfType<JobOp>().getRate() == rnn::Rate::Step ? frame.steps * frame.batch : frame.batch) *
      outer.getParts();
  const Int isLong = min(callRows / (kProductsPerSum * productRows + 1), 1);
  const Int plainRows = plan.named(rows - isLong * (rows / partials * partials), "plain_rows");
  const Int sums = program.addressOf(gradient, frame) + outer.getOffset() * 4;
  GemmOp::create(plan, precision, plan.valueOf(plainRows), plan.valueOf(left.address), plan.valueOf(right.address),
                 plan.valueOf(sums), units, columns, outer.blocks(),
                 ArrayRef<int64_t>{left.pitch, right.pitch, gradient.getWidth()},
                 ArrayRef<int64_t>{left.blockPitch, right.blockPitch, units * gradient.getWidth()}, /*outer=*/true);

  const int64_t operandBytes = operandBytesOf(program);
  const int64_t roundRows = partials * productRows, joinedRows = kProductsPerSum * roundRows;
  plan.loop("joined", plainRows, rows, joinedRows, [&](Int joined) {
    ClearOp::create(plan, plan.valueOf(memory), plan.valueOf(4 * partials * elementsOf(outer)));
    plan.loop("added", joined, min(joined + joinedRows, rows), roundRows, [&](Int added) {
      plan.loop("block", 0, outer.blocks(), 1, [&](Int block) {
        const auto startOf = [&](OperandRows operand) {
          return plan.valueOf(operand.address + (added * operand.pitch + block * operand.blockPitch) * operandBytes);
        };
        // Row r goes to the partial sum r % partials.
        const Value each = plan.valueOf(min(rows - added, roundRows) / partials);
        const Value lefts = startOf(left), rights = startOf(right);
        GemmOp::create(plan, precision, each, lefts, rights, plan.valueOf(memory + block * (4 * units * columns)),
                       units, columns, partials,
                       ArrayRef<int64_t>{partials * left.pitch, partials * right.pitch, columns},
                       ArrayRef<int64_t>{left.pitch, right.pitch, elementsOf(outer)}, /*outer=*/true);
      });
    });
    joinPartials(plan, outer, program, frame, memory);
  });
}

}  // namespace

int64_t additionBytes(Operation* addition) {
  if (auto outer = dyn_cast<AddOuterOp>(addition)) return 4 * partialsOf(outer) * elementsOf(outer);
  auto gradient = cast<AddRowsOp>(addition).getGradient().getDefiningOp<ArrayOp>();
  return cast<AddRowsOp>(addition).getToken() ? 4 * *gradient.getEntries() * gradient.getWidth() : 0;
}

void emitAddOuter(Emitter& plan, AddOuterOp outer, const GpuProgram& program, const Frame& frame, OperandRows left,
                  OperandRows right, Int rows, Int memory) {
  const int64_t parts = outer.getParts();
  if (parts > 1 && left.pitch == parts * left.blockPitch && right.pitch == parts * right.blockPitch) {
    left.pitch = left.blockPitch;
    right.pitch = right.blockPitch;
    return addOuterRows(plan, outer, program, frame, left, right, rows * parts, memory);
  }
  plan.loop("part", 0, parts, 1, [&](Int part) {
    for (OperandRows* operand : {&left, &right}) {
      operand->address = operand->address + part * (operand->blockPitch * operandBytesOf(program));
    }
    addOuterRows(plan, outer, program, frame, left, right, rows, memory);
  });
}

SmallVector<SmallVector<AddRowsOp>> rowSumsOf(JobOp job) {
  SmallVector<SmallVector<AddRowsOp>> sums;
  for (AddRowsOp add : job.getOps<AddRowsOp>()) {
    // Two additions to one gradient may give an element to different threads.
    const auto canShare = [&](AddRowsOp other) {
      return !add.getToken() && !other.getToken() && other.getRows() == add.getRows() &&
             other.getGradient() != add.getGradient();
    };
    auto* same = llvm::find_if(sums, [&](ArrayRef<AddRowsOp> alike) { return llvm::all_of(alike, canShare); });
    (same == sums.end() ? sums.emplace_back() : *same).push_back(add);
  }
  return sums;
}

void emitAddRows(Emitter& plan, ArrayRef<AddRowsOp> alike, const GpuProgram& program, const Frame& frame, Int time,
                 Int rows, Int memory) {
  AddRowsOp op = alike.front();
  ArrayOp gradient = op.getGradient().getDefiningOp<ArrayOp>();
  const int64_t threads = op.getToken() ? std::min(roundUp(gradient.getWidth(), kWarpSize), kThreads) : kThreads;
  KernelWriter kernel(plan, program, frame, "add_" + identifierOf(gradient.getLabel()), threads,
                      op.getToken()
                          ? "Adds rows to a table's gradient. A block walks them all, and takes its own entries."
                          : "Adds the sum of all rows to a gradient. A block takes a few columns.");
  const Operands operands(kernel, op, time * frame.batch, rows);
  op.getToken() ? scatterRows(kernel, op, operands, threads, memory) : sumColumns(kernel, alike, operands);
}

}  // namespace rnnc::lower
