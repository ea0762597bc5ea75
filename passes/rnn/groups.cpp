// One sweep from the last op to the first finds which part of each value a group needs. Another writes those parts.
#include "passes/rnn/groups.h"

#include "ir/rnn/contraction.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

/// A value is seen as [outer, parts, any], and a group has its own place on the middle axis.
struct Cut {
  int64_t outer = 1, parts = 1;

  bool operator==(const Cut&) const = default;
  std::pair<int64_t, int64_t> key() const { return {outer, parts}; }
};

using Cuts = SmallVector<Cut, 3>;

/// Axes of a contraction, outermost first, each with the parts into which the groups cut it.
using Split = SmallVector<std::pair<size_t, int64_t>, 2>;

std::optional<Contraction> contractionOf(Operation* op) {
  if (auto contraction = dyn_cast<ContractOp>(op)) return Contraction::of(contraction.getContraction());
  auto reduce = dyn_cast<ReduceOp>(op);
  if (!reduce) return std::nullopt;
  const int64_t width = widthOf(reduce.getInput());
  return Contraction{{width}, 0, {wholeOf(width)}, reduce.getKind()};
}

std::optional<Split> splitOver(const Contraction& contraction, ArrayRef<size_t> axes, int64_t parts) {
  Split split;
  for (const size_t axis : axes) {
    const int64_t size = contraction.axes[axis], factor = std::min(size, parts);
    if (parts == 1 || std::max(size, parts) % factor != 0) break;
    split.emplace_back(axis, factor);
    parts /= factor;
  }
  return parts == 1 ? std::optional(split) : std::nullopt;
}

std::optional<Split> splitOfResult(const Contraction& contraction, Cut cut) {
  size_t first = 0;
  int64_t outer = 1;
  while (first < contraction.kept && outer < cut.outer) outer *= contraction.axes[first++];
  if (outer != cut.outer) return std::nullopt;
  return splitOver(contraction, llvm::to_vector(llvm::seq(first, contraction.kept)), cut.parts);
}

/// The split that follows the largest operand, for a sum that the groups each make a part of.
std::optional<Split> splitOfSum(const Contraction& contraction, ValueRange operands, int64_t groups) {
  if (contraction.kind != Reduction::Sum) return std::nullopt;
  SmallVector<size_t> axes;
  size_t kept = 0;
  const bool isSecondLarger = operands.size() > 1 && widthOf(operands[1]) > widthOf(operands[0]);
  for (const Coordinate& coordinate : contraction.accesses[isSecondLarger ? 1 : 0]) {
    if (!contraction.isPlain(coordinate)) break;
    const size_t axis = coordinate.steps.begin()->first;
    if (axis < contraction.kept && (axis != axes.size() || axis != kept++)) break;
    axes.push_back(axis);
  }
  return splitOver(contraction, axes, groups);
}

/// Narrows a contraction, and gives what it then needs of its operands. Each must have the split's first axes, if any,
/// whole and side by side.
std::optional<Cuts> narrow(Contraction& contraction, const Split& split) {
  Cuts cuts;
  for (Access& access : contraction.accesses) {
    Cut& cut = cuts.emplace_back();
    int64_t outer = 1;
    const Coordinate* previous = nullptr;
    const auto* next = split.begin();
    for (Coordinate& coordinate : access) {
      const auto moves = [&](auto entry) { return coordinate.steps.contains(entry.first); };
      if (llvm::none_of(split, moves)) {
        outer *= coordinate.size;
        continue;
      }
      const bool follows = !previous || previous + 1 == &coordinate;
      if (!follows || next == split.end() || !moves(*next) || !contraction.isPlain(coordinate)) return std::nullopt;
      cut = {outer, cut.parts * next->second};
      coordinate.size /= next++->second;
      previous = &coordinate;
    }
  }
  for (const auto [axis, factor] : split) contraction.axes[axis] /= factor;
  return cuts;
}

