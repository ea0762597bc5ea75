// Vectors run along the result's last axis. The folded axes that can lead out of the operand are its taps, and are
// written out, so the lanes that lack a term are known here. They multiply whatever lies near, and get their old sums
// back once the tap is done.
#include "passes/lower/cpu/direct_tiles.h"

#include <bit>

#include "passes/lower/cpu/factors.h"
#include "passes/lower/cpu/registers.h"
#include "passes/lower/cpu/shares.h"
#include "passes/lower/units.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using schedule::TiledContraction;
using Axes = SmallVector<size_t>;

constexpr int64_t kCachedFloats = 8 << 10;
constexpr int64_t kMostUnrolledTerms = 4;

int64_t sizeOf(const rnn::Contraction& contraction, ArrayRef<size_t> axes) {
  return llvm::product_of(llvm::map_range(axes, [&](size_t axis) { return contraction.axes[axis]; }));
}

class DirectWriter {
 public:
  DirectWriter(JobView& view, TasksOp tasks, const TiledContraction& tiled, const Span& span)
      : view_(view),
        emit_(view.emitter()),
        op_(cast<ContractOp>(tasks.getBody()->front())),
        tiled_(tiled),
        contraction_(tiled.contraction),
        ofRows_(contraction_.accesses[tiled.ofRows]),
        ofColumns_(contraction_.accesses[tiled.ofColumns]),
        rows_(view, op_, contraction_, tiled.ofRows, span),
        columns_(view, op_, contraction_, tiled.ofColumns, span),
        last_(contraction_.kept - 1),
        length_(contraction_.axes[last_]),
        lanes_(std::min(view.target().getLanes(), static_cast<int64_t>(std::bit_floor<uint64_t>(length_)))),
        type_(VectorType::get({lanes_}, emit_.getF32Type())),
        taps_(*tiled.taps()),
        place_(contraction_.axes.size()) {
    auto write = cast<WriteOp>(tasks.getBody()->back());
    result_ = view.viewOf(write.getMemory());
    resultStart_ = view.indexIn(write.getMemory(), span, true) + offsetOf(write, view.group()) + tiled.offset;
    for (size_t axis = 0; axis < contraction_.axes.size(); ++axis) {
      if (axis == last_ || axis == tiled.rowAxis || llvm::is_contained(taps_, axis)) continue;
      (axis < last_ ? outer_ : folded_).push_back(axis);
    }
    chooseTile();
  }

  // A tile at a ragged end overlaps the one before, so the same member has both.
  void write() {
    const int64_t rows = tiled_.rows(), tiles = rows / tileRows_;
    forEachShare(emit_, view_.team(), sizeOf(contraction_, outer_), tiles, [&](Int line, Int begin, Int end) {
      moveTo(line, outer_);
      if (rows % tileRows_ != 0) end = end + end / tiles;
      for (const Strips& strips : findStrips()) {
        const int64_t step = std::ssize(strips.starts) * lanes_;
        emit_.loop("strip", 0, strips.count * step, step, [&](Int column) {
          place_[last_] = column;
          emit_.loop("tile", begin, end, 1, [&](Int tile) {
            place_[tiled_.rowAxis] = rows % tileRows_ == 0 ? tile * tileRows_ : min(tile * tileRows_, rows - tileRows_);
            writeTile(strips);
          });
        });
      }
    });
  }

 private:
  using Sums = SmallVector<Value>;
  using Numbers = SmallVector<int64_t>;

  /// Columns of tiles that lie side by side and have the same code.
  struct Strips {
    /// Of the first one's vectors.
    Numbers starts;
    /// For each tap and each vector, the lanes that have a term.
    SmallVector<Numbers> lanes = {};
    int64_t count = 1;
  };

  // The cost is in half cycles of a core with two FMA pipes and two loads a cycle.
  void chooseTile() {
    const int64_t all = ceilDiv(length_, lanes_), loads = std::abs(strideOf(ofColumns_, last_));
    const int64_t registers = view_.target().getRegisters() - (loads > 1 || !taps_.empty() ? 2 : 1);
    int64_t least = INT64_MAX;
    for (int64_t rows = 1; rows <= std::min(tiled_.rows(), kChains); ++rows) {
      for (int64_t vectors = 1; vectors <= all && rows * vectors + std::min(rows, vectors) <= registers; ++vectors) {
        const auto costOf = [&](int64_t count) {
          return std::max({(rows + 2 * (loads - 1)) * count, rows + count * loads + 2, kChains}) + 1;
        };
        const int64_t cost = ceilDiv(tiled_.rows(), rows) *
                             (all / vectors * costOf(vectors) + (all % vectors ? costOf(all % vectors) : 0));
        if (cost <= least) std::tie(least, tileRows_, tileVectors_) = std::tuple(cost, rows, vectors);
      }
    }
  }

