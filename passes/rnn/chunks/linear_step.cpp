// Each linear op is evaluated on sums of terms. A product with the state at any point of the step comes down to one
// with the old state.
#include "passes/rnn/chunks/linear_step.h"

#include <set>

using namespace mlir;

namespace rnnc::rnn::chunks {
namespace {

using Kind = Term::Kind;

constexpr size_t kMostUpdates = 8, kMostTerms = 64;
// How far a coefficient is followed back in search of narrower factors.
constexpr int kDeepest = 8;

/// Whether it compares the places on one axis with those on another, and so is an identity matrix.
bool isIdentity(Value value) {
  auto equal = value.getDefiningOp<ApplyOp>();
  if (!equal || equal.getFunction() != Function::Equal) return false;
  std::set<size_t> axes;
  for (const Value side : equal.getInputs()) {
    auto spread = side.getDefiningOp<ContractOp>();
    if (!spread || spread.folds() || spread.getInputs().size() > 1 ||
        !spread.getInputs().front().getDefiningOp<IotaOp>())
      return false;
    const auto contraction = Contraction::of(spread.getContraction());
    const Access& access = contraction.accesses.front();
    if (access.size() != 1 || !contraction.isPlain(access[0]) || contraction.axes != Shape(2, access[0].size))
      return false;
    axes.insert(access[0].steps.begin()->first);
  }
  return axes.size() == 2;
}

class Evaluator {
 public:
  Evaluator(const LinearOps& linear, Tensors& tensors) : linear_(linear), t_(tensors) {
    terms_[linear.ops.front()->getResult(0)] = {{Kind::State}};
    for (Operation* op : llvm::drop_begin(linear.ops)) {
      t_.algebra.setLoc(withName(op->getLoc(), ""));
      const Value result = op->getResult(0);
      Terms terms;
      if (auto apply = dyn_cast<ApplyOp>(op)) {
        terms = ofApply(apply, linear.layouts.at(result), kDeepest);
      } else if (linear.transitions.contains(op)) {
        terms = ofTransition(op);
      } else {
        terms = ofSum(op, linear.sums.at(op), kDeepest);
        if (!isElementWise(op)) terms = folded(terms);
      }
      if (terms.size() > kMostTerms) throw Obstacle{fmt::format("has too many terms in {}", describe(op))};
      terms_[result] = terms;
    }
  }

  const Terms& termsOf(Value value) const { return terms_.at(value); }

  /// The factors that have a key axis, and the others.
  std::pair<SmallVector<Tensor, 2>, SmallVector<Tensor, 2>> partition(const Term& term) const {
    std::pair<SmallVector<Tensor, 2>, SmallVector<Tensor, 2>> parts;
    for (const Tensor& factor : term.factors)
      (t_.hasAny(factor, linear_.keys) ? parts.first : parts.second).push_back(factor);
    return parts;
  }

  Tensor productOf(ArrayRef<Tensor> factors) { return factors.empty() ? t_.number(1) : t_.product(factors); }

  Tensor withKeys(const Tensor& tensor) { return t_.as(tensor, t_.axesOf(tensor, linear_.keys)); }

  /// One term for several of one kind.
  Term merged(ArrayRef<Term> terms) {
    if (terms.size() == 1) return terms.front();
    Tensor total, keep = terms.front().keep;
    for (const Term& term : terms) {
      total = t_.sum(total, term.query ? t_.product({t_.product(term.factors), term.query}) : productOf(term.factors));
      if (keep.value != term.keep.value)
        keep = keep && term.keep ? t_.apply(Function::Max, {keep, term.keep}) : Tensor();
    }
    if (terms.front().kind == Kind::Read) return {Kind::Read, {}, total, keep};
    return {terms.front().kind, {total}, {}, keep};
  }

