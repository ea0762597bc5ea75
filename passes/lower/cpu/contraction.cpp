// A contraction among a task's element-wise work. Either the lanes of a vector are the units, or a few units at a time
// each have a vector of their own along a folded axis, whichever needs fewer loads.
#include "passes/lower/cpu/contraction.h"

#include <bit>
#include <numeric>

#include "passes/lower/cpu/activations.h"
#include "passes/lower/cpu/factors.h"
#include "passes/lower/cpu/registers.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

// A vector's sum has no more parts than this, and an axis this short is written out.
constexpr int64_t kMostWays = 4;

/// A number that divides an index, whatever the loops around it have reached.
int64_t divisorOf(Value index) {
  if (const std::optional<int64_t> number = getConstantIntValue(index)) return std::abs(*number);
  if (scf::ForOp loop = scf::getForInductionVarOwner(index)) {
    return std::gcd(divisorOf(loop.getLowerBound()), divisorOf(loop.getStep()));
  }
  Operation* op = index.getDefiningOp();
  if (!isa_and_nonnull<arith::MulIOp, arith::AddIOp, arith::SubIOp>(op)) return 1;
  const int64_t a = divisorOf(op->getOperand(0)), b = divisorOf(op->getOperand(1));
  return isa<arith::MulIOp>(op) ? a * b : std::gcd(a, b);
}

class ContractionWriter {
 public:
  ContractionWriter(JobView& view, ContractOp op, const Span& span)
      : emit_(view.emitter()),
        target_(view.target()),
        op_(op),
        contraction_(rnn::Contraction::of(op.getContraction())),
        first_((op.getUniform() ? 0 : span.unit) + op.getOffset()),
        count_(op.getUniform() ? 1 : span.type.getNumElements()) {
    for (size_t input = 0; input < op.getInputs().size(); ++input) {
      factors_.emplace_back(view, op, contraction_, input, span);
    }
  }

  Value write() {
    Place place = placeOfElement(contraction_, first_);
    const std::optional<Lanes> units = lanesOfUnits(place);
    const auto [own, cost] = lanesOfOneUnit();
    Value result;
    if (units && costOf(*units) * op_.terms() <= cost * count_) {
      result = foldTogether(place, *units);
    } else {
      const bool isOnOneAxis = units && !first_.isKnown() && units->moves.size() == 1;
      result = foldApart(own, [&](Int unit) {
        if (!isOnOneAxis) return placeOfElement(contraction_, first_ + unit);
        Place moved = place;
        const size_t axis = units->moves.begin()->first;
        moved[axis] = place[axis] + unit;
        return moved;
      });
    }
    return op_.getUniform() ? vector::ExtractOp::create(emit_, result, 0) : result;
  }

 private:
  using Place = SmallVector<Int>;
  using Sums = SmallVector<Value>;

  /// How the units lie beside the first, if that is the same for every span. Gives `place` what that shows of it.
  std::optional<Lanes> lanesOfUnits(Place& place) {
    // The units run over whole axes, and along `outermost` without passing its end.
    auto from = [&](size_t outermost, int64_t start) {
      Lanes lanes{count_};
      int64_t inner = 1;
      for (size_t axis = contraction_.kept; axis-- > outermost; inner *= contraction_.axes[axis]) {
        auto at = [&](int64_t unit) {
          return axis > outermost ? unit / inner % contraction_.axes[axis] : unit / inner;
        };
        for (int64_t lane = 0; lane < count_; ++lane) lanes.moves[axis].push_back(at(start + lane) - at(start));
        if (llvm::all_equal(lanes.moves[axis])) lanes.moves.erase(axis);
      }
      return lanes;
    };
    if (count_ == 1) return Lanes();
    if (first_.isKnown()) return from(0, first_.number());
    const int64_t segment = cast<TasksOp>(op_->getParentOp()).getSegment(), grain = divisorOf(emit_.valueOf(first_));
    int64_t inner = 1;
    for (size_t axis = contraction_.kept; axis-- > 0 && grain % inner == 0;) {
      inner *= contraction_.axes[axis];
      const bool holdsSegments = inner % segment == 0 && op_.getOffset() % segment == 0;
      if (axis > 0 && !holdsSegments && count_ > std::gcd(grain, inner)) continue;
      std::fill(&place[axis] + (grain % inner == 0 ? 0 : 1), place.end(), 0);
      Lanes lanes = from(axis, 0);
      if (axis + 1 == contraction_.kept) {
        lanes.grain = axis > 0 ? std::gcd(grain, inner) : grain;
        lanes.reach = count_;
      }
      return lanes;
    }
    return std::nullopt;
  }

