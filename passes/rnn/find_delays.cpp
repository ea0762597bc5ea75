// The find-delays pass. In a recurrence that only moves elements, each element of a state takes another's place at
// every step. Followed back, that chain ends in a value from outside, and its length is the element's lag.
#include <numeric>

#include "ir/rnn/contraction.h"
#include "ir/rnn/dependences.h"
#include "passes/passes.h"
#include "passes/rnn/delay_line.h"

namespace rnnc {
#define GEN_PASS_DEF_FINDDELAYSPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::rnn {
namespace {

/// Chains that share elements each hold a copy. This many times the states is the most.
constexpr int64_t kMostCopies = 4;
/// The steps of a narrower value are put together an element at a time.
constexpr int64_t kNarrowestVector = 8;

bool holdsOnlyMoves(const Dependences::Component& component) {
  return component.size() > 1 && llvm::all_of(component, [](Operation* op) {
           auto state = dyn_cast<StateOp>(op);
           return state ? !state.getAlong() : isa<NextOp>(op) || onlyMoves(op);
         });
}

/// Narrows an access to the elements that it reads, and returns what takes those from the operand.
Contraction narrow(const Contraction& reader, Access& access) {
  Contraction cut{{}, access.size(), {{}}};
  for (Coordinate& coordinate : access) {
    const auto [least, greatest] = reader.rangeOf(coordinate);
    Coordinate& taken = cut.accesses[0].emplace_back(Coordinate{coordinate.size, {{cut.axes.size(), 1}}});
    if (!reader.hasGaps(coordinate)) {
      int64_t spacing = coordinate.steps.empty() ? 1 : 0;
      for (const auto& [axis, step] : coordinate.steps) spacing = std::gcd(spacing, step);
      for (auto& [axis, step] : coordinate.steps) step /= spacing;
      coordinate.offset = (coordinate.offset - least) / spacing;
      coordinate.size = (greatest - least) / spacing + 1;
      taken.steps.begin()->second = spacing;
      taken.offset = least;
    }
    cut.axes.push_back(coordinate.size);
  }
  return cut;
}

/// One recurrence that only moves elements. New ops go to the end of the model, and old ones are left dead.
class ShiftRegister {
 public:
  explicit ShiftRegister(const Dependences::Component& component)
      : algebra_(component.front()->getLoc(), OpBuilder::atBlockEnd(component.front()->getBlock())),
        tracer_([this](Operation* op) { return moved_.contains(op->getResult(0)) || onlyPermutes(op); }) {
    for (Operation* op : component) {
      shiftsRuns_ &= !isa<ContractOp>(op);
      if (!isa<StateOp>(op)) continue;
      places_[op->getResult(0)].resize(widthOf(op->getResult(0)));
      states_.push_back(cast<StateOp>(op));
    }
    for (StateOp state : states_) moved_.insert(state);
    for (size_t i = 0; i < moved_.size(); ++i) {
      for (Operation* user : moved_[i].getUsers()) {
        if (onlyMoves(user)) moved_.insert(user->getResult(0));
      }
    }
  }

  /// If it declines, the model means what it did.
  LogicalResult replaceWithDelays(bool shiftsWindows) {
    if (failed(formLines())) return failure();
    SmallVector<Value> finals;
    for (StateOp state : states_) {
      Elements final;
      for (const Place& place : places_.at(state)) final.push_back(at(lines_[place.line].readFinal(place.lag), place));
      finals.push_back(gather(at(state), final));
      if (!finals.back() || !read(state).value) return failure();
    }
    const SmallVector<OpOperand*> uses = findReads();
    const auto isQuickerShifted = [&](OpOperand* use) { return read(use->get()).isQuickerShifted; };
    if (shiftsWindows && llvm::any_of(uses, isQuickerShifted)) return failure();
    for (OpOperand* use : uses) use->set(read(use->get()).value);
    for (auto [state, final] : llvm::zip(states_, finals)) state.getNext().replaceAllUsesWith(final);
    return success();
  }

 private:
  struct Place {
    size_t line = 0;
    /// 0 until it is known.
    int64_t lag = 0;
    int64_t lane = 0;
  };

  /// The states' elements through which one from outside passes, oldest first.
  struct Chain {
    Element source;
    Elements elements = {};
  };