 private:
  /// Any value as terms. One that is free of the state is taken apart only where that gives narrower factors.
  Terms expand(Value value, const Layout& given, int depth) {
    if (const auto known = terms_.find(value); known != terms_.end()) return known->second;
    const Layout layout = widthOf(value) == 1 ? Layout() : given;
    if (auto number = value.getDefiningOp<ConstantOp>(); number && number.getValue().isZero()) return {};
    Terms whole = {{Kind::Free, {{value, layout}}}};
    if (depth == 0 || layout.empty() || isIdentity(value)) return whole;
    Terms terms = whole;
    if (auto apply = value.getDefiningOp<ApplyOp>()) {
      terms = ofApply(apply, layout, depth - 1);
    } else if (const std::optional<PlainSum> sum = PlainSum::of(value.getDefiningOp(), t_.axes)) {
      if (t_.axes.sizeOf(sum->over) > static_cast<int64_t>(kMostUpdates) || !t_.axes.unify(sum->result, layout))
        return whole;
      // Where a short sum makes a matrix, as matmul does of a few outer products, each of its terms stands alone.
      if (!sum->over.empty() && (sum->operands.size() == 1 || !t_.hasAny({value, layout}, linear_.keys) ||
                                 t_.without(layout, linear_.keys).empty()))
        return whole;
      terms = ofSum(value.getDefiningOp(), *sum, sum->over.empty() ? depth - 1 : 0);
      for (const Axis axis : t_.axes.leavesOf(sum->over)) terms = placesOf(terms, axis);
    } else if (auto view = value.getDefiningOp<ContractOp>(); view && !view.folds() && view.getInputs().size() == 1) {
      terms = {{Kind::Free, {beforeBroadcast(view, layout)}}};
    }
    const auto isNarrow = [&](const Tensor& factor) {
      return t_.axes.sizeOf(t_.axesOf(factor)) < widthOf(value) || isIdentity(factor.value);
    };
    const auto isFactored = [&](const Term& term) { return llvm::all_of(term.factors, isNarrow); };
    return terms.size() <= kMostUpdates && llvm::all_of(terms, isFactored) ? terms : whole;
  }

  /// A range or the like, without the axes along which it only repeats.
  Tensor beforeBroadcast(ContractOp view, const Layout& layout) {
    auto contraction = Contraction::of(view.getContraction());
    const Layout all = t_.axes.add(contraction.axes);
    if (!t_.axes.unify(all, layout)) return {view, layout};
    Layout moving;
    for (const auto [number, axis] : llvm::enumerate(all)) {
      const auto moves = [&](const Coordinate& each) { return each.steps.contains(number); };
      llvm::any_of(contraction.accesses.front(), moves) ? moving.push_back(axis) : void(contraction.axes[number] = 1);
    }
    return {contract(t_.algebra, contraction, view.getInputs()), moving};
  }

  /// The matrix must be a sum of diagonals and outer products. Its rows have axes of their own until they are the keys.
  Terms ofTransition(Operation* op) {
    const size_t state = terms_.contains(op->getOperand(0)) ? 0 : 1;
    const Layout keys = t_.axes.leavesOf(linear_.keys);
    const Layout rows = llvm::map_to_vector<8>(keys, [&](Axis key) { return t_.axes.add(t_.axes.sizeOf(key)); });
    const PlainSum sum = *PlainSum::of(op, t_.axes);
    t_.axes.unify(sum.operands[state], linear_.layouts.at(op->getOperand(state)));
    t_.axes.unify(sum.result, t_.renamed({{}, linear_.layouts.at(op->getResult(0))}, keys, rows).layout);
    const auto spans = [&](const Tensor& factor) {
      const Layout both = t_.axesOf(factor);
      return llvm::equal(both, llvm::concat<const Axis>(rows, keys)) ||
             llvm::equal(both, llvm::concat<const Axis>(keys, rows));
    };
    Terms all;
    for (const Term& part : expand(op->getOperand(1 - state), sum.operands[1 - state], kDeepest)) {
      Terms terms = terms_.at(op->getOperand(state)), ofRows = {{}};
      bool isDiagonal = false;
      for (const Tensor& factor : part.factors) {
        if (!t_.hasAny(factor, keys)) {
          ofRows.front().factors.push_back(t_.renamed(factor, rows, keys));
        } else if (!t_.hasAny(factor, rows)) {
          terms = times(terms, factor);
        } else if (isDiagonal = isIdentity(factor.value) && spans(factor); !isDiagonal) {
          throw Obstacle{fmt::format("meets a full matrix in {}", describe(op))};
        }
      }
      all.append(times(isDiagonal ? terms : folded(terms), ofRows));
    }
    if (t_.axes.leavesOf(rows) != rows || t_.axes.leavesOf(keys) != keys)
      throw Obstacle{fmt::format("is cut into other axes by {}", describe(op))};
    return all;
  }