  int64_t costOf(const Lanes& lanes) const {
    int64_t cost = 0;
    for (const rnn::Access& access : contraction_.accesses) cost += loadCostOf(access, lanes, target_);
    return cost;
  }

  /// The best lanes for a unit's own vector, and what the unit then costs.
  std::pair<Lanes, int64_t> lanesOfOneUnit() {
    constexpr int64_t kJoinCost = 2;
    std::pair best(Lanes(), costOf({}) * op_.terms() + 1);
    for (size_t axis = contraction_.kept; axis < contraction_.axes.size(); ++axis) {
      const int64_t length = contraction_.axes[axis];
      int64_t width = std::min(target_.getLanes(), static_cast<int64_t>(std::bit_ceil<uint64_t>(length)));
      for (int64_t ways = 2; ways <= kMostWays && ways * count_ <= kChains && 4 * width <= length; ways *= 2)
        width *= 2;
      const Lanes lanes = Lanes::along(axis, width);
      const int64_t cost = costOf(lanes) * ceilDiv(length, width) * (op_.terms() / length) + kJoinCost;
      if (width > 1 && cost <= best.second) best = {lanes, cost};
    }
    return best;
  }

  Value start(int64_t count) {
    return emit_.number(identityOf(contraction_), VectorType::get({count}, emit_.getF32Type()));
  }

  Value join(Value a, Value b) { return emitFunction(emit_, functionOf(contraction_), {a, b}); }

  /// Loops over the folded axes from `axis` on, but for `skipped`.
  Sums foldAxes(size_t axis, std::optional<size_t> skipped, MutableArrayRef<Place> places, const Sums& sums,
                function_ref<Sums(Sums)> body) {
    if (axis == contraction_.axes.size()) return body(sums);
    if (axis == skipped) return foldAxes(axis + 1, skipped, places, sums, body);
    return foldSums(emit_, 0, contraction_.axes[axis], 1, sums, [&](Int at, MutableArrayRef<Value> sofar) {
      for (Place& place : places) place[axis] = at;
      llvm::copy(foldAxes(axis + 1, skipped, places, Sums(sofar), body), sofar.begin());
    });
  }

  /// Each register's lanes, of which the last overlap those before. LLVM would carry a vector of any other length
  /// through loops and branches one float at a time.
  SmallVector<Lanes> piecesOf(const Lanes& units) {
    const int64_t size = op_.terms() == 1 && !contraction_.hasGaps() ? count_ : std::min(count_, target_.getLanes());
    SmallVector<Lanes> pieces;
    for (int64_t first = 0; first < count_; first += size) {
      Lanes& piece = pieces.emplace_back(Lanes{size, {}, units.grain, units.reach});
      for (const auto& [axis, moves] : units.moves) {
        piece.moves[axis] = llvm::to_vector(ArrayRef(moves).slice(std::min(first, count_ - size), size));
      }
    }
    return pieces;
  }

