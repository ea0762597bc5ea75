#include "passes/lower/cpu/transposes.h"

#include "passes/lower/cpu/factors.h"
#include "passes/lower/cpu/registers.h"
#include "passes/lower/cpu/shares.h"
#include "passes/lower/units.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

struct Transpose {
  WriteOp write;
  ContractOp op;
  /// Cut down to the elements that are written, which begin at `first` on its first axis.
  rnn::Contraction contraction;
  int64_t first;
  /// The axis on which the operand's elements are neighbours.
  size_t across;
};

std::optional<Transpose> transposeOf(WriteOp write, int64_t width, int64_t lanes) {
  auto op = write.getValue().getDefiningOp<ContractOp>();
  if (!op || write.getOnly() || op.getUniform() || op.getInputs().size() > 1 || op.terms() > 1) return std::nullopt;
  auto contraction = rnn::Contraction::of(op.getContraction());
  if (contraction.kept < 2 || contraction.hasGaps()) return std::nullopt;
  const int64_t slice = llvm::product_of(contraction.axes) / contraction.axes.front();
  if (op.getOffset() % slice != 0 || width % slice != 0) return std::nullopt;
  contraction.axes.front() = width / slice;
  const size_t last = contraction.kept - 1;
  if (contraction.axes[last] < lanes || strideOf(contraction.accesses.front(), last) < lanes) return std::nullopt;
  for (size_t axis = 0; axis < last; ++axis) {
    if (strideOf(contraction.accesses.front(), axis) != 1 || contraction.axes[axis] < lanes) continue;
    return Transpose{write, op, contraction, op.getOffset() / slice, axis};
  }
  return std::nullopt;
}

void writeTranspose(JobView& view, Transpose transpose, Int row) {
  Emitter& emit = view.emitter();
  const rnn::Shape& axes = transpose.contraction.axes;
  const size_t across = transpose.across, last = transpose.contraction.kept - 1;
  const int64_t lanes = view.target().getLanes();
  // Where it fits, a square takes whole cache lines, since far-apart rows may all share one set.
  const int64_t wide = std::max(lanes, std::min(2 * lanes, kFloatsPerLine));
  const int64_t side = std::min(axes[across], axes[last]) < wide ? lanes : wide;
  const Span span = view.spanOf(row, 0, lanes);
  const Factor operand(view, transpose.op, transpose.contraction, 0, span);
  const Value memory = transpose.write.getMemory();
  const Int start = view.indexIn(memory, span, true) + offsetOf(transpose.write, view.group());
  const rnn::Access result = rnn::wholeOf(ArrayRef(axes).take_front(last + 1));

  auto writeVectors = [&](SmallVector<Int> place) {
    const Int corner = start + indexOfTerm(result, place), column = place[last];
    place.front() = place.front() + transpose.first;
    auto vectors = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t i) {
      place[last] = column + i;
      return operand.load(place, Lanes::along(across, lanes), nullptr);
    });
    transposeLanes(emit, vectors);
    for (int64_t i = 0; i < lanes; ++i) {
      view.store(view.rounded(vectors[i], memory.getDefiningOp<BufferOp>()), view.viewOf(memory),
                 corner + i * strideOf(result, across));
    }
  };
  // A square at a ragged end overlaps the one before, so the same member has both.
  auto startOf = [&](Int square, size_t axis) {
    return axes[axis] % side == 0 ? square * side : min(square * side, axes[axis] - side);
  };
  rnn::Contraction others = transpose.contraction;
  others.axes[across] = others.axes[last] = 1;
  const int64_t squares = axes[across] / side;
  forEachShare(emit, view.team(), llvm::product_of(others.axes), squares, [&](Int line, Int begin, Int end) {
    SmallVector<Int> place = placeOfElement(others, line);
    end = emit.select(emit.equal(end, squares), ceilDiv(axes[across], side), end);
    emit.loop("square", begin, end, 1, [&](Int down) {
      emit.loop("square", 0, ceilDiv(axes[last], side), 1, [&](Int along) {
        for (int64_t i = 0; i < side; i += lanes) {
          for (int64_t j = 0; j < side; j += lanes) {
            place[last] = startOf(along, last) + i;
            place[across] = startOf(down, across) + j;
            writeVectors(place);
          }
        }
      });
    });
  });
}

}  // namespace

bool emitCpuTransposes(JobView& view, TasksOp tasks) {
  std::vector<Transpose> transposes;
  for (Operation& op : *tasks.getBody()) {
    if (isa<ContractOp>(op)) continue;
    auto write = dyn_cast<WriteOp>(op);
    const auto transpose = write ? transposeOf(write, tasks.getWidth(), view.target().getLanes()) : std::nullopt;
    if (!transpose) return false;
    transposes.push_back(*transpose);
  }
  view.forEachRow([&](Int row) {
    for (const Transpose& transpose : transposes) writeTranspose(view, transpose, row);
  });
  return true;
}

}  // namespace rnnc::lower
