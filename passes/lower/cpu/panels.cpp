#include "passes/lower/cpu/panels.h"

#include "passes/lower/cpu/registers.h"
#include "support/abi/task_graph.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using schedule::TiledContraction;

// A panel stays in L1 while the rows pass by.
constexpr int64_t kPanelFloats = 6 << 10;
// The last axes are written out up to this many loads, so that their masks are made once.
constexpr int64_t kMostUnrolled = 9;

class PanelWriter {
 public:
  PanelWriter(Emitter& emit, const TiledContraction& tiled, const PanelPlan& plan, const Factor& operand,
              ArrayRef<Int> place, Int count, Value memory)
      : emit_(emit),
        tiled_(tiled),
        contraction_(tiled.contraction),
        plan_(plan),
        operand_(operand),
        start_(place),
        place_(place),
        count_(count),
        memory_(memory),
        type_(VectorType::get({plan.lanes}, emit.getF32Type())) {}

  void write(Int column) {
    const Int columns = min(tiled_.columns() - column, plan_.width());
    emit_.loop("vector", 0, columns, plan_.lanes, [&](Int at) {
      const Int end = column + min(at + plan_.lanes, columns);
      plan_.transposes ? transposeVector(column + at, end, at) : copyVector(column + at, end, at);
    });
  }

 private:
  /// Sets the column axes before `end` to the place with that number.
  void moveTo(Int number, size_t end) {
    for (size_t axis = end; axis-- > tiled_.firstColumnAxis; number = number / contraction_.axes[axis]) {
      place_[axis] = axis > tiled_.firstColumnAxis ? number % contraction_.axes[axis] : number;
    }
  }

  /// Calls `body` with the number of each term, or of every `lastStep`th on the last axis.
  void forEachTerm(int64_t lastStep, Emitter::Body body, size_t level = 0, Int term = 0) {
    if (level == plan_.inside.size()) return body(term);
    auto stepOf = [&](size_t i) { return i + 1 == plan_.inside.size() ? lastStep : 1; };
    const size_t axis = plan_.inside[level];
    const Int count = level == 0 ? count_ : contraction_.axes[axis];
    auto visit = [&](Int at) {
      place_[axis] = start_[axis] + at;
      forEachTerm(lastStep, body, level + 1, term * count + at);
    };
    int64_t loads = count.isKnown() ? ceilDiv(count.number(), stepOf(level)) : kMostUnrolled + 1;
    for (size_t i = level + 1; i < plan_.inside.size(); ++i)
      loads *= ceilDiv(contraction_.axes[plan_.inside[i]], stepOf(i));
    if (loads > kMostUnrolled) return void(emit_.loop("term", 0, count, stepOf(level), visit));
    for (int64_t at = 0; at < count.number(); at += stepOf(level)) visit(at);
  }

  Value loadChecked(const Lanes& lanes, Value wanted) {
    Value exists = emit_.both(wanted, operand_.inside(place_, lanes));
    if (const Value shared = hasSharedTerm(emit_, contraction_, place_, lanes)) {
      exists = emit_.both(
          exists, vector::BroadcastOp::create(emit_, VectorType::get({plan_.lanes}, emit_.getI1Type()), shared));
    }
    return emit_.select(exists, operand_.load(place_, lanes, exists), emit_.number(0, type_));
  }

  Value load(Int index) { return vector::LoadOp::create(emit_, type_, memory_, emit_.valueOf(index)); }
  void store(Value value, Int index) { vector::StoreOp::create(emit_, value, memory_, emit_.valueOf(index)); }

  /// Whether a vector along the last column axis has all its terms. Such a one needs no mask, which some CPUs lack.
  Value isInterior(size_t last) {
    SmallVector<Int> least = place_, greatest = place_;
    const Int end = place_[last] + plan_.lanes;
    Value result;
    if (contraction_.axes[last] % plan_.lanes != 0) {
      result = emit_.both(emit_.less(-1, place_[last]), emit_.less(end - 1, contraction_.axes[last]));
    }
    for (const rnn::Coordinate& coordinate : contraction_.accesses[tiled_.ofColumns]) {
      if (!contraction_.hasGaps(coordinate)) continue;
      for (const auto& [axis, step] : coordinate.steps) {
        const bool isInside = llvm::is_contained(plan_.inside, axis);
        least[axis] = isInside ? 0 : place_[axis];
        greatest[axis] = isInside ? contraction_.axes[axis] - 1 : axis == last ? end - 1 : place_[axis];
        if (step < 0) std::swap(least[axis], greatest[axis]);
      }
      result = emit_.both(result, emit_.less(-1, numeratorOf(coordinate, least)));
      result = emit_.both(result, emit_.less(numeratorOf(coordinate, greatest), coordinate.size));
    }
    return result;
  }

