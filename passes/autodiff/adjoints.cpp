// One sweep from the last op to the first. A value's adjoint is the sum of the terms that its users hand it. The
// adjoint of a state is a state that runs the other way: its old value is the gradient by the state's next value.
#include "passes/autodiff/adjoints.h"

#include <set>

#include "ir/rnn/compensation.h"
#include "ir/rnn/contraction.h"
#include "ir/rnn/dependences.h"
#include "ir/rnn/functions.h"
#include "ir/rnn/hints.h"
#include "ir/rnn/join.h"
#include "rnnc/signature.h"

using namespace mlir;

namespace rnnc::autodiff {
namespace {

using namespace rnn;

/// A part of an adjoint, from element `offset` on. It has the rate of the user that made it, and at least seq.
struct Term {
  Value value;
  int64_t offset = 0;

  int64_t end() const { return offset + widthOf(value); }
};

using Terms = SmallVector<Term, 2>;

Direction opposite(Direction direction) {
  return direction == Direction::Forward ? Direction::Reverse : Direction::Forward;
}

/// The delays and backlogs of the same operands, and the gradients by them.
struct Stream {
  Operation* first;
  Value byDelay = nullptr, byBacklog = nullptr;
};

using StreamKey = std::tuple<Direction, Value, Value>;

StreamKey keyOfStream(Operation* op) {
  auto delay = dyn_cast<DelayOp>(op);
  return {delay ? delay.getDirection() : cast<BacklogOp>(op).getDirection(), op->getOperand(0), op->getOperand(1)};
}

class AdjointWriter {
 public:
  AdjointWriter(ModelOp model, const Activity& activity)
      : body_(*model.getBody()),
        activity_(activity),
        withinStep_(model, 1),
        algebra_(model.getLoc(), &body_, body_.end()),
        tensors_(OpBuilder::atBlockBegin(&body_)) {}

  Demands write(ArrayRef<std::string> unused) {
    const auto old = llvm::to_vector(llvm::make_pointer_range(body_));
    for (FinalOp final : body_.getOps<FinalOp>()) finals_[final.getTensor()] = final.getValue();
    for (Operation* op : old) {
      algebra_.setLoc(withName(op->getLoc(), ""));
      if (auto output = dyn_cast<OutputOp>(op); output && !llvm::is_contained(unused, output.getTensor())) seed(output);
      if (auto initial = dyn_cast<InitialOp>(op)) seed(initial);
      if (auto state = dyn_cast<StateOp>(op); state && !isRead(state.getNext())) startState(state);
      if (isa<DelayOp, BacklogOp>(op)) streams_.try_emplace(keyOfStream(op), Stream{op});
    }
    for (Operation* op : llvm::reverse(old)) {
      algebra_.setLoc(withName(op->getLoc(), ""));
      if (op->getNumResults() == 1 && activity_.isVaried(op->getResult(0))) visit(op);
    }
    for (auto [input, gradient] : llvm::reverse(outputs_)) {
      OutputOp::create(algebra_, input->getLoc(), nameFor(kGradPrefix, input), gradient, input.getShapeAttr(), false);
    }
    collectReads(DenseSet<Operation*>(llvm::from_range, old));
    for (Operation* op : old) {
      if (isa<OutputOp, FinalOp>(op)) op->erase();
    }
    return std::move(demands_);
  }

 private:
  static std::string nameFor(std::string_view prefix, Operation* tensor) { return (prefix + tensorName(tensor)).str(); }

  void collectReads(const DenseSet<Operation*>& old) {
    for (Operation& op : body_) {
      if (old.contains(&op)) continue;
      for (OpOperand& operand : op.getOpOperands()) {
        if (!old.contains(operand.get().getDefiningOp())) continue;
        demands_.read.insert(operand.get());
        if (isDecisive(operand)) demands_.exact.insert(operand.get());
      }
    }
  }

  /// Calls the adjoint of `x` "d_x" in generated code, unless it has a name.
  static Value named(Value adjoint, Value value) {
    const StringRef name = nameOf(value.getLoc());
    if (!name.empty() && nameOf(adjoint.getLoc()).empty()) adjoint.setLoc(withName(adjoint.getLoc(), "d_" + name));
    return adjoint;
  }

