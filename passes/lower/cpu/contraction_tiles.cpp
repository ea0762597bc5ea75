#include "passes/lower/cpu/contraction_tiles.h"

#include "passes/lower/cpu/activations.h"
#include "passes/lower/cpu/panels.h"
#include "passes/lower/cpu/registers.h"
#include "passes/lower/cpu/shares.h"
#include "passes/lower/units.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using schedule::TiledContraction;

bool rounds(const TiledContraction& tiled, TargetAttr target) {
  return precisionOf(tiled.contraction, target) != Precision::F32;
}

int64_t mostRowsOf(const PanelPlan& plan, TargetAttr target) {
  return std::min(kChains, (target.getRegisters() - 2 - plan.vectors) / plan.vectors);
}

bool isSpread(const TiledContraction& tiled) {
  return tiled.strides.back() > 1 ||
         tiled.strides[tiled.firstColumnAxis] > tiled.size(tiled.firstColumnAxis + 1, tiled.contraction.kept);
}

/// A member's own memory holds a panel, then a tile's sums if their columns are spread out, and past this any rounded
/// copy of the rows.
int64_t panelFloatsOf(const TiledContraction& tiled, TargetAttr target) {
  int64_t floats = 0;
  for (const TiledContraction& phase : tiled.phases()) {
    const PanelPlan plan(phase, target);
    floats = std::max(floats, plan.floats() + (isSpread(phase) ? mostRowsOf(plan, target) * plan.width() : 0));
  }
  return floats;
}

/// The operand that has the rows, or its rounded copy.
struct Rows {
  Value memory;
  Int first;
  /// Whether it can be multiplied by gaps. Null is true.
  Value fits = {};
};

Rows prepareRows(JobView& view, ContractOp op, const TiledContraction& tiled, Value own, const Span& span) {
  Emitter& emit = view.emitter();
  const TargetAttr target = view.target();
  const Factor operand(view, op, tiled.contraction, tiled.ofRows, span);
  const bool copies = rounds(tiled, target), hasGaps = tiled.contraction.hasGaps();
  Rows rows = copies ? Rows{own, panelFloatsOf(tiled, target)} : Rows{operand.memory(), operand.first()};
  if (!copies && !hasGaps) return rows;

  const int64_t count = elementsOf(tiled.contraction.accesses[tiled.ofRows]);
  const int64_t piece = std::min(4 * target.getLanes(), count);
  const auto type = VectorType::get({piece}, emit.getF32Type());
  // The last piece overlaps the one before. As integers, magnitudes have the same order, with NaNs above infinity.
  const Value largest = emit.fold(0, count, piece, integers(emit, type, 0), [&](Int at, Value sofar) -> Value {
    if (count % piece != 0) at = min(at, count - piece);
    Value floats = vector::LoadOp::create(emit, type, operand.memory(), emit.valueOf(operand.first() + at));
    floats = emitRound(emit, precisionOf(tiled.contraction, target), floats);
    if (copies) vector::StoreOp::create(emit, floats, own, emit.valueOf(rows.first + at));
    const Value bits = arith::BitcastOp::create(emit, sofar.getType(), floats);
    return arith::MaxSIOp::create(emit, sofar, arith::AndIOp::create(emit, bits, integers(emit, type, INT32_MAX)));
  });
  if (!hasGaps) return rows;
  constexpr int32_t kInfinity = 0x7f800000;
  rows.fits = arith::CmpIOp::create(emit, arith::CmpIPredicate::slt,
                                    vector::ReductionOp::create(emit, vector::CombiningKind::MAXSI, largest),
                                    integers(emit, emit.getI32Type(), kInfinity));
  return rows;
}

class TileWriter {
 public:
  TileWriter(JobView& view, TasksOp tasks, const TiledContraction& tiled, Value own, const Rows& rows)
      : view_(view),
        emit_(view.emitter()),
        target_(view.target()),
        op_(cast<ContractOp>(tasks.getBody()->front())),
        write_(cast<WriteOp>(tasks.getBody()->back())),
        tiled_(tiled),
        contraction_(tiled.contraction),
        ofRows_(contraction_.accesses[tiled.ofRows]),
        plan_(tiled, target_),
        own_(own),
        result_(view.viewOf(write_.getMemory())),
        rows_(rows),
        type_(VectorType::get({plan_.lanes}, emit_.getF32Type())),
        place_(contraction_.axes.size()) {}

