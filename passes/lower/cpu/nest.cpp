// The loops of tasks that one thread has to itself. They are a matrix, with a segment for each row. A row is updated
// and summed in one pass, with the sums in registers.
#include <bit>

#include "passes/lower/cpu/activations.h"
#include "passes/lower/cpu/job_view.h"
#include "passes/lower/cpu/registers.h"
#include "passes/lower/units.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

// With fewer tiles than this, a test for padding in each costs less than two copies of the code.
constexpr int64_t kTilesWorthTwoCopies = 8;
// Longer runs than this the hardware follows by itself.
constexpr int64_t kMostFetched = 256, kStepsAhead = 2;

class NestWriter {
 public:
  NestWriter(JobView& view, TasksOp tasks, const Span& row, std::optional<bool> isActive)
      : view_(view),
        emit_(view.emitter()),
        tasks_(tasks),
        row_(row),
        isActive_(isActive),
        segment_(tasks.getSegment()),
        tile_(std::min(tasks.getTile().getUnits(), segment_)),
        whole_(segment_ / tile_ * tile_) {}

  void write() {
    const SmallVector<FoldOp> folds = allIn<FoldOp>(tasks_);
    const bool allSumColumns = llvm::all_of(folds, [&](FoldOp fold) {
      return fold.getInner() == segment_ && fold.getCount() == FoldOp(folds.front()).getCount();
    });
    if (!folds.empty() && allSumColumns) return writeColumns(folds);
    writeRows(llvm::filter_to_vector(folds, [](FoldOp fold) { return fold.getInner() == 1; }));
  }

 private:
  Span spanOf(Int unit, int64_t count) const {
    Span span = row_;
    span.unit = unit;
    span.type = VectorType::get({count}, span.type.getElementType());
    return span;
  }

  void writeRows(ArrayRef<FoldOp> folds) {
    emit_.loop("segment", 0, tasks_.segments(), 1, [&](Int segment) {
      const Int first = segment * segment_;
      const SmallVector<Value> sums = sumTiles(folds, tile_, whole_ / tile_, first, tile_);
      for (auto [fold, sum] : llvm::zip(folds, sums)) addToCpuFold(view_, fold, sum, spanOf(first, tile_));
      if (whole_ < segment_) emitCpuUnits(view_, tasks_, spanOf(first + whole_, segment_ - whole_), {isActive_});
    });
  }

  void writeColumns(ArrayRef<FoldOp> folds) {
    const int64_t count = FoldOp(folds.front()).getCount();
    emit_.loop("matrix", 0, tasks_.segments() / count, 1, [&](Int matrix) {
      auto writeColumn = [&](Int column, int64_t units) {
        const Int first = matrix * (count * segment_) + column;
        const SmallVector<Value> sums = sumTiles(folds, units, count, first, segment_);
        for (auto [fold, sum] : llvm::zip(folds, sums)) addToCpuFold(view_, fold, sum, spanOf(first, units));
      };
      emit_.loop("column", 0, whole_, tile_, [&](Int column) { writeColumn(column, tile_); });
      if (whole_ < segment_) writeColumn(whole_, segment_ - whole_);
    });
  }

  /// Does `count` tiles that lie `step` apart, and returns each lane's sum of each fold's terms.
  SmallVector<Value> sumTiles(ArrayRef<FoldOp> folds, int64_t units, int64_t count, Int first, int64_t step) {
    SmallVector<Value> sums(folds.size(), emit_.number(-0.0, VectorType::get({units}, emit_.getF32Type())));
    auto keepsTerms = [&](FoldOp fold, Value terms) {
      const auto index = static_cast<size_t>(llvm::find(folds, fold) - folds.begin());
      if (index < folds.size()) sums[index] = emitFunction(emit_, rnn::Function::Add, {sums[index], terms});
      return index < folds.size();
    };
    auto writeTile = [&](Int tile) {
      emitCpuUnits(view_, tasks_, spanOf(first + tile * step, units), {isActive_, keepsTerms});
    };
    // LLVM would carry a vector of any other length through the loop lane by lane.
    const auto carried = static_cast<int64_t>(std::bit_ceil<uint64_t>(units));
    return resized(foldSums(emit_, 0, count, 1, resized(sums, carried),
                            [&](Int tile, MutableArrayRef<Value> sofar) {
                              sums = resized(sofar, units);
                              writeTile(tile);
                              llvm::copy(resized(sums, carried), sofar.begin());
                            }),
                   units);
  }

