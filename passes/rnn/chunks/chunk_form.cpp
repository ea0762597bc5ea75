// A chunk is halved again and again. At each level, every later half reads what its earlier half wrote:
//
//     score[t, s] = (query[t] * the decays from the middle to t) . (key[s] * the decays from s to the middle)
//
// So decays are only ever multiplied, and a step meets no later one, not even under a mask. The bits of a step's number
// are axes of their own, and a level is one of them.
#include "passes/rnn/chunks/chunk_form.h"

#include "passes/rnn/chunks/lifting.h"

using namespace mlir;

namespace rnnc::rnn::chunks {
namespace {

/// Queries with the decays and resets since the start of their half, or keys with those until its end. A decay that
/// all the key axes share stays apart, as the scale.
struct Side {
  Tensor vector, scale, keep;
};

/// For halves of 1, 2, 4 … steps, and last for the whole chunk.
using Levels = std::vector<Side>;

/// Some updates, side by side on the axis `row`.
struct Writes {
  Axis row, column;
  Levels keys = {};
  Tensor values = {};
};

/// What the steps of the later halves take from those of the earlier ones.
struct Scores {
  Tensor scores, rowKeep, columnKeep;
};

/// The most that one head has of a step's keys or values.
int64_t widestOf(const LinearStep& step, const Tensors& tensors) {
  return std::max(tensors.axes.sizeOf(step.keys), tensors.axes.sizeOf(step.values)) *
         std::max<int64_t>(std::ssize(step.updates), 1);
}

class ChunkWriter {
 public:
  ChunkWriter(StateOp state, const LinearStep& step, int64_t length, Tensors& tensors)
      : old_(state),
        step_(step),
        t_(tensors),
        length_(length),
        late_(state.getDirection() == Direction::Forward),
        lifter_(tensors.algebra, length, static_cast<int64_t>(llvm::PowerOf2Ceil(length)), widestOf(step, tensors)) {
    const SmallVector<int64_t> bits(llvm::Log2_64_Ceil(length), 2);
    rows_ = t_.axes.add(bits);
    columns_ = t_.axes.add(bits);
    spare_ = t_.axes.add(bits);
  }

  void write() {
    SmallVector<Update, 2> plain, solved;
    for (const Update& update : step_.updates) (update.query ? solved : plain).push_back(update);
    Writes first = writesFor(plain), second = writesFor(solved);
    spareRow_ = t_.axes.add(t_.axes.sizeOf(second.row));
    inner_ = joined({first.row, second.row, first.column, second.column, spareRow_, step_.keys, step_.values});
    t_.order = joined({step_.groups,
                       rows_,
                       {first.row, second.row},
                       columns_,
                       {first.column, second.column},
                       spare_,
                       spareRow_,
                       step_.keys,
                       step_.values});

    const Layout layout = joined({step_.groups, step_.keys, step_.values});
    const Value initial = t_.as({old_.getInitial(), step_.layout}, layout).value;
    auto state = StateOp::create(t_.algebra, old_.getLoc(), old_.getDirection(), initial, 0, 1, Rate::Step, length_);
    state.getResult().setLoc(withName(old_.getLoc(), nameOf(old_)));
    state_ = {state, layout};
    decays_ = totalsOf(chunked(step_.decay, 1));
    keeps_ = totalsOf(chunked(step_.keep, 1));
    addWrites(plain, first);
    addWrites(solved, second);
    for (const auto& [result, terms] : step_.results) replace(result, terms);
    Value next = t_.as(nextState(), layout).value;
    next.setLoc(state.getResult().getLoc());
    const Value final = NextOp::create(t_.algebra, state, next);
    old_.getNext().getResult().replaceAllUsesWith(t_.as({final, layout}, step_.layout).value);
  }

 private:
  static Layout joined(std::initializer_list<ArrayRef<Axis>> parts) {
    Layout all;
    for (const ArrayRef<Axis> part : parts) llvm::append_range(all, part);
    return all;
  }

  Writes writesFor(ArrayRef<Update> updates) {
    const int64_t count = std::max<int64_t>(std::ssize(updates), 1);
    return {t_.axes.add(count), t_.axes.add(count)};
  }