  struct Read {
    /// Null if it would take many ops.
    Value value = nullptr;
    bool isQuickerShifted = false;
  };

  Algebra& at(Value value) {
    algebra_.setLoc(value.getLoc());
    return algebra_;
  }

  static Element at(Element tap, const Place& place) { return {tap.value, tap.index + place.lane}; }

  bool isHeld(const Element& element) const { return places_.contains(element.value); }

  /// One from each element that no other takes on. They are grouped by that element's state, and by their source.
  using Chains = llvm::MapVector<std::pair<Value, Value>, std::vector<Chain>>;

  std::optional<Chains> findChains() {
    DenseMap<Value, ArrayRef<Element>> nexts;
    DenseMap<Value, std::vector<bool>> isTaken;
    int64_t room = 0;
    for (StateOp state : states_) {
      nexts[state] = tracer_.sourcesOf(state.getNext().getValue());
      isTaken[state].resize(widthOf(state));
      room += kMostCopies * widthOf(state);
    }
    for (const auto& [state, next] : nexts) {
      for (const Element& element : next) {
        if (isHeld(element)) isTaken[element.value][element.index] = true;
      }
    }
    Chains chains;
    for (StateOp state : states_) {
      for (int64_t index = 0; index < widthOf(state); ++index) {
        if (isTaken[state][index]) continue;
        Chain chain{{state, index}};
        while (isHeld(chain.source)) {
          if (--room < 0) return std::nullopt;
          chain.elements.push_back(chain.source);
          const ArrayRef<Element> next = nexts.at(chain.source.value);
          chain.source = next[next.size() == 1 ? 0 : chain.source.index];
        }
        chains[{state, chain.source.value}].push_back(std::move(chain));
      }
    }
    return chains;
  }

  // Where a state is no whole number of steps long, the chains' lengths differ by one.
  LogicalResult formLines() {
    std::optional<Chains> all = findChains();
    if (!all) return failure();
    for (auto& [key, chains] : *all) {
      std::ranges::sort(chains, std::greater(), [](const Chain& chain) { return chain.elements.size(); });
      for (MutableArrayRef<Chain> rest = chains; !rest.empty();) {
        const size_t depth = rest.front().elements.size();
        const auto lanes = rest.take_while([&](const Chain& chain) { return chain.elements.size() + 1 >= depth; });
        if (failed(addLine(key.first.getDefiningOp<StateOp>(), lanes, static_cast<int64_t>(depth)))) return failure();
        rest = rest.drop_front(lanes.size());
      }
    }
    // An element that is in no chain goes round in a circle.
    const auto isPlaced = [](const Place& place) { return place.lag > 0; };
    return success(llvm::all_of(states_, [&](StateOp state) { return llvm::all_of(places_.at(state), isPlaced); }));
  }

  LogicalResult addLine(StateOp state, MutableArrayRef<Chain> lanes, int64_t depth) {
    std::ranges::sort(lanes, {},
                      [](const Chain& chain) { return std::pair(chain.source.index, chain.elements[0].index); });
    Elements start;
    for (int64_t row = 0; row < depth; ++row) {
      const int64_t lag = lagOfRow(state.getDirection(), row, depth);
      for (const auto [lane, chain] : llvm::enumerate(lanes)) {
        start.emplace_back();
        if (lag > std::ssize(chain.elements)) continue;
        const auto [holder, index] = chain.elements.end()[-lag];
        start.back() = {holder.getDefiningOp<StateOp>().getInitial(), index};
        places_[holder][index] = {lines_.size(), lag, static_cast<int64_t>(lane)};
      }
    }
    const Value steps = gather(at(state), start);
    const Value input = gather(algebra_, llvm::map_to_vector(lanes, std::mem_fn(&Chain::source)));
    if (!steps || !input) return failure();
    lines_.emplace_back(algebra_, state.getDirection(), steps, input);
    return success();
  }