  // Where gradients start

  void seed(OutputOp output) {
    if (output.getToken()) return;
    const Value value = output.getValue();
    const auto type = VecType::get(value.getContext(), widthOf(value), std::max(rateOf(value), Rate::Sequence));
    give(value, InputOp::create(tensors_, algebra_.getLoc(), type, nameFor(kSeedPrefix, output), nullptr,
                                output.getShapeAttr()));
  }

  /// An op reads the final state, whose adjoint is then known only once the sweep has passed that op.
  static bool isRead(NextOp next) { return !llvm::all_of(next->getUsers(), llvm::IsaPred<FinalOp>); }

  void seed(InitialOp initial) {
    if (!activity_.isVaried(initial)) return;
    const Value gradient =
        InitialOp::create(tensors_, algebra_.getLoc(), initial.getType(), nameFor(kGradPrefix, initial), APFloat(0.0),
                          initial.getShapeAttr(), false, nullptr);
    const Value final = finals_.lookup(initial.getTensor());
    if (!activity_.isUseful(initial) && !activity_.isUseful(final)) return;
    gradients_[initial] = gradient;
    give(final, gradient);
  }

  void startState(StateOp state) {
    NextOp next = state.getNext();
    if (!activity_.isVaried(state) || !(activity_.isUseful(state) || activity_.isUseful(next))) return;
    if (!direction_ && !state.getAlong()) direction_ = opposite(state.getDirection());
    const Value initial = state.getAlong() ? algebra_.filled(0, widthOf(state.getInitial())) : totalOf(next);
    auto adjoint = StateOp::create(algebra_, opposite(state.getDirection()), initial, state.getAlong(),
                                   state.getDepth(), Rate::Step, state.getPeriod());
    setRate(named(adjoint, state), std::max(rateOf(state), Rate::Sequence));
    states_[state] = adjoint;
    give(next.getValue(), adjoint);
  }

  // Terms

  /// A value that was broadcast takes the sum.
  void give(Value value, Value term) {
    if (activity_.isVaried(value))
      terms_[value].push_back({widthOf(term) > widthOf(value) ? algebra_.sum(term) : term});
  }

  /// The sum of some terms, as far as they go. The gaps between them hold zeros.
  Term join(ArrayRef<Term> terms, std::set<int64_t> cuts = {}) {
    for (const Term& term : terms) cuts.insert({term.offset, term.end()});
    SmallVector<Value> parts;
    for (auto [begin, end] : llvm::zip(cuts, llvm::drop_begin(cuts))) {
      Value total;
      for (const Term& term : terms) {
        if (term.offset > begin || term.end() < end) continue;
        const Value part = algebra_.slice(term.value, begin - term.offset, end - begin);
        total = total ? algebra_.apply(Function::Add, {total, part}) : part;
      }
      parts.push_back(total ? total : algebra_.filled(0, end - begin));
    }
    return {algebra_.concat(parts), *cuts.begin()};
  }

  /// A value's terms, in groups of one rate.
  SmallVector<Terms, 2> takeByRate(Value value) {
    SmallVector<Terms, 2> groups(2);
    for (const Term& term : terms_.lookup(value)) groups[rateOf(term.value) == Rate::Step].push_back(term);
    llvm::erase_if(groups, [](const Terms& group) { return group.empty(); });
    return groups;
  }

  Value sumOverTime(Value value) {
    const auto startAtZero = [&]() -> Value {
      return StateOp::create(algebra_, direction_.value_or(Direction::Reverse), algebra_.filled(0, widthOf(value)));
    };
    const Value total = startAtZero(), rest = startAtZero();
    const SumAndRest next = addKeepingRest(
        [&](Function function, ValueRange operands) { return algebra_.apply(function, operands); },
        [&](double number) { return algebra_.number(number); }, total, algebra_.apply(Function::Add, {value, rest}));
    NextOp::create(algebra_, rest, next.rest);
    return NextOp::create(algebra_, total, next.sum);
  }