class Narrower {
 public:
  Narrower(ScanOp scan, int64_t groups) : scan_(scan), body_(*scan.getBody()), groups_(groups) {}

  bool plan() {
    YieldOp yield = scan_.getYield();
    for (auto [old, next] : llvm::zip(body_.getArguments(), yield.getStates())) {
      if (widthOf(old) % groups_ != 0) return false;
      want(next, cutOfNext(old, next));
    }
    for (const Value output : yield.getOutputs()) {
      if (!findPartialSum(output) && widthOf(output) % groups_ != 0) return false;
      outputCuts_[output] = {1, groups_};
    }
    // The outputs' cuts depend on the others, and those of an `along` in the body go round its cycle.
    if ((!scan_.getOps<StateOp>().empty() && !sweep(false)) || !sweep(true)) return false;
    return llvm::all_of(body_.getArguments(), [&](Value old) {
      return llvm::all_of(wanted_.lookup(old), [&](Cut cut) { return cut == Cut{1, groups_}; });
    });
  }

  void write() {
    YieldOp yield = scan_.getYield();
    const auto wide = llvm::to_vector(llvm::make_pointer_range(body_.without_terminator()));
    const unsigned states = body_.getNumArguments();
    for (const Value old : llvm::to_vector(body_.getArguments())) {
      narrowed_[{old, {1, groups_}}] =
          body_.addArgument(cast<VecType>(old.getType()).withWidth(widthOf(old) / groups_), old.getLoc());
    }
    for (Operation* op : wide) {
      if (isFromOutside(op->getResult(0))) continue;
      for (const Cut cut : wanted_.lookup(op->getResult(0))) {
        const Value part = write(op, cut);
        narrowed_[{op->getResult(0), cut.key()}] = part;
      }
    }
    for (Operation* op : wide) {
      if (auto state = dyn_cast<StateOp>(op)) writeNexts(state);
    }
    for (auto [value, result] : llvm::zip(yield.getOutputs(), scan_.getOutputs())) {
      if (sums_.contains(value)) finishSum(value, result);
      if (outputCuts_.at(value).outer > 1) restoreOrder(result, outputCuts_.at(value).outer);
    }
    for (OpOperand& use : yield->getOpOperands()) {
      const unsigned number = use.getOperandNumber();
      use.set(partOf(use.get(),
                     number < states ? cutOfNext(body_.getArgument(number), use.get()) : outputCuts_.at(use.get())));
    }
    for (Operation* op : llvm::reverse(wide)) op->erase();
    body_.eraseArguments(0, states);
    for (Operation& op : llvm::make_early_inc_range(llvm::reverse(body_.without_terminator()))) {
      if (isOpTriviallyDead(&op)) op.erase();
    }
    scan_.setGroups(groups_);
  }

 private:
  bool sweep(bool withOutputs) {
    for (bool isSettled = false; !std::exchange(isSettled, true);) {
      for (Operation& op : llvm::reverse(body_.without_terminator())) {
        if (isFromOutside(op.getResult(0))) continue;
        if (withOutputs) wantOutput(op.getResult(0));
        for (const Cut cut : wanted_.lookup(op.getResult(0))) {
          const std::optional<Cuts> cuts = cutsOfOperands(&op, cut);
          if (!cuts) return false;
          for (auto [operand, its] : llvm::zip(op.getOperands(), *cuts)) want(operand, its);
          if (auto state = dyn_cast<StateOp>(op)) isSettled &= !want(state.getNext().getValue(), cutOfNext(state, cut));
        }
      }
    }
    return true;
  }

  static Cut cutOfNext(StateOp state, Cut cut) { return widthOf(state.getNext().getValue()) == 1 ? Cut() : cut; }
  Cut cutOfNext(Value old, Value next) const { return {1, widthOf(next) == widthOf(old) ? groups_ : 1}; }

  /// Gives whether that is new.
  bool want(Value value, Cut cut) {
    if (cut.parts == 1) cut = {};
    if (llvm::is_contained(wanted_[value], cut)) return false;
    wanted_[value].push_back(cut);
    return true;
  }