  SmallVector<Value> resized(ArrayRef<Value> vectors, int64_t length) {
    return llvm::map_to_vector(vectors, [&](Value vector) -> Value {
      const int64_t given = cast<VectorType>(vector.getType()).getNumElements();
      const auto lanes = llvm::map_to_vector(
          llvm::seq(length), [&](int64_t lane) { return lane < given ? lane : vector::ShuffleOp::kPoisonIndex; });
      return given == length ? vector : vector::ShuffleOp::create(emit_, vector, vector, lanes);
    });
  }

  JobView& view_;
  Emitter& emit_;
  TasksOp tasks_;
  /// Looked up once, since LLVM cannot tell that no store changes the table of rows.
  const Span row_;
  std::optional<bool> isActive_;
  int64_t segment_, tile_, whole_;
};

/// A group takes a few lines from each step of an array, which is no pattern that the hardware foresees.
void fetchAhead(JobView& view, TasksOp tasks, Span span) {
  Emitter& emit = view.emitter();
  span.time = view.job().getDirection() == rnn::Direction::Reverse ? span.time - kStepsAhead : span.time + kStepsAhead;
  DenseSet<std::pair<Value, int64_t>> done;
  auto fetch = [&](Value memory, Start start, int64_t width) {
    auto array = memory.getDefiningOp<ArrayOp>();
    if (!array || array.getRate() != rnn::Rate::Step || array.getPeriod() || width > kMostFetched) return;
    if (!done.insert({memory, start.offset}).second) return;
    const Int first = view.indexIn(array, span, false) + offsetOf(start, view.group());
    for (int64_t at = 0; at < width + kFloatsPerLine / 2; at += kFloatsPerLine) {
      memref::PrefetchOp::create(emit, view.viewOf(array), emit.valueOf(first + std::min(at, width - 1)),
                                 /*isWrite=*/false,
                                 /*localityHint=*/3, /*isDataCache=*/true);
    }
  };
  if (view.job().getGroups() == 1 || view.target().getLanes() == 1) return;
  for (ReadOp read : tasks.getOps<ReadOp>()) {
    fetch(read.getMemory(), {read.getOffset(), read.getStride(), read.getShare()},
          read.getUniform() ? 1 : tasks.getWidth());
  }
  for (WriteOp write : tasks.getOps<WriteOp>())
    fetch(write.getMemory(), {write.getOffset(), write.getStride()}, tasks.getWidth());
  for (ContractOp op : tasks.getOps<ContractOp>()) {
    for (const auto [i, access] : llvm::enumerate(op.getContraction().getAccesses())) {
      fetch(op.getInputs()[i], op.startOf(i), llvm::product_of(access.getShape().asArrayRef()));
    }
  }
}

}  // namespace

void emitCpuNest(JobView& view, TasksOp tasks) {
  view.forEachRow([&](Int row) {
    const Span span = view.spanOf(row, 0, 1);
    fetchAhead(view, tasks, span);
    auto write = [&](std::optional<bool> isActive) { NestWriter(view, tasks, span, isActive).write(); };
    if (tasks.tiles() < kTilesWorthTwoCopies || tasks.getOps<ActiveOp>().empty()) return write({});
    view.emitter().when(isAt(view.emitter(), {}, span.time, span.length), [&] { write(true); }, [&] { write(false); });
  });
}

}  // namespace rnnc::lower