  void moveTo(Int number, ArrayRef<size_t> axes) {
    for (const size_t axis : llvm::reverse(axes)) {
      place_[axis] = axis == axes.front() ? number : number % contraction_.axes[axis];
      number = number / contraction_.axes[axis];
    }
  }

  Numbers lanesWithTerms(int64_t start) {
    SmallVector<Int> place = place_;
    return llvm::filter_to_vector(llvm::seq(lanes_), [&](int64_t lane) {
      place[last_] = start + lane;
      return llvm::all_of(ofColumns_, [&](const rnn::Coordinate& each) {
        if (!contraction_.hasGaps(each)) return true;
        const int64_t at = numeratorOf(each, place).number();
        return at >= 0 && at < each.size;
      });
    });
  }

  // The last vector overlaps the one before, rather than run past the end.
  SmallVector<Strips> findStrips() {
    SmallVector<Strips> all;
    for (int64_t first = 0; first < length_; first += tileVectors_ * lanes_) {
      Strips next;
      for (int64_t at = first; at < std::min(first + tileVectors_ * lanes_, length_); at += lanes_)
        next.starts.push_back(std::min(at, length_ - lanes_));
      for (int64_t tap = 0; tap < sizeOf(contraction_, taps_); ++tap) {
        moveTo(tap, taps_);
        for (const int64_t start : next.starts) next.lanes.push_back(lanesWithTerms(start));
      }
      const bool isWhole = first + tileVectors_ * lanes_ <= length_;
      !all.empty() && isWhole&& all.back().lanes == next.lanes ? void(++all.back().count) : all.push_back(next);
    }
    return all;
  }

  void writeTile(const Strips& strips) {
    const int64_t vectors = std::ssize(strips.starts);
    Sums sums(tileRows_ * vectors, emit_.number(identityOf(contraction_), type_));
    for (int64_t tap = 0; tap < sizeOf(contraction_, taps_); ++tap) {
      moveTo(tap, taps_);
      const ArrayRef<Numbers> lanes = ArrayRef(strips.lanes).slice(tap * vectors, vectors);
      if (llvm::all_of(lanes, [](const Numbers& each) { return each.empty(); })) continue;
      Sums added = sums;
      fold(folded_, added, [&](MutableArrayRef<Value> sofar) { addTerm(sofar, strips, lanes); });
      for (int64_t i = 0; i < std::ssize(sums); ++i) sums[i] = blendLanes(emit_, sums[i], added[i], lanes[i % vectors]);
    }
    store(sums, strips.starts);
  }

  void fold(ArrayRef<size_t> axes, MutableArrayRef<Value> sums, function_ref<void(MutableArrayRef<Value>)> body) {
    if (axes.empty()) return body(sums);
    const auto turn = [&](Int at, MutableArrayRef<Value> sofar) {
      place_[axes.front()] = at;
      fold(axes.drop_front(), sofar, body);
    };
    const int64_t length = contraction_.axes[axes.front()];
    if (sizeOf(contraction_, axes) > kMostUnrolledTerms)
      return void(llvm::copy(foldSums(emit_, 0, length, 1, sums, turn), sums.begin()));
    for (int64_t at = 0; at < length; ++at) turn(at, sums);
  }

  /// The shorter side of the tile is held in registers while the longer passes.
  void addTerm(MutableArrayRef<Value> sums, const Strips& strips, ArrayRef<Numbers> lanes) {
    const int64_t vectors = std::ssize(lanes);
    const Int inRows = rows_.first() + indexOfTerm(ofRows_, place_);
    Sums factors(tileRows_), columns(vectors);
    for (int64_t i = 0; i < tileRows_ * vectors; ++i) {
      const int64_t row = tileRows_ < vectors ? i % tileRows_ : i / vectors;
      const int64_t v = tileRows_ < vectors ? i / tileRows_ : i % vectors;
      if (lanes[v].empty()) continue;
      if (!columns[v]) columns[v] = loadColumns(strips, strips.starts[v], lanes[v]);
      if (!factors[row]) {
        factors[row] = vector::BroadcastOp::create(
            emit_, type_, emit_.load(rows_.memory(), inRows + row * strideOf(ofRows_, tiled_.rowAxis)));
      }
      sums[row * vectors + v] = vector::FMAOp::create(emit_, columns[v], factors[row], sums[row * vectors + v]);
    }
  }

  /// The distances from the place in hand that stay inside the operand, wherever the loops are.
  std::pair<int64_t, int64_t> roomAround(const Strips& strips) const {
    SmallVector<Int> corner(place_.size());
    for (const size_t axis : taps_) corner[axis] = place_[axis];
    int64_t least = indexOfTerm(ofColumns_, corner).number(), greatest = least;
    const auto reach = [&](size_t axis, int64_t distance) {
      const int64_t stride = strideOf(ofColumns_, axis);
      (stride < 0 ? least : greatest) += stride * distance;
    };
    for (const size_t axis : llvm::concat<const size_t>(outer_, folded_)) reach(axis, contraction_.axes[axis] - 1);
    reach(last_, (strips.count - 1) * std::ssize(strips.starts) * lanes_);
    return {-least, elementsOf(ofColumns_) - greatest};
  }