  /// An output leaves in a cut that later ops need anyway, if there is one.
  void wantOutput(Value value) {
    const auto output = outputCuts_.find(value);
    if (output == outputCuts_.end()) return;
    const Cuts cuts = wanted_.lookup(value);
    const auto* other = llvm::find_if(cuts, [&](Cut cut) { return cut.parts == groups_; });
    if (other != cuts.end() && !llvm::is_contained(cuts, output->second)) output->second = *other;
    want(value, output->second);
  }

  bool isFromOutside(Value value) const {
    while (value.getParentBlock() == &body_ && value.getDefiningOp<SliceOp>())
      value = value.getDefiningOp()->getOperand(0);
    return value.getParentBlock() != &body_;
  }

  bool findPartialSum(Value output) {
    Operation* op = output.getDefiningOp();
    std::optional<Contraction> sum = op && !isFromOutside(output) ? contractionOf(op) : std::nullopt;
    if (!sum || !output.hasOneUse()) return false;
    const std::optional<Split> split = splitOfSum(*sum, op->getOperands(), groups_);
    if (!split || split->empty() || split->back().first < sum->kept) return false;
    sums_[output] = *split;
    return true;
  }

  std::optional<Split> splitFor(Operation* op, const Contraction& contraction, Cut cut) const {
    const auto sum = sums_.find(op->getResult(0));
    return sum == sums_.end() ? splitOfResult(contraction, cut) : sum->second;
  }

  std::optional<Cuts> cutsOfOperands(Operation* op, Cut cut) const {
    if (cut.parts == 1 || isa<RepeatOp>(op)) return Cuts(op->getNumOperands());
    if (std::optional<Contraction> contraction = contractionOf(op)) {
      const std::optional<Split> split = splitFor(op, *contraction, cut);
      return split ? narrow(*contraction, *split) : std::nullopt;
    }
    if (auto state = dyn_cast<StateOp>(op)) {
      if (cut.outer % state.getAlong() != 0) return std::nullopt;
      return Cuts{{cut.outer / state.getAlong(), cut.parts}};
    }
    if (auto product = dyn_cast<MatmulOp>(op)) {
      const int64_t blocks = product.getMatrix().getType().getBlocks();
      if (product.parts() % (cut.outer * cut.parts) == 0) return Cuts{{}, cut};
      return cut.outer == 1 && blocks % cut.parts == 0 ? std::optional(Cuts{cut, cut}) : std::nullopt;
    }
    const int64_t width = widthOf(op->getResult(0)), row = width / cut.outer;
    auto slice = dyn_cast<SliceOp>(op);
    if (!isa<ApplyOp, ConcatOp, SliceOp>(op) || (slice && slice.getOffset() % row != 0)) return std::nullopt;
    Cuts cuts;
    for (const Value operand : op->getOperands()) {
      const bool broadcasts = isa<ApplyOp>(op) && widthOf(operand) < width;
      if (!broadcasts && widthOf(operand) % row != 0) return std::nullopt;
      cuts.push_back(broadcasts ? Cut() : Cut{widthOf(operand) / row, cut.parts});
    }
    return cuts;
  }