  /// The whole adjoint, at the value's own rate. That of a constant is left as one term for each sequence.
  Value totalOf(Value value) {
    Terms terms;
    for (const Terms& group : takeByRate(value)) {
      if (rateOf(group.front().value) > std::max(rateOf(value), Rate::Sequence)) {
        const Term joined = join(group);
        terms.push_back({sumOverTime(joined.value), joined.offset});
      } else {
        terms.append(group);
      }
    }
    return join(terms, {0, widthOf(value)}).value;
  }

  Value adjointOf(Value value) { return named(totalOf(value), value); }

  Value atEveryStep(Value value) {
    return rateOf(value) == Rate::Step ? value
                                       : algebra_.apply(Function::Mul, {AtOp::create(algebra_, nullptr), value});
  }

  Value gradientOf(Value param) {
    Value& gradient = gradients_[param];
    if (!gradient) {
      auto op = param.getDefiningOp<ParamOp>();
      const bool isUnusual = isa<MatrixType>(op.getType()) && op.getType() != matrixOf(op.getContext(), op.getShape());
      gradient = GradientOp::create(tensors_, op.getLoc(), nameFor(kGradPrefix, op), op.getShape(),
                                    isUnusual ? TypeAttr::get(op.getType()) : nullptr);
    }
    return gradient;
  }

  // The ops

  void visit(Operation* op) {
    const Value result = op->getResult(0);
    if (auto param = dyn_cast<ParamOp>(op)) return finishParam(param);
    if (auto input = dyn_cast<InputOp>(op)) return finishInput(input);
    if (auto state = dyn_cast<StateOp>(op)) return finishState(state);
    if (auto initial = dyn_cast<InitialOp>(op)) return finishInitial(initial);
    if (isa<DelayOp, BacklogOp>(op)) return visitStream(op);
    if (auto next = dyn_cast<NextOp>(op)) {
      if (isRead(next)) startState(next.getState().getDefiningOp<StateOp>());
      return;
    }
    if (!terms_.contains(result)) return;
    if (auto elements = dyn_cast<ElementsOp>(op)) {
      const Terms terms = terms_.lookup(result);
      terms_[elements.getMatrix()].append(terms);
    } else if (auto slice = dyn_cast<SliceOp>(op)) {
      const Value input = slice.getInput();
      for (Term term : terms_.lookup(result)) {
        term = {named(term.value, slice), term.offset + slice.getOffset()};
        // A cut in the other terms would tell one part of an `along` from the rest, and no loop could run them.
        const bool isInLoop = withinStep_.isRecurrent(input.getDefiningOp());
        terms_[input].push_back(isInLoop ? join(term, {0, widthOf(input)}) : term);
      }
    } else if (isFreeAtAnyRate(op)) {
      for (const Terms& group : takeByRate(result))
        distribute(op, named(join(group, {0, widthOf(result)}).value, result));
    } else {
      distribute(op, adjointOf(result));
    }
  }

  // The first op of a stream, which the sweep meets last, writes one pair for them all.
  void visitStream(Operation* op) {
    Stream& stream = streams_.find(keyOfStream(op))->second;
    if (const Value result = op->getResult(0); terms_.contains(result)) {
      Value& total = isa<DelayOp>(op) ? stream.byDelay : stream.byBacklog;
      total = total ? algebra_.apply(Function::Add, {total, adjointOf(result)}) : adjointOf(result);
    }
    if (op != stream.first || !(stream.byDelay || stream.byBacklog)) return;
    const auto [direction, start, input] = keyOfStream(op);
    const Value held = stream.byBacklog ? stream.byBacklog : algebra_.filled(0, widthOf(start));
    const Value steps = atEveryStep(stream.byDelay ? stream.byDelay : algebra_.filled(0, widthOf(input)));
    if (activity_.isVaried(input)) give(input, DelayOp::create(algebra_, opposite(direction), held, steps));
    if (activity_.isVaried(start)) give(start, BacklogOp::create(algebra_, opposite(direction), held, steps));
  }

  /// Such an op only hands its adjoint on, or folds it, so a sum over time can wait for the addition to a param's
  /// gradient.
  static bool isFreeAtAnyRate(Operation* op) {
    auto apply = dyn_cast<ApplyOp>(op);
    const bool broadcasts = isa<ContractOp>(op) && isElementWise(op) && op->getNumOperands() == 1 &&
                            widthOf(op->getResult(0)) > widthOf(op->getOperand(0));
    return rateOf(op->getResult(0)) == Rate::Constant &&
           (isa<ConcatOp>(op) || broadcasts || (apply && apply.getFunction() == Function::Add));
  }