  Terms placesOf(const Terms& terms, Axis axis) {
    Terms all;
    for (int64_t place = 0; place < t_.axes.sizeOf(axis); ++place) {
      for (Term term : terms) {
        for (Tensor& factor : term.factors) factor = t_.at(factor, axis, place);
        all.push_back(term);
      }
    }
    return all;
  }

  Tensor tensorOf(const Terms& free) { return free.empty() ? t_.number(0) : productOf(merged(free).factors); }

  Terms times(Terms a, Terms b) {
    const auto isFree = [](const Term& term) { return term.kind == Kind::Free; };
    if (!llvm::all_of(b, isFree) || (llvm::all_of(a, isFree) && b.size() > 1)) std::swap(a, b);
    const SmallVector<Tensor, 2> factors = b.size() == 1 ? b.front().factors : SmallVector<Tensor, 2>{tensorOf(b)};
    for (Term& term : a) term.factors.append(factors);
    return a;
  }

  Terms times(Terms terms, const Tensor& factor) { return times(std::move(terms), Terms{{Kind::Free, {factor}}}); }

  Terms kept(Terms terms, const Tensor& keep) {
    for (Term& term : terms) {
      if (term.factors.empty()) term.factors.push_back(t_.number(1));
      for (Tensor& factor : term.factors) factor = t_.kept(keep, factor);
      term.query = t_.kept(keep, term.query);
      if (term.kind != Kind::Free) term.keep = t_.product({term.keep, keep});
    }
    return terms;
  }

  Terms ofApply(ApplyOp op, const Layout& layout, int depth) {
    SmallVector<Terms, 3> in =
        llvm::map_to_vector<3>(op.getInputs(), [&](Value input) { return expand(input, layout, depth); });
    const auto joined = [](Terms a, const Terms& b) { return a.append(b), a; };
    switch (op.getFunction()) {
      case Function::Add: return joined(in[0], in[1]);
      case Function::Sub: return joined(in[0], times(in[1], t_.number(-1)));
      case Function::Neg: return times(in[0], t_.number(-1));
      case Function::Mul: return times(in[0], in[1]);
      case Function::Div: return times(in[0], t_.apply(Function::Div, {t_.number(1), tensorOf(in[1])}));
      case Function::Where: {
        const bool isLone = in[0].size() == 1 && in[0][0].factors.size() == 1;
        if (isLone && isIdentity(in[0][0].factors[0].value) && in[2].empty()) return times(in[1], in[0]);
        const Tensor condition = tensorOf(in[0]);
        if (t_.hasAny(condition, linear_.keys) && linear_.layouts.contains(op))
          throw Obstacle{fmt::format("has a condition for each channel in {}", describe(op))};
        const Terms chosen = kept(in[1], t_.apply(Function::NotEqual, {condition, t_.number(0)}));
        return joined(chosen, kept(in[2], t_.apply(Function::Equal, {condition, t_.number(0)})));
      }
      default:
        return {
            {Kind::Free,
             {t_.apply(op.getFunction(), llvm::map_to_vector(in, [&](const Terms& each) { return tensorOf(each); }))}}};
    }
  }

  /// Before it is folded.
  Terms ofSum(Operation* op, const PlainSum& sum, int depth) {
    const Terms first = expand(op->getOperand(0), sum.operands[0], depth);
    return op->getNumOperands() == 1 ? first : times(first, expand(op->getOperand(1), sum.operands[1], depth));
  }

  Terms folded(const Terms& terms) {
    Terms free, reads;
    for (Term term : terms) {
      auto [keyed, others] = partition(term);
      const Tensor vector = withKeys(productOf(keyed));
      if (term.kind == Kind::State) {
        term = {Kind::Read, others, vector, term.keep};
      } else {
        term.factors = others;
        term.factors.push_back(t_.fold(vector, linear_.keys));
      }
      (term.kind == Kind::Free ? free : reads).push_back(term);
    }
    Terms result;
    for (const Terms& some : {free, reads}) {
      if (!some.empty()) result.push_back(merged(some));
    }
    return result;
  }