  // The columns of a vector may lie on several lines of the last axis. Each line then fills in its own lanes.
  void copyVector(Int first, Int end, Int at) {
    const size_t last = contraction_.kept - 1;
    const int64_t length = contraction_.axes[last];
    const Lanes lanes = Lanes::along(last, plan_.lanes);
    const bool isRagged = length % plan_.lanes != 0;
    auto copyPlain = [&] {
      forEachTerm(1, [&](Int term) { store(operand_.load(place_, lanes, nullptr), term * plan_.width() + at); });
    };
    auto copyChecked = [&] {
      const Value wanted =
          isRagged ? lanesBelow(emit_, lanesFrom(emit_, place_[last], lanes.moves.at(last)), length) : nullptr;
      forEachTerm(1, [&](Int term) {
        const Int index = term * plan_.width() + at;
        store(emit_.select(wanted, loadChecked(lanes, wanted), load(index)), index);
      });
    };
    auto copyLine = [&](Int line) {
      moveTo(line, last);
      place_[last] = first - line * length;
      const bool hasHoles = llvm::any_of(contraction_.accesses[tiled_.ofColumns],
                                         [](const rnn::Coordinate& each) { return each.divisor > 1; });
      hasHoles || length < plan_.lanes ? copyChecked() : emit_.when(isInterior(last), copyPlain, copyChecked);
    };
    if (!isRagged || last == tiled_.firstColumnAxis)
      return copyLine(last == tiled_.firstColumnAxis ? 0 : first / length);
    emit_.loop("line", first / length, (end + (length - 1)) / length, 1, copyLine);
  }

  // Each column is first copied as a row. A vector that runs past the end of its axis is overwritten by the next.
  void transposeVector(Int first, Int end, Int at) {
    const size_t last = plan_.inside.back();
    const int64_t length = contraction_.axes[last];
    const Lanes lanes = Lanes::along(last, plan_.lanes);
    auto startOf = [&](Int lane) { return lane * plan_.columnPitch() + plan_.panelFloats(); };
    emit_.loop("column", first, end, 1, [&](Int column) {
      moveTo(column, contraction_.kept);
      forEachTerm(plan_.lanes, [&](Int term) {
        const Int from = place_[last];
        const bool isWhole = length % plan_.lanes == 0 || (from.isKnown() && from.number() + plan_.lanes <= length);
        const Value wanted =
            isWhole ? nullptr : lanesBelow(emit_, lanesFrom(emit_, from, lanes.moves.at(last)), length);
        store(loadChecked(lanes, wanted), startOf(column - first) + term);
      });
    });
    emit_.loop("term", 0, count_ * (plan_.depth / plan_.chunk), plan_.lanes, [&](Int term) {
      auto vectors = llvm::map_to_vector(llvm::seq(plan_.lanes), [&](int64_t i) { return load(term + startOf(i)); });
      transposeLanes(emit_, vectors);
      const Int corner = term * plan_.width() + at;
      for (int64_t i = 0; i < plan_.lanes; ++i) store(vectors[i], corner + i * plan_.width());
    });
  }

  Emitter& emit_;
  const TiledContraction& tiled_;
  const rnn::Contraction& contraction_;
  const PanelPlan& plan_;
  const Factor& operand_;
  const SmallVector<Int> start_;
  SmallVector<Int> place_;
  const Int count_;
  const Value memory_;
  const VectorType type_;
};

/// The folded axis along which the operand is loaded sooner than along its columns, if any.
std::optional<size_t> transposedAxisOf(const TiledContraction& tiled, TargetAttr target) {
  constexpr double kTransposeCost = 4;
  const rnn::Contraction& contraction = tiled.contraction;
  const int64_t lanes = target.getLanes();
  // Of each vector of the panel, with its store.
  auto costAlong = [&](size_t axis) {
    const int64_t length = contraction.axes[axis];
    const int64_t loads = loadCostOf(contraction.accesses[tiled.ofColumns], Lanes::along(axis, lanes), target);
    const int64_t covered = length % lanes == 0 ? length : length + lanes;
    return static_cast<double>((loads + 1) * covered) / static_cast<double>(length);
  };
  std::optional<size_t> best;
  double least = costAlong(contraction.kept - 1) - kTransposeCost;
  for (size_t axis = contraction.kept; axis < contraction.axes.size(); ++axis) {
    if (costAlong(axis) < least) std::tie(best, least) = std::pair(axis, costAlong(axis));
  }
  return best;
}

}  // namespace

PanelPlan::PanelPlan(const TiledContraction& tiled, TargetAttr target) : lanes(target.getLanes()) {
  const rnn::Contraction& contraction = tiled.contraction;
  const int64_t widest = std::max<int64_t>(1, (target.getRegisters() - 2) / (tasks::kTileRows + 1));
  const int64_t all = ceilDiv(tiled.columns(), lanes);
  vectors = ceilDiv(all, ceilDiv(all, widest));

  // The terms follow the other operand's memory.
  const std::optional<size_t> along = transposedAxisOf(tiled, target);
  transposes = along.has_value();
  outside = llvm::to_vector(llvm::seq(contraction.kept, contraction.axes.size()));
  auto rank = [&](size_t axis) {
    return std::tuple(axis == along, -std::abs(strideOf(contraction.accesses[tiled.ofRows], axis)), axis);
  };
  llvm::sort(outside, [&](size_t a, size_t b) { return rank(a) < rank(b); });

  const int64_t most = kPanelFloats / width();
  depth = 1;
  do {
    inside.insert(inside.begin(), outside.pop_back_val());
    const int64_t length = contraction.axes[inside.front()];
    chunk = ceilDiv(length, ceilDiv(length, most / depth));
    if (chunk < length && transposes && inside.size() == 1) chunk = std::min(roundUp(chunk, lanes), length);
    depth *= chunk;
  } while (!outside.empty() && chunk == contraction.axes[inside.front()] && 2 * depth <= most);
}

void emitPanel(Emitter& emit, const TiledContraction& tiled, const PanelPlan& plan, const Factor& operand,
               ArrayRef<Int> place, Int column, Int count, Value memory) {
  PanelWriter(emit, tiled, plan, operand, place, count, memory).write(column);
}

}  // namespace rnnc::lower