  void distribute(Operation* op, Value adjoint) {
    TypeSwitch<Operation*>(op)
        .Case([&](ApplyOp apply) {
          for (auto [index, input] : llvm::enumerate(apply.getInputs())) {
            if (!activity_.isVaried(input) || !passesGradient(apply.getFunction(), index)) continue;
            Pullback pullback{algebra_, apply.getInputs(), index, input, apply, adjoint};
            give(input, definitionOf(apply.getFunction()).gradient(pullback));
          }
        })
        .Case([&](ConcatOp concat) {
          int64_t offset = 0;
          for (const Value part : concat.getInputs()) {
            give(part, algebra_.slice(adjoint, offset, widthOf(part)));
            offset += widthOf(part);
          }
        })
        .Case([&](MatmulOp product) { distributeProduct(product, adjoint); })
        .Case([&](LookupOp lookup) {
          AddEntryOp::create(algebra_, gradientOf(lookup.getTable()), adjoint, lookup.getToken());
        })
        .Case([&](GatherOp gather) { distributeGather(gather, adjoint); })
        .Case([&](ContractOp contraction) { distributeContraction(contraction, adjoint); })
        .Case([&](ChunkOp chunk) {
          give(chunk.getInput(), UnchunkOp::create(algebra_, adjoint, chunk.getSlots(), chunk.getInner()));
        })
        .Case([&](UnchunkOp steps) {
          give(steps.getInput(), ChunkOp::create(algebra_, adjoint, periodOf(steps.getInput()), steps.getSlots(),
                                                 steps.getInner(), APFloat(0.0)));
        })
        .Case([&](RepeatOp repeat) { give(repeat.getInput(), adjoint); })
        .Case([&](ReduceOp reduce) { distributeReduction(reduce, adjoint); })
        .Case([&](PickOp pick) {
          const Value input = pick.getInput();
          if (rateOf(input) != Rate::Step) return give(input, PickOp::create(algebra_, pick.getEnd(), adjoint));
          give(input, algebra_.apply(Function::Where,
                                     {AtOp::create(algebra_, pick.getEndAttr()), adjoint, algebra_.number(0)}));
        })
        .DefaultUnreachable("the pass has refused every other op");
  }

  // Each part of a concat has its own columns. So the gradient by x in W @ concat(x, h) stays out of the recurrence.
  void distributeProduct(MatmulOp product, Value adjoint) {
    const Value matrix = product.getMatrix(), vector = product.getVector();
    if (auto transpose = matrix.getDefiningOp<TransposeOp>()) {
      const Value param = transpose.getMatrix();
      if (activity_.isVaried(param)) AddOuterOp::create(algebra_, gradientOf(param), vector, adjoint, 0);
      if (activity_.isVaried(vector)) give(vector, MatmulOp::create(algebra_, param, adjoint));
      return;
    }
    std::optional<Join> join = product.getMatrix().getType().getBlocks() == 1 ? joinOf(product) : std::nullopt;
    const SmallVector<Value> parts = join ? join->parts() : SmallVector<Value>();
    const int64_t columns = product.getMatrix().getType().getColumns();
    if (parts.size() < 2) return distributeColumns(matrix, {vector}, vector, 0, columns, adjoint);
    int64_t column = 0;
    for (const Value part : parts) {
      const int64_t count = columns * widthOf(part) / widthOf(join->whole);
      distributeColumns(matrix, *join, part, std::exchange(column, column + count), count, adjoint);
    }
  }

  void distributeColumns(Value param, const Join& join, Value part, int64_t column, int64_t count, Value adjoint) {
    const bool slower = std::max(rateOf(part), Rate::Sequence) < rateOf(adjoint);
    if (slower && (activity_.isVaried(param) || activity_.isVaried(part))) {
      Value& total = timeSums_[adjoint];
      if (!total) total = sumOverTime(adjoint);
      adjoint = total;
    }
    if (activity_.isVaried(param)) {
      const Value gradient = gradientOf(param);
      AddOuterOp::create(algebra_, gradient, adjoint, join.viewOf(algebra_, part), column);
    }
    if (!activity_.isVaried(part)) return;
    const bool isAll = count == cast<MatrixType>(param.getType()).getColumns();
    const Value columns = isAll ? param : ColumnsOp::create(algebra_, param, column, count);
    const Value term = MatmulOp::create(algebra_, TransposeOp::create(algebra_, columns), adjoint);
    give(part, join.view ? contract(algebra_, join.cutTo(part).gradientBy(0), term) : term);
  }