  // With too few vectors to fill the pipes, neighbours on the last axis go to separate sums.
  Value foldTogether(Place place, const Lanes& units) {
    const SmallVector<Lanes> pieces = piecesOf(units);
    const int64_t vectors = std::ssize(pieces), size = pieces.front().count;
    const std::optional<size_t> last = op_.terms() > 1 ? std::optional(place.size() - 1) : std::nullopt;
    const int64_t length = last ? contraction_.axes[*last] : 1, most = std::min(length, kMostWays);
    const int64_t ways = op_.terms() < 2 * kChains ? 1 : std::clamp<int64_t>(kChains / vectors, 1, most);
    const int64_t step = length <= kMostWays ? length : ways, whole = length / step * step;
    auto addTerms = [&](MutableArrayRef<Value> sums, Int first, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        if (last) place[*last] = first + i;
        addTerm(sums.slice(i % ways * vectors, vectors), place, pieces);
      }
    };
    Sums sums = foldAxes(contraction_.kept, last, place, Sums(ways * vectors, start(size)), [&](Sums sofar) {
      sofar = foldSums(emit_, 0, whole, step, sofar,
                       [&](Int at, MutableArrayRef<Value> each) { addTerms(each, at, step); });
      addTerms(sofar, whole, length - whole);
      return sofar;
    });
    for (int64_t i = vectors; i < std::ssize(sums); ++i) sums[i % vectors] = join(sums[i % vectors], sums[i]);
    Value result = start(count_);
    for (int64_t i = 0; i < vectors; ++i) {
      const int64_t first = std::min(i * size, count_ - size);
      const SmallVector<int64_t> lanes = progression(std::min(size, count_ - i * size), i * size);
      SmallVector<int64_t> sources(count_, vector::ShuffleOp::kPoisonIndex);
      for (const int64_t lane : lanes) sources[lane] = lane - first;
      result = blendLanes(emit_, result, vector::ShuffleOp::create(emit_, sums[i], sums[i], sources), lanes);
    }
    return result;
  }

  Value foldApart(const Lanes& own, function_ref<Place(Int unit)> placeOf) {
    const int64_t group = std::min(count_, kChains), whole = count_ / group * group;
    const auto held = static_cast<int64_t>(std::bit_ceil<uint64_t>(count_));
    auto addGroup = [&](Value units, Int first, int64_t count) {
      auto places = llvm::map_to_vector(llvm::seq(count), [&](int64_t unit) { return placeOf(first + unit); });
      const Value joined = joinLanes(emit_, functionOf(contraction_), foldGroup(places, own));
      const auto sources = llvm::map_to_vector(llvm::seq(held), [&](int64_t unit) { return unit % group % count; });
      const Value isInGroup = lanesBelow(emit_, lanesFrom(emit_, 0 - first, progression(held)), count);
      return emit_.select(isInGroup, vector::ShuffleOp::create(emit_, joined, joined, sources), units);
    };
    Value units = foldSums(emit_, 0, whole, group, start(held), [&](Int first, MutableArrayRef<Value> sofar) {
      sofar[0] = addGroup(sofar[0], first, group);
    })[0];
    if (whole < count_) units = addGroup(units, whole, count_ - whole);
    return vector::ShuffleOp::create(emit_, units, units, progression(count_));
  }

  Sums foldGroup(MutableArrayRef<Place> places, const Lanes& own) {
    const std::optional<size_t> axis = own.moves.empty() ? std::nullopt : std::optional(own.moves.begin()->first);
    const int64_t length = axis ? contraction_.axes[*axis] : 1, whole = length / own.count * own.count;
    auto addTerms = [&](MutableArrayRef<Value> sums, Int at, Value wanted) {
      for (auto [sum, place] : llvm::zip(sums, places)) {
        if (axis) place[*axis] = at;
        addTerm(sum, place, own, wanted);
      }
    };
    return foldAxes(contraction_.kept, axis, places, Sums(places.size(), start(own.count)), [&](Sums sums) {
      sums = foldSums(emit_, 0, whole, own.count, sums,
                      [&](Int at, MutableArrayRef<Value> each) { addTerms(each, at, {}); });
      if (whole < length)
        addTerms(sums, whole, lanesBelow(emit_, lanesFrom(emit_, whole, progression(own.count)), length));
      return sums;
    });
  }

  void addTerm(MutableArrayRef<Value> sums, ArrayRef<Int> place, ArrayRef<Lanes> pieces, Value wanted = {}) {
    updateSums(emit_, hasSharedTerm(emit_, contraction_, place, pieces.front()), sums, [&] {
      for (auto [sum, lanes] : llvm::zip(sums, pieces)) {
        Value term, exists = wanted;
        for (const Factor& factor : factors_) {
          const Value inside = factor.inside(place, lanes),
                      loaded = factor.load(place, lanes, emit_.both(wanted, inside));
          term = term ? emitFunction(emit_, rnn::Function::Mul, {term, loaded}) : loaded;
          exists = emit_.both(exists, inside);
        }
        sum = emit_.select(exists, op_.terms() == 1 ? term : join(sum, term), sum);
      }
    });
  }

  Emitter& emit_;
  TargetAttr target_;
  ContractOp op_;
  const rnn::Contraction contraction_;
  std::vector<Factor> factors_;
  /// The elements that are wanted.
  const Int first_;
  const int64_t count_;
};

}  // namespace

Value emitCpuContraction(JobView& view, ContractOp op, const Span& span) {
  return ContractionWriter(view, op, span).write();
}

}  // namespace rnnc::lower