  size_t levels() const { return rows_.size(); }
  Axis bitOf(size_t level) const { return rows_[levels() - 1 - level]; }
  /// The axes of a step's place within its half.
  static ArrayRef<Axis> below(const Layout& bits, size_t level) { return ArrayRef(bits).take_back(level); }
  Tensor half(const Tensor& tensor, size_t level, bool isLater) {
    return t_.at(tensor, bitOf(level), isLater == late_);
  }

  Tensor chunked(const Tensor& tensor, double fill) {
    if (!tensor) return {};
    const Layout all = t_.axesOf(tensor, {}), outer = t_.without(all, inner_), inner = t_.without(all, outer);
    const Layout heads = t_.axesOf({{nullptr, outer}}, step_.groups);
    const Value value = outer.empty()
                            ? lifter_.spread(t_.as(tensor, inner).value, t_.axes.sizeOf(heads), fill)
                            : lifter_.chunk(t_.as(tensor, joined({heads, inner})).value, t_.axes.sizeOf(heads), fill);
    return {value, joined({heads, rows_, inner})};
  }

  Tensor unchunked(const Tensor& tensor) {
    const Layout all = t_.without(t_.axesOf(tensor, {}), rows_), outer = t_.without(all, inner_),
                 inner = t_.without(all, outer);
    return {UnchunkOp::create(t_.algebra, t_.as(tensor, joined({outer, rows_, inner})).value, t_.axes.sizeOf(rows_),
                              t_.axes.sizeOf(inner)),
            joined({outer, inner})};
  }

  /// The products over each half, at each level.
  SmallVector<Tensor> totalsOf(const Tensor& steps) {
    SmallVector<Tensor> totals = {steps};
    for (size_t level = 0; level < levels(); ++level)
      totals.push_back(t_.product({half(totals.back(), level, false), half(totals.back(), level, true)}));
    return totals;
  }

  Levels levelsOf(const Side& side, bool isKey) {
    Levels all = {side};
    for (size_t level = 0; level < levels(); ++level) {
      // A key in an earlier half crosses the later one, and a query in a later half the earlier one.
      const auto crossed = [&](const Tensor& totals) {
        if (!totals) return totals;
        const Tensor bit{IotaOp::create(t_.algebra, 2), {bitOf(level)}}, other = half(totals, level, isKey);
        return t_.apply(Function::Where,
                        isKey == late_ ? ArrayRef({bit, t_.number(1), other}) : ArrayRef({bit, other, t_.number(1)}));
      };
      Side next = all.back();
      Tensor& decayed = t_.hasAny(step_.decay, step_.keys) ? next.vector : next.scale;
      decayed = t_.product({decayed, crossed(decays_[level])});
      next.keep = t_.product({next.keep, crossed(keeps_[level])});
      all.push_back(next);
    }
    return all;
  }

  /// What the earlier halves hold, with their steps and updates as the columns of a block.
  Tensor asColumns(const Tensor& tensor, size_t level, const Writes& writes) {
    return t_.renamed(half(tensor, level, false), joined({below(rows_, level), writes.row}),
                      joined({below(columns_, level), writes.column}));
  }

  Scores blockOf(const Levels& queries, const Writes& writes, size_t level) {
    const Side &query = queries[level], &key = writes.keys[level];
    const Tensor dots = t_.fold({half(query.vector, level, true), asColumns(key.vector, level, writes)}, step_.keys);
    const Tensor scores = t_.product({dots, half(query.scale, level, true), asColumns(key.scale, level, writes)});
    const Tensor columnKeep = asColumns(key.keep, level, writes);
    return {t_.kept(columnKeep, scores), half(query.keep, level, true), columnKeep};
  }

  /// Zeros in the earlier halves.
  Tensor times(const Scores& block, const Tensor& values, size_t level, const Writes& writes) {
    const Tensor taken = t_.fold({block.scores, t_.kept(block.columnKeep, asColumns(values, level, writes))},
                                 joined({below(columns_, level), writes.column}));
    return t_.placed(t_.kept(block.rowKeep, taken), bitOf(level), late_);
  }

  /// The queries' products with the state before their steps, of which only the writes so far are part.
  Tensor read(const Levels& queries) {
    const Side& whole = queries.back();
    Tensor total = t_.kept(whole.keep, t_.product({whole.scale, t_.fold({whole.vector, state_}, step_.keys)}));
    for (const Writes& writes : writes_) {
      for (size_t level = 0; level < levels(); ++level)
        total = t_.sum(total, times(blockOf(queries, writes, level), writes.values, level, writes));
    }
    return total;
  }