  // By selection, so that a NaN stays in its own part.
  void distributeGather(GatherOp gather, Value adjoint) {
    if (!activity_.isVaried(gather.getTable())) return;
    if (widthOf(gather.getIndex()) > 1) return distributeGatherOfSeveral(gather, adjoint);
    const Shape axes = {widthOf(gather.getTable()) / gather.getWidth(), gather.getWidth()};
    const auto spread = [&](Value value, size_t axis) {
      return contract(algebra_, {axes, 2, {{{axes[axis], {{axis, 1}}}}}}, value);
    };
    const Value chosen = algebra_.apply(Function::Equal, {IotaOp::create(algebra_, axes[0]), gather.getIndex()});
    give(gather.getTable(),
         algebra_.apply(Function::Where, {spread(chosen, 0), spread(adjoint, 1), algebra_.number(0)}));
  }

  // Each part of the table takes the sum over the indices that name it.
  void distributeGatherOfSeveral(GatherOp gather, Value adjoint) {
    const auto hint = gather->getAttrOfType<IntegerAttr>(kBatchesHint);
    const int64_t batches = hint ? hint.getInt() : 1, width = gather.getWidth();
    const int64_t parts = widthOf(gather.getTable()) / width / batches, count = widthOf(gather.getIndex()) / batches;
    const auto spread = [&](Value value, int64_t length, size_t axis) {
      return contract(algebra_, {{batches, count, parts}, 3, {{{batches, {{0, 1}}}, {length, {{axis, 1}}}}}}, value);
    };
    const Value names = algebra_.apply(Function::Equal, {spread(IotaOp::create(algebra_, batches * parts), parts, 2),
                                                         spread(gather.getIndex(), count, 1)});
    const Coordinate ofBatch{batches, {{0, 1}}}, ofPart{parts, {{1, 1}}}, ofElement{width, {{2, 1}}},
        ofIndex{count, {{3, 1}}};
    const Contraction sums{
        {batches, parts, width, count}, 3, {{ofBatch, ofIndex, ofPart}, {ofBatch, ofIndex, ofElement}}};
    give(gather.getTable(), contract(algebra_, sums, {names, adjoint}));
  }

  // Windows may overlap, so each has its own copy of its elements. A NaN counts as largest.
  void distributeToFirstWinners(Value input, const Contraction& windows, Value adjoint) {
    using enum Function;
    const int64_t count = llvm::product_of(ArrayRef(windows.axes).take_front(windows.kept));
    const int64_t terms = llvm::product_of(windows.axes) / count;
    const Contraction copies{windows.axes, windows.axes.size(), windows.accesses};
    const auto spread = [&](Value value, size_t axis) {
      return contract(algebra_, {{count, terms}, 2, {{{widthOf(value), {{axis, 1}}}}}}, value);
    };
    const Value elements = contract(algebra_, copies, input);
    Value wins = algebra_.apply(Add, {algebra_.apply(Equal, {elements, spread(contract(algebra_, windows, input), 0)}),
                                      algebra_.apply(IsNan, elements)});
    if (copies.hasGaps())
      wins = algebra_.apply(Mul, {wins, contract(algebra_, copies, algebra_.filled(1, widthOf(input)))});
    const Value toEnd =
        spread(algebra_.apply(Sub, {algebra_.number(static_cast<double>(terms)), IotaOp::create(algebra_, terms)}), 1);
    const Value first = contract(algebra_, {{count, terms}, 1, {wholeOf({count, terms})}, Reduction::Max},
                                 algebra_.apply(Mul, {wins, toEnd}));
    const Value shares = algebra_.apply(
        Where, {algebra_.apply(Equal, {toEnd, spread(first, 0)}), spread(adjoint, 0), algebra_.number(0)});
    give(input, contract(algebra_, copies.gradientBy(0), shares));
  }