  // A block of terms comes outermost, so that its part of the rows stays in a near cache for all the panels.
  void write(const Span& span) {
    const Factor columns(view_, op_, contraction_, tiled_.ofColumns, span);
    resultStart_ = view_.indexIn(write_.getMemory(), span, true) + offsetOf(write_, view_.group()) + tiled_.offset;
    const size_t chunked = plan_.inside.front();
    const int64_t length = contraction_.axes[chunked], chunks = ceilDiv(length, plan_.chunk);
    const int64_t panels = ceilDiv(tiled_.columns(), plan_.width());
    const int64_t tiles = ceilDiv(tiled_.rows(), mostRowsOf(plan_, target_));
    auto others = llvm::to_vector(llvm::seq(tiled_.firstColumnAxis));
    llvm::erase(others, tiled_.rowAxis);

    emit_.loop("block", 0, sizeOf(plan_.outside) * chunks, 1, [&](Int block) {
      isFirstBlock_ = emit_.equal(block, 0);
      moveTo(place_, block / chunks, plan_.outside);
      place_[chunked] = block % chunks * plan_.chunk;
      const Int count = length % plan_.chunk == 0 ? plan_.chunk : min(length - place_[chunked], plan_.chunk);
      findRuns(count);
      forEachShare(emit_, view_.team(), sizeOf(others) * panels, tiles, [&](Int line, Int begin, Int end) {
        moveTo(place_, line / panels, others);
        const Int panel = line % panels, column = panel * plan_.width();
        emitPanel(emit_, tiled_, plan_, columns, place_, column, count, own_);
        const int64_t last = tiled_.columns() - (panels - 1) * plan_.width();
        auto of = [&](int64_t width) { return [=, this] { multiplyPanel(column, width, tiles, begin, end); }; };
        if (panels == 1 || last == plan_.width()) return of(last)();
        emit_.when(emit_.less(panel, panels - 1), of(plan_.width()), of(last));
      });
    });
  }

 private:
  using Sums = SmallVector<Value>;

  /// Terms whose elements in the operand of the rows are evenly spaced.
  struct Run {
    Int length;
    int64_t stride, terms;
  };

  /// Sets `axes` to the place with that number.
  void moveTo(MutableArrayRef<Int> place, Int number, ArrayRef<size_t> axes) const {
    for (const size_t axis : llvm::reverse(axes)) {
      place[axis] = axis == axes.front() ? number : number % contraction_.axes[axis];
      number = number / contraction_.axes[axis];
    }
  }

  int64_t sizeOf(ArrayRef<size_t> axes) const {
    return llvm::product_of(llvm::map_range(axes, [&](size_t axis) { return contraction_.axes[axis]; }));
  }

  void findRuns(Int count) {
    runs_.clear();
    int64_t terms = 1;
    for (const size_t axis : llvm::reverse(plan_.inside)) {
      const Int length = axis == plan_.inside.front() ? count : contraction_.axes[axis];
      const int64_t stride = strideOf(ofRows_, axis);
      if (!runs_.empty() && (runs_.back().length * runs_.back().stride).is(stride)) {
        runs_.back().length = runs_.back().length * length;
      } else {
        runs_.push_back({length, stride, terms});
      }
      terms *= contraction_.axes[axis];
    }
  }

  // The tiles differ by at most one row, so that none is too short to fill the pipes.
  void multiplyPanel(Int column, int64_t width, int64_t tiles, Int begin, Int end) {
    const int64_t rows = tiled_.rows() / tiles, longer = tiled_.rows() % tiles;
    if (longer > 0) {
      emit_.loop("tile", begin, min(end, longer), 1,
                 [&](Int tile) { writeTile(tile * (rows + 1), rows + 1, column, width); });
      begin = max(begin, longer);
    }
    emit_.loop("tile", begin, end, 1, [&](Int tile) { writeTile(tile * rows + longer, rows, column, width); });
  }

  Int indexInResult(ArrayRef<Int> place) const {
    Int index = resultStart_;
    for (const auto [at, stride] : llvm::zip(place, tiled_.strides)) index = index + at * stride;
    return index;
  }