  /// Lets each value take in the finished values before it: a triangular solve. Once the lower levels have solved each
  /// half by itself, the later one lacks its block times the earlier one, solved in the same way.
  Tensor solve(Tensor values, const Levels& queries, const Writes& writes, bool resetsWithState) {
    std::vector<Scores> blocks;
    for (size_t level = 0; level < levels(); ++level) {
      Scores block = blockOf(queries, writes, level);
      const Layout own = joined({below(columns_, level), writes.column}),
                   spare = joined({below(spare_, level), spareRow_});
      Tensor scores = t_.renamed(t_.kept(block.rowKeep, block.scores), own, spare);
      for (const auto& [lower, other] : llvm::enumerate(blocks)) {
        const Scores later{half(other.scores, level, true), half(other.rowKeep, level, true),
                           half(other.columnKeep, level, true)};
        scores = t_.sum(scores, times(later, scores, lower, writes));
      }
      block.scores = t_.renamed(scores, spare, own);
      // Otherwise an update carries the past across a reset.
      if (!resetsWithState) block.rowKeep = {};
      blocks.push_back(block);
      values = t_.sum(values, times(block, values, level, writes));
    }
    return values;
  }

  /// Null if every update's is.
  Tensor stacked(ArrayRef<Update> updates, Tensor Update::* member, Axis row) {
    Tensor all;
    for (const auto& [place, update] : llvm::enumerate(updates)) {
      if (update.*member) all = t_.sum(all, t_.placed(update.*member, row, static_cast<int64_t>(place)));
    }
    return all;
  }

  void addWrites(SmallVector<Update, 2> updates, Writes writes) {
    if (updates.empty()) return;
    writes.keys = levelsOf({chunked(stacked(updates, &Update::key, writes.row), 0), {}, {}}, true);
    writes.values = chunked(stacked(updates, &Update::value, writes.row), 0);
    if (updates.front().query) {
      const bool resetsWithState =
          llvm::all_of(updates, [&](const Update& each) { return each.keep.value == step_.keep.value; });
      const Tensor vector = chunked(stacked(updates, &Update::query, writes.row), 0);
      const Levels queries = levelsOf({vector, {}, resetsWithState ? keeps_.front() : Tensor()}, false);
      writes.values = solve(t_.sum(writes.values, read(queries)), queries, writes, resetsWithState);
    }
    writes_.push_back(writes);
  }

  void replace(const Tensor& result, const Terms& terms) {
    Tensor total;
    for (const Term& term : terms) {
      auto factors = llvm::map_to_vector(term.factors, [&](const Tensor& factor) { return chunked(factor, 0); });
      if (term.query) {
        const Tensor product = read(levelsOf({chunked(term.query, 0), {}, {}}, false));
        factors.push_back(t_.kept(chunked(term.keep, 0), product));
      }
      total = t_.sum(total, t_.product(factors));
    }
    total = unchunked(total);
    Value(result.value).replaceAllUsesWith(t_.as(total, result.layout).value);
    lifter_.takeInOutput(total.value.getDefiningOp<UnchunkOp>());
  }

  Tensor nextState() {
    Tensor next = t_.kept(keeps_.back(), t_.product({decays_.back(), state_}));
    for (const Writes& writes : writes_) {
      const Side& key = writes.keys.back();
      next = t_.sum(next,
                    t_.fold({t_.kept(key.keep, key.vector), t_.kept(key.keep, t_.product({key.scale, writes.values}))},
                            joined({rows_, writes.row})));
    }
    return next;
  }

  StateOp old_;
  const LinearStep& step_;
  Tensors& t_;
  int64_t length_;
  /// The value of a bit in the later half.
  bool late_;
  Lifter lifter_;
  /// The bits of a step, the highest first, three times over.
  Layout rows_, columns_, spare_;
  Axis spareRow_ = 0;
  /// The axes that lie inside the steps of a chunk.
  Layout inner_;
  Tensor state_;
  SmallVector<Tensor> decays_, keeps_;
  SmallVector<Writes, 2> writes_;
};

}  // namespace

void writeChunkForm(StateOp state, const LinearStep& step, int64_t length, Tensors& tensors) {
  tensors.algebra.setLoc(withName(state.getLoc(), ""));
  ChunkWriter(state, step, length, tensors).write();
}

}  // namespace rnnc::rnn::chunks