  Value loadColumns(const Strips& strips, int64_t start, ArrayRef<int64_t> lanes) {
    const auto [begin, end] = roomAround(strips);
    const int64_t stride = strideOf(ofColumns_, last_), size = std::min(lanes_, end - begin);
    const Int index = columns_.first() + indexOfTerm(ofColumns_, place_);
    Value result;
    for (int64_t window = start * stride; !lanes.empty(); window += size) {
      const int64_t first = std::clamp(window, begin, end - size);
      const auto here = lanes.take_while([&](int64_t lane) { return (start + lane) * stride < first + size; });
      if (here.empty()) continue;
      Numbers sources(lanes_, vector::ShuffleOp::kPoisonIndex);
      for (const int64_t lane : here) sources[lane] = (start + lane) * stride - first;
      Value loaded = vector::LoadOp::create(emit_, VectorType::get({size}, emit_.getF32Type()), columns_.memory(),
                                            emit_.valueOf(index + first));
      loaded = vector::ShuffleOp::create(emit_, loaded, loaded, sources);
      result = result ? blendLanes(emit_, result, loaded, here) : loaded;
      lanes = lanes.drop_front(here.size());
    }
    return result;
  }

  void store(ArrayRef<Value> sums, ArrayRef<int64_t> starts) {
    Int corner = resultStart_;
    for (const auto [at, stride] : llvm::zip(place_, tiled_.strides)) corner = corner + at * stride;
    const int64_t vectors = std::ssize(starts), pitch = tiled_.strides[tiled_.rowAxis], spacing = tiled_.strides.back();
    if (spacing == 1) {
      for (int64_t i = 0; i < std::ssize(sums); ++i)
        view_.store(sums[i], result_, corner + (i / vectors * pitch + starts[i % vectors]));
      return;
    }
    const Value own = emit_.view(view_.ownAddress(op_, view_.team().member), emit_.getF32Type());
    for (int64_t i = 0; i < std::ssize(sums); ++i)
      view_.store(sums[i], own, i / vectors * vectors * lanes_ + starts[i % vectors] - starts.front());
    emit_.loop("column", starts.front(), starts.back() + lanes_, 1, [&](Int at) {
      for (int64_t row = 0; row < tileRows_; ++row) {
        emit_.store(emit_.load(own, at + (row * vectors * lanes_ - starts.front())), result_,
                    corner + at * spacing + row * pitch);
      }
    });
  }

  JobView& view_;
  Emitter& emit_;
  ContractOp op_;
  const TiledContraction& tiled_;
  const rnn::Contraction& contraction_;
  const rnn::Access &ofRows_, &ofColumns_;
  const Factor rows_, columns_;
  const size_t last_;
  const int64_t length_, lanes_;
  const VectorType type_;
  /// With the rows and the last, these are all the axes.
  Axes taps_, outer_, folded_;
  int64_t tileRows_ = 1, tileVectors_ = 1;
  Value result_;
  Int resultStart_;
  /// Of the tile in hand, but that on the last axis it counts from the first of its strips.
  SmallVector<Int> place_;
};

}  // namespace

bool hasDirectTiles(const TiledContraction& tiled, TargetAttr target) {
  if (precisionOf(tiled.contraction, target) != Precision::F32) return false;
  return llvm::all_of(tiled.phases(), [&](const TiledContraction& phase) {
    const rnn::Contraction& contraction = phase.contraction;
    const rnn::Access& access = contraction.accesses[phase.ofColumns];
    const int64_t length = contraction.axes[contraction.kept - 1], stride = strideOf(access, contraction.kept - 1);
    // A panel fills its vectors from several short lines.
    const bool fillsVectors = length == phase.columns() || 4 * roundUp(length, target.getLanes()) <= 5 * length;
    const bool staysNear = elementsOf(access) <= kCachedFloats || phase.rows() < 4;
    // Many rows would each shuffle what a panel shuffles once.
    const bool loadsQuickly = stride == 1 || (stride == 2 && phase.rows() <= kChains);
    return phase.taps() && loadsQuickly && fillsVectors && staysNear;
  });
}

void emitCpuDirectTiles(JobView& view, TasksOp tasks, const TiledContraction& tiled) {
  view.forEachRow([&](Int row) {
    const Span span = view.spanOf(row, 0, 1);
    for (const TiledContraction& phase : tiled.phases()) DirectWriter(view, tasks, phase, span).write();
  });
}

}  // namespace rnnc::lower