  /// A value that is moved from the states, made from only those delays that it needs.
  Read read(Value value) {
    if (const auto known = reads_.find(value); known != reads_.end()) return known->second;
    Elements elements = tracer_.sourcesOf(value).vec();
    struct Wanted {
      std::set<int64_t> lags;
      int64_t firstLag = 0;
      std::map<int64_t, Element> taps;
    };
    std::map<size_t, Wanted> wanted;
    const auto held = llvm::make_filter_range(elements, [&](const Element& element) { return isHeld(element); });
    for (const Element& element : held) {
      const Place& place = places_.at(element.value)[element.index];
      Wanted& its = wanted[place.line];
      if (its.lags.empty()) its.firstLag = place.lag;
      its.lags.insert(place.lag);
    }
    Read result;
    for (auto& [number, its] : wanted) {
      DelayLine& line = lines_[number];
      its.taps = line.read(its.lags, its.firstLag == *its.lags.begin());
      result.isQuickerShifted |= line.areMostSteps(its.lags) && (shiftsRuns_ || line.width() < kNarrowestVector);
    }
    for (Element& element : held) {
      const Place& place = places_.at(element.value)[element.index];
      element = at(wanted.at(place.line).taps.at(place.lag), place);
    }
    result.value = gather(at(value), elements);
    // The readers' rates stay as they are, even if all that they take of a step's value is slower.
    if (result.value && result.value.getType() != value.getType()) result.value = nullptr;
    return reads_[value] = result;
  }

  SmallVector<OpOperand*> findReads() {
    SetVector<Operation*> readers;
    for (size_t i = 0, known = moved_.size(); i < known; ++i) {
      for (Operation* user : SetVector<Operation*>(llvm::from_range, moved_[i].getUsers())) {
        auto next = dyn_cast<NextOp>(user);
        if (onlyMoves(user) || (next && places_.contains(next.getState())) || !readers.insert(user)) continue;
        if (auto contraction = dyn_cast<ContractOp>(user)) narrowOperands(contraction);
      }
    }
    SmallVector<OpOperand*> uses;
    // An op whose value is too irregular stays, and is a reader itself.
    for (size_t i = 0; i < readers.size(); ++i) {
      for (OpOperand& operand : readers[i]->getOpOperands()) {
        if (!moved_.contains(operand.get())) continue;
        read(operand.get()).value ? uses.push_back(&operand) : void(readers.insert(operand.get().getDefiningOp()));
      }
    }
    return uses;
  }

  /// A dilated convolution reads few of its window's elements.
  void narrowOperands(ContractOp op) {
    Contraction contraction = Contraction::of(op.getContraction());
    for (auto [access, operand] : llvm::zip(contraction.accesses, op->getOpOperands())) {
      if (!moved_.contains(operand.get())) continue;
      const Contraction cut = narrow(contraction, access);
      if (llvm::product_of(cut.axes) == widthOf(operand.get())) continue;
      operand.set(ContractOp::create(at(operand.get()), operand.get(), cut.attribute(op.getContext())));
      moved_.insert(operand.get());
    }
    op.setContractionAttr(contraction.attribute(op.getContext()));
  }

  Algebra algebra_;
  SmallVector<StateOp> states_;
  /// The states, and what only moves their elements.
  SetVector<Value> moved_;
  /// Whether a step moves only consecutive elements.
  bool shiftsRuns_ = true;
  Tracer tracer_;
  DenseMap<Value, std::vector<Place>> places_;
  DenseMap<Value, Read> reads_;
  std::vector<DelayLine> lines_;
};

void findDelays(ModelOp model, bool shiftsWindows) {
  const Dependences dependences(model);
  if (llvm::none_of(dependences.components(), holdsOnlyMoves)) return;
  DenseSet<Operation*> replaced;
  for (const Dependences::Component& component : dependences.components()) {
    if (holdsOnlyMoves(component) && succeeded(ShiftRegister(component).replaceWithDelays(shiftsWindows))) {
      replaced.insert_range(component);
    }
  }
  sortOperandsFirst(*model.getBody());
  for (Operation& op : llvm::make_early_inc_range(llvm::reverse(*model.getBody()))) {
    if (isOpTriviallyDead(&op) || (isa<StateOp, NextOp>(op) && replaced.contains(&op))) op.erase();
  }
}

struct FindDelaysPass : impl::FindDelaysPassBase<FindDelaysPass> {
  using Base::Base;

  void runOnOperation() override {
    for (ModelOp model : getOperation().getOps<ModelOp>()) {
      if (model.getOps<ScanOp>().empty()) findDelays(model, shiftWindows);
    }
  }
};

}  // namespace
}  // namespace rnnc::rnn