  Value write(Operation* op, Cut cut) {
    SmallVector<Value> operands;
    const Cuts cuts = *cutsOfOperands(op, cut);
    for (auto [operand, its] : llvm::zip(op->getOperands(), cuts)) operands.push_back(partOf(operand, its));
    Algebra algebra(op->getLoc(), scan_.getYield());
    if (std::optional<Contraction> contraction = cut.parts > 1 ? contractionOf(op) : std::nullopt) {
      narrow(*contraction, *splitFor(op, *contraction, cut));
      return contract(algebra, *contraction, operands);
    }
    const auto type = cast<VecType>(op->getResult(0).getType());
    const int64_t width = type.getWidth() / cut.parts;
    if (isa<RepeatOp>(op)) return algebra.repeat(operands[0], width);
    if (auto slice = dyn_cast<SliceOp>(op)) return algebra.slice(operands[0], slice.getOffset() / cut.parts, width);
    Operation* copy = algebra.clone(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(type.withWidth(width));
    return copy->getResult(0);
  }

  void writeNexts(StateOp state) {
    for (const Cut cut : wanted_.lookup(state)) {
      const Value next = partOf(state.getNext().getValue(), cutOfNext(state, cut));
      OpBuilder builder(scan_.getYield());
      NextOp::create(builder, state.getLoc(), partOf(state, cut), next);
    }
  }

  Value partOf(Value value, Cut cut) {
    if (cut.parts == 1) cut = {};
    if (const Value known = narrowed_.lookup({value, cut.key()})) return known;
    return narrowed_[{value, cut.key()}] = readFromOutside(value, cut);
  }

  Value readFromOutside(Value value, Cut cut) {
    Algebra before(value.getLoc(), scan_), inside(value.getLoc(), scan_.getYield());
    if (value.getParentBlock() == &body_) {
      const int64_t width = widthOf(value);
      int64_t offset = 0;
      for (; value.getParentBlock() == &body_; value = value.getDefiningOp()->getOperand(0)) {
        offset += value.getDefiningOp<SliceOp>().getOffset();
      }
      value = before.slice(value, offset, width);
    }
    if (cut.parts == 1) return value;
    if (auto repeat = value.getDefiningOp<RepeatOp>())
      return inside.repeat(repeat.getInput(), widthOf(value) / cut.parts);
    if (cut.outer > 1) {
      const int64_t inner = widthOf(value) / cut.outer / cut.parts;
      const Access access = {{cut.outer, {{1, 1}}}, {cut.parts, {{0, 1}}}, {inner, {{2, 1}}}};
      value = contract(before, {{cut.parts, cut.outer, inner}, 3, {access}}, value);
    }
    return PartOp::create(inside, value, cut.parts);
  }

  void finishSum(Value sum, Value result) {
    const size_t kept = contractionOf(sum.getDefiningOp())->kept;
    int64_t terms = 1;
    for (const auto [axis, factor] : sums_.at(sum)) terms *= axis < kept ? 1 : factor;
    const int64_t outer = groups_ / terms, inner = widthOf(sum) / outer;
    const auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
    result.setType(cast<VecType>(result.getType()).withWidth(groups_ * inner));
    Algebra after(sum.getLoc(), scan_->getNextNode());
    const Access access = {{outer, {{0, 1}}}, {terms, {{2, 1}}}, {inner, {{1, 1}}}};
    const Value total = contract(after, {{outer, inner, terms}, 2, {access}}, result);
    for (OpOperand* use : uses) use->set(total);
  }

  void restoreOrder(Value result, int64_t outer) {
    const auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
    const int64_t inner = widthOf(result) / outer / groups_;
    Algebra after(withName(scan_.getLoc(), ""), scan_->getBlock(), std::next(scan_->getIterator()));
    const Access access = {{groups_, {{1, 1}}}, {outer, {{0, 1}}}, {inner, {{2, 1}}}};
    const Value ordered = contract(after, {{outer, groups_, inner}, 3, {access}}, result);
    for (OpOperand* use : uses) use->set(ordered);
  }

  ScanOp scan_;
  Block& body_;
  int64_t groups_;
  DenseMap<Value, Cuts> wanted_;
  DenseMap<Value, Cut> outputCuts_;
  /// The outputs that are sums over groups.
  DenseMap<Value, Split> sums_;
  DenseMap<std::pair<Value, std::pair<int64_t, int64_t>>, Value> narrowed_;
};

}  // namespace

bool hasGroups(ScanOp scan, int64_t groups) { return Narrower(scan, groups).plan(); }

void narrowToGroups(ScanOp scan, int64_t groups) {
  Narrower narrower(scan, groups);
  if (!narrower.plan()) llvm::report_fatal_error("the scan does not have those groups");
  narrower.write();
}

}  // namespace rnnc::rnn