  void distributeReduction(ReduceOp reduce, Value adjoint) {
    const Value input = reduce.getInput();
    if (reduce->hasAttr(kFirstWinsHint))
      return distributeToFirstWinners(input, {{widthOf(input)}, 0, {wholeOf(widthOf(input))}, Reduction::Max}, adjoint);
    if (reduce.getKind() == Reduction::Sum) return give(input, algebra_.repeat(adjoint, widthOf(input)));
    // The maximum is taken again, from the very bits that it is compared with.
    const Value wins = algebra_.apply(Function::Equal, {input, algebra_.amax(input)});
    const Value share = algebra_.apply(Function::Div, {wins, algebra_.sum(wins)});
    give(input, algebra_.apply(Function::Mul, {adjoint, share}));
  }

  void distributeContraction(ContractOp op, Value adjoint) {
    Contraction contraction = Contraction::of(op.getContraction());
    const auto inputs = op.getInputs();
    if (contraction.kind == Reduction::Max) {
      const auto isPlain = [&](const Coordinate& each) { return contraction.isPlain(each); };
      if (op->hasAttr(kFirstWinsHint) || !llvm::all_of(contraction.accesses[0], isPlain))
        return distributeToFirstWinners(inputs[0], contraction, adjoint);
      const auto spread = [&](Value folded) { return contract(algebra_, contraction.gradientBy(0), folded); };
      const Value wins = algebra_.apply(Function::Equal, {inputs[0], spread(contract(algebra_, contraction, inputs))});
      contraction.kind = Reduction::Sum;
      const Value share = algebra_.apply(Function::Div, {wins, spread(contract(algebra_, contraction, wins))});
      return give(inputs[0], algebra_.apply(Function::Mul, {spread(adjoint), share}));
    }
    for (const auto [index, input] : llvm::enumerate(inputs)) {
      if (!activity_.isVaried(input)) continue;
      SmallVector<Value, 2> operands = {adjoint};
      if (inputs.size() > 1) operands.push_back(inputs[1 - index]);
      give(input, contract(algebra_, contraction.gradientBy(index), operands));
    }
  }

  // Where gradients end

  void finishParam(ParamOp param) {
    const Value gradient = gradientOf(param);
    for (const Terms& group : takeByRate(param)) {
      const Term total = join(group);
      AddVectorOp::create(algebra_, gradient, total.value, total.offset);
    }
  }

  void finishInput(InputOp input) {
    const Value gradient = adjointOf(input);
    // Zeros, where the input does not reach the loss, must still have a row for each step.
    outputs_.emplace_back(input, rateOf(input) == Rate::Step ? atEveryStep(gradient) : gradient);
  }

  void finishState(StateOp state) {
    const Value adjoint = states_.lookup(state);
    if (!adjoint) return;
    const Value final = NextOp::create(algebra_, adjoint, adjointOf(state));
    if (!state.getAlong()) give(state.getInitial(), final);
  }

  void finishInitial(InitialOp initial) {
    const Value given = gradients_.lookup(initial);
    if (!given) return;
    Value gradient = totalOf(initial);
    if (rateOf(gradient) == Rate::Constant)
      gradient = algebra_.apply(Function::Where, {algebra_.number(1), gradient, given});
    FinalOp::create(algebra_, nameFor(kGradPrefix, initial), gradient);
  }

  Block& body_;
  const Activity& activity_;
  const Dependences withinStep_;
  Algebra algebra_;
  OpBuilder tensors_;
  /// Sums over time run the way that the first adjoint state does, so that they can share its pass over the steps.
  std::optional<Direction> direction_;
  DenseMap<Value, Terms> terms_;
  DenseMap<Value, Value> states_, gradients_, timeSums_;
  llvm::StringMap<Value> finals_;
  DenseMap<StreamKey, Stream> streams_;
  SmallVector<std::pair<InputOp, Value>> outputs_;
  Demands demands_;
};

}  // namespace

Demands addAdjoints(ModelOp model, const Activity& activity, ArrayRef<std::string> unused) {
  return AdjointWriter(model, activity).write(unused);
}

}  // namespace rnnc::autodiff