  void writeTile(Int firstRow, int64_t rows, Int column, int64_t width) {
    SmallVector<Int> place = place_;
    place[tiled_.rowAxis] = firstRow;
    const Int corner = indexInResult(place) + column;
    const int64_t pitch = tiled_.strides[tiled_.rowAxis], vectors = ceilDiv(width, plan_.lanes);
    for (int64_t row = 0; row < rows && plan_.lanes > 1 && !isSpread(tiled_); ++row) {
      for (int64_t last = width - 1; last >= 0; last -= kFloatsPerLine) {
        memref::PrefetchOp::create(emit_, result_, emit_.valueOf(corner + (row * pitch + last)), /*isWrite=*/false,
                                   /*localityHint=*/3, /*isDataCache=*/true);
      }
    }
    Sums sums(rows * vectors, emit_.number(identityOf(contraction_), type_));
    addRuns(runs_, sums, vectors, rows_.first + indexOfTerm(ofRows_, place), 0);
    if (isSpread(tiled_)) return spread(sums, rows, place, column, width);
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const int64_t at = i % vectors * plan_.lanes;
      storeSum(vector::ShuffleOp::create(emit_, sums[i], sums[i], progression(std::min(plan_.lanes, width - at))),
               corner + (i / vectors * pitch + at));
    }
  }

  void spread(ArrayRef<Value> sums, int64_t rows, MutableArrayRef<Int> place, Int column, int64_t width) {
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      vector::StoreOp::create(emit_, sums[i], own_, emit_.valueOf(plan_.floats() + i * plan_.lanes));
    }
    emit_.loop("column", 0, width, 1, [&](Int at) {
      moveTo(place, column + at, llvm::to_vector(llvm::seq(tiled_.firstColumnAxis, contraction_.kept)));
      const Int first = indexInResult(place);
      for (int64_t row = 0; row < rows; ++row) {
        const Value sum = emit_.load(own_, at + (plan_.floats() + row * roundUp(width, plan_.lanes)));
        storeSum(vector::BroadcastOp::create(emit_, VectorType::get({1}, sum.getType()), sum),
                 first + row * tiled_.strides[tiled_.rowAxis]);
      }
    });
  }

  void storeSum(Value sum, Int index) {
    if (isFirstBlock_) {
      const Value before =
          vector::LoadOp::create(emit_, cast<VectorType>(sum.getType()), result_, emit_.valueOf(index));
      sum = emit_.select(isFirstBlock_, sum, arith::AddFOp::create(emit_, before, sum));
    }
    vector::StoreOp::create(emit_, sum, result_, emit_.valueOf(index));
  }

  /// `element` is in the operand of the rows, and `term` in the panel.
  void addRuns(ArrayRef<Run> runs, MutableArrayRef<Value> sums, int64_t vectors, Int element, Int term) {
    const Run& run = runs.back();
    auto addSome = [&](Int begin, Int end, int64_t step) {
      const auto body = [&](Int at, MutableArrayRef<Value> sofar) {
        const Int from = element + at * run.stride, to = term + at * run.terms;
        runs.size() > 1 ? addRuns(runs.drop_back(), sofar, vectors, from, to)
                        : addTerms(sofar, vectors, from, run.stride, to, step);
      };
      llvm::copy(foldSums(emit_, begin, end, step, sums, body), sums.begin());
    };
    if (runs.size() > 1) return addSome(0, run.length, 1);
    const int64_t unroll = std::clamp<int64_t>(groupFmasPerIteration(target_) / std::ssize(sums), 1, kChains);
    if (run.length.isKnown() && run.length.number() < 2 * unroll) return addSome(0, run.length, run.length.number());
    const Int whole = run.length / unroll * unroll;
    addSome(0, whole, unroll);
    addSome(whole, run.length, 1);
  }

  void addTerms(MutableArrayRef<Value> sums, int64_t vectors, Int element, int64_t stride, Int term, int64_t count) {
    const int64_t rowStride = strideOf(ofRows_, tiled_.rowAxis);
    const Int first = term * plan_.width();
    for (int64_t i = 0; i < count; ++i) {
      const auto columns = llvm::map_to_vector(llvm::seq(vectors), [&](int64_t v) -> Value {
        return vector::LoadOp::create(emit_, type_, own_, emit_.valueOf(first + (i * plan_.width() + v * plan_.lanes)));
      });
      for (int64_t row = 0; row < std::ssize(sums) / vectors; ++row) {
        const Value factor = vector::BroadcastOp::create(
            emit_, type_, emit_.load(rows_.memory, element + (i * stride + row * rowStride)));
        for (int64_t v = 0; v < vectors; ++v) {
          sums[row * vectors + v] = vector::FMAOp::create(emit_, columns[v], factor, sums[row * vectors + v]);
        }
      }
    }
  }

  JobView& view_;
  Emitter& emit_;
  TargetAttr target_;
  ContractOp op_;
  WriteOp write_;
  const TiledContraction& tiled_;
  const rnn::Contraction& contraction_;
  const rnn::Access& ofRows_;
  const PanelPlan plan_;
  const Value own_, result_;
  const Rows& rows_;
  const VectorType type_;
  Int resultStart_;
  /// Of the block and the panel in hand. The runs have the fastest first, and a null `isFirstBlock_` is true.
  SmallVector<Int> place_;
  SmallVector<Run> runs_;
  Value isFirstBlock_;
};

}  // namespace

int64_t ownBytesOf(const TiledContraction& tiled, TargetAttr target) {
  const int64_t copy = rounds(tiled, target) ? elementsOf(tiled.contraction.accesses[tiled.ofRows]) : 0;
  return 4 * (panelFloatsOf(tiled, target) + copy);
}

void emitCpuContractionTiles(JobView& view, TasksOp tasks, const TiledContraction& tiled, Emitter::Body termByTerm) {
  Emitter& emit = view.emitter();
  auto op = cast<ContractOp>(tasks.getBody()->front());
  const Value own = emit.view(view.ownAddress(op, view.team().member), emit.getF32Type());
  auto array = op.getInputs()[tiled.ofRows].getDefiningOp<ArrayOp>();
  std::optional<Rows> shared;
  if (array && array.getRate() == rnn::Rate::Constant) shared = prepareRows(view, op, tiled, own, view.spanOf(0, 0, 1));
  view.forEachRow([&](Int row) {
    const Span span = view.spanOf(row, 0, 1);
    const Rows rows = shared ? *shared : prepareRows(view, op, tiled, own, span);
    auto multiply = [&] {
      for (const TiledContraction& phase : tiled.phases()) TileWriter(view, tasks, phase, own, rows).write(span);
    };
    emit.when(rows.fits, multiply, [&] { termByTerm(row); });
  });
}

}  // namespace rnnc::lower
