// The loops of tasks that one thread has to itself. They are a matrix, with a segment for each row. A row is updated
// and summed in one pass, with the sums in registers.
#include "passes/lower/cpu/activations.h"
#include "passes/lower/cpu/job_view.h"
#include "passes/lower/units.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

// With fewer tiles than this, a test for padding in each costs less than two copies of the code.
constexpr int64_t kTilesWorthTwoCopies = 8;

class NestWriter {
 public:
  NestWriter(JobView& view, TasksOp tasks, Int row, std::optional<bool> isActive)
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
  void writeRows(ArrayRef<FoldOp> folds) {
    emit_.loop("segment", 0, tasks_.segments(), 1, [&](Int segment) {
      const Int first = segment * segment_;
      const SmallVector<Value> sums = sumTiles(folds, tile_, whole_ / tile_, first, tile_);
      for (auto [fold, sum] : llvm::zip(folds, sums)) addToCpuFold(view_, fold, sum, view_.spanOf(row_, first, tile_));
      if (whole_ < segment_)
        emitCpuUnits(view_, tasks_, view_.spanOf(row_, first + whole_, segment_ - whole_), {isActive_});
    });
  }

  void writeColumns(ArrayRef<FoldOp> folds) {
    const int64_t count = FoldOp(folds.front()).getCount();
    emit_.loop("matrix", 0, tasks_.segments() / count, 1, [&](Int matrix) {
      auto writeColumn = [&](Int column, int64_t units) {
        const Int first = matrix * (count * segment_) + column;
        const SmallVector<Value> sums = sumTiles(folds, units, count, first, segment_);
        for (auto [fold, sum] : llvm::zip(folds, sums))
          addToCpuFold(view_, fold, sum, view_.spanOf(row_, first, units));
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
      emitCpuUnits(view_, tasks_, view_.spanOf(row_, first + tile * step, units), {isActive_, keepsTerms});
    };
    if (count == 1) {
      writeTile(0);
      return sums;
    }
    return scf::ForOp::create(emit_, emit_.valueOf(0), emit_.valueOf(count), emit_.valueOf(1), SmallVector<Value>(sums),
                              [&](OpBuilder&, Location, Value tile, ValueRange sofar) {
                                sums = sofar;
                                writeTile(emit_.wrap(tile));
                                scf::YieldOp::create(emit_, sums);
                              })
        .getResults();
  }

  JobView& view_;
  Emitter& emit_;
  TasksOp tasks_;
  Int row_;
  std::optional<bool> isActive_;
  int64_t segment_, tile_, whole_;
};

}  // namespace

void emitCpuNest(JobView& view, TasksOp tasks) {
  view.forEachRow([&](Int row) {
    auto write = [&](std::optional<bool> isActive) { NestWriter(view, tasks, row, isActive).write(); };
    if (tasks.tiles() < kTilesWorthTwoCopies || tasks.getOps<ActiveOp>().empty()) return write({});
    const Span span = view.spanOf(row, 0, 1);
    view.emitter().when(isAt(view.emitter(), {}, span.time, span.length), [&] { write(true); }, [&] { write(false); });
  });
}

}  // namespace rnnc::lower