  const LinearOps& linear_;
  Tensors& t_;
  DenseMap<Value, Terms> terms_;
};

Terms ofKind(const Terms& terms, Kind kind) {
  return llvm::filter_to_vector<2>(terms, [&](const Term& term) { return term.kind == kind; });
}

/// Terms whose keys are the same factors share an update.
SmallVector<Update, 2> updatesOf(const Terms& next, Evaluator& evaluator, Tensors& tensors) {
  const auto placesOf = [&](const Tensor& factor) {
    return llvm::map_to_vector(tensors.axes.leavesOf(factor.layout), [&](Axis axis) {
      return tensors.axes.pinOf(axis).value_or(-1 - static_cast<int64_t>(axis));
    });
  };
  const auto areSame = [&](const Tensor& a, const Tensor& b) {
    return a.value == b.value && placesOf(a) == placesOf(b);
  };
  std::vector<std::pair<SmallVector<Tensor, 2>, Terms>> byKey;
  for (Term term : next) {
    if (term.kind == Kind::State) continue;
    auto [keyed, others] = evaluator.partition(term);
    const auto known = llvm::find_if(
        byKey, [&](const auto& entry) { return std::ranges::is_permutation(entry.first, keyed, areSame); });
    term.factors = others;
    (known == byKey.end() ? byKey.emplace_back(keyed, Terms()) : *known).second.push_back(term);
  }
  if (byKey.size() > kMostUpdates)
    throw Obstacle{fmt::format("takes more than {} outer products in a step", kMostUpdates)};
  SmallVector<Update, 2> updates;
  for (const auto& [keyed, terms] : byKey) {
    Update& update = updates.emplace_back(evaluator.withKeys(evaluator.productOf(keyed)));
    if (const Terms free = ofKind(terms, Kind::Free); !free.empty())
      update.value = evaluator.productOf(evaluator.merged(free).factors);
    if (const Terms reads = ofKind(terms, Kind::Read); !reads.empty()) {
      const Term read = evaluator.merged(reads);
      update.query = tensors.product({tensors.product(read.factors), read.query});
      update.keep = read.keep;
    }
  }
  return updates;
}

}  // namespace

LinearStep::LinearStep(StateOp state, const LinearOps& linear, Tensors& tensors)
    : layout(linear.layouts.at(state)), keys(linear.keys) {
  tensors.order = layout;
  Evaluator evaluator(linear, tensors);
  const Terms& next = evaluator.termsOf(state.getNext().getValue());
  if (ofKind(next, Kind::State).empty()) throw Obstacle{"keeps nothing of its old value"};
  const Term kept = evaluator.merged(ofKind(next, Kind::State));
  decay = tensors.product(kept.factors);
  keep = kept.keep;
  updates = updatesOf(next, evaluator, tensors);
  for (Operation* op : linear.ops) {
    const auto isOutside = [&](Operation* user) {
      return user != state.getNext() && (user->getNumResults() != 1 || !linear.layouts.contains(user->getResult(0)));
    };
    const Value result = op->getResult(0);
    if (llvm::any_of(op->getUsers(), isOutside))
      results.push_back({{result, linear.layouts.at(result)}, evaluator.termsOf(result)});
  }

  values = tensors.without(layout, keys);
  const auto leaveOut = [&](const Tensor& coefficient, const char* reason) {
    values = tensors.without(values, coefficient.layout);
    if (values.empty()) throw Obstacle{reason};
  };
  leaveOut({}, "is a vector");
  leaveOut(decay, "has a decay for each element");
  leaveOut(keep, "is reset element by element");
  for (const Update& update : updates) {
    leaveOut(update.key, "takes a term that is no outer product");
    leaveOut(update.query, "is corrected element by element");
    leaveOut(update.keep, "is reset element by element");
  }
  for (const auto& [result, terms] : results) {
    for (const Term& term : terms) leaveOut(term.query, "is read with a weight for each element");
  }
  groups = tensors.without(tensors.without(layout, keys), values);
  keys = tensors.axesOf({}, keys);
}

}  // namespace rnnc::rnn::chunks
