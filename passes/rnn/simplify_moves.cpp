// Rewrites of equations that save moving elements about. They follow each element, so the spelling does not matter.
#include "passes/passes.h"

#include "ir/rnn/contraction.h"
#include "ir/rnn/dependences.h"
#include "llvm/ADT/IntEqClasses.h"
#include "passes/rnn/movement.h"
#include "passes/rnn/scans.h"

namespace rnnc {
#define GEN_PASS_DEF_SPLITSTATESPASS
#define GEN_PASS_DEF_SHORTENMOVESPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::rnn {
namespace {

/// In elements of a plain copy: what a loop of its own costs.
constexpr int64_t kLoopCost = 128;
constexpr size_t kMostParts = 256;

/// Bounds the time and the memory that tracing takes.
class Budget {
 public:
  bool allows(Operation* op) {
    if (!seen_.contains(op) && left_ > widthOf(op->getResult(0))) {
      left_ -= kLoopCost + widthOf(op->getResult(0));
      seen_.insert(op);
    }
    return seen_.contains(op);
  }

  /// For a new tracer.
  void forget() { seen_.clear(); }

 private:
  int64_t left_ = 1 << 24;
  DenseSet<Operation*> seen_;
};

/// Constants are moved only once, and a view with gaps is one loop, where its pieces would be many.
bool isTraced(Operation* op) {
  if (!onlyMoves(op) || rateOf(op->getResult(0)) == Rate::Constant) return false;
  auto view = dyn_cast<ContractOp>(op);
  return !view || !Contraction::of(view.getContraction()).hasGaps();
}

int64_t ownCostOf(Operation* op) {
  if (isa<ConcatOp>(op)) return kLoopCost * op->getNumOperands();
  auto view = dyn_cast<ContractOp>(op);
  if (!view) return 0;
  const Contraction contraction = Contraction::of(view.getContraction());
  const bool runs = contraction.kept > 0 && contraction.runsAlong(contraction.kept - 1);
  return kLoopCost + widthOf(view) * std::max<int64_t>(1, 8 / (runs ? contraction.axes.back() : 1));
}

/// Writes the ops that bring given elements together. Those of the ways that it tries and drops are left dead.
class Arranger {
 public:
  struct Way {
    Value value = nullptr;
    int64_t cost = INT64_MAX;
  };

  Arranger(Operation* before, Location location) : algebra_(location, before) {}

  Way arrange(ArrayRef<Element> elements) {
    const Way whole = arrangeBlock(elements);
    SmallVector<Value> blocks;
    int64_t cost = 0;
    for (const ArrayRef<Element> block : blocksOf(elements)) {
      const Way way = block.size() < elements.size() ? arrangeBlock(block) : Way();
      if (!way.value) return whole;
      blocks.push_back(way.value);
      cost += way.cost + kLoopCost;
    }
    return cost < whole.cost ? Way{algebra_.concat(blocks), cost} : whole;
  }

 private:
  /// The shortest stretches that share no source.
  static SmallVector<ArrayRef<Element>> blocksOf(ArrayRef<Element> elements) {
    DenseMap<Value, size_t> lasts;
    for (const auto [i, element] : llvm::enumerate(elements)) lasts[element.value] = i;
    SmallVector<ArrayRef<Element>> blocks;
    for (size_t i = 0, begin = 0, last = 0; i < elements.size(); ++i) {
      last = std::max(last, lasts.at(elements[i].value));
      if (i < last) continue;
      blocks.push_back(elements.slice(begin, i + 1 - begin));
      begin = i + 1;
    }
    return blocks;
  }

  Way arrangeBlock(ArrayRef<Element> elements) {
    Way best;
    for (const auto write : {gatherInOrder, gather}) {
      Operation* const next = &*algebra_.getInsertionPoint();
      Operation* const last = next->getPrevNode();
      Way way{write(algebra_, elements), 0};
      for (Operation* op = next->getPrevNode(); op != last; op = op->getPrevNode()) way.cost += ownCostOf(op);
      if (way.value && way.cost < best.cost) best = way;
    }
    return best;
  }

  Algebra algebra_;
};

class StackedState {
 public:
  StackedState(StateOp state, Budget& budget)
      : state_(state),
        next_(state.getNext()),
        budget_(budget),
        tracer_([&budget](Operation* op) { return isTraced(op) && budget.allows(op); }) {}

  /// If it declines, the model means what it did.
  LogicalResult split() {
    const Value value = next_.getValue();
    if (value.getType() != state_.getType() || !isTraced(value.getDefiningOp())) return failure();
    nexts_ = tracer_.sourcesOf(value);
    findOrigins();
    if (origins_.size() < 2 || origins_.size() > kMostParts || failed(findReads())) return failure();
    formParts();
    if (parts_.size() < 2) return failure();
    if (succeeded(write())) return success();
    for (Part& part : parts_) {
      if (part.state) leftOver.push_back(part.state);
    }
    return failure();
  }

  /// The states that nothing reads any more.
  SmallVector<StateOp> leftOver;

 private:
  /// Where an element's value came into the state, and how many steps ago.
  struct Origin {
    unsigned number = 0;
    int64_t index = 0, lag = -1;
  };

  struct Part {
    std::vector<int64_t> indices;
    StateOp state;
  };

  // Elements that go round in a circle have the state itself for their origin.
  void findOrigins() {
    ofElement_.resize(nexts_.size());
    std::vector<int64_t> chain;
    for (int64_t first = 0; first < std::ssize(nexts_); ++first) {
      int64_t at = first;
      for (; ofElement_[at].lag < 0; at = nexts_[at].value == state_ ? nexts_[at].index : at) {
        const unsigned number = origins_.try_emplace(nexts_[at].value, origins_.size()).first->second;
        ofElement_[at] = {number, nexts_[at].index, 0};
        if (nexts_[at].value == state_) chain.push_back(at);
      }
      for (Origin origin = ofElement_[at]; !chain.empty(); chain.pop_back()) {
        ++origin.lag;
        ofElement_[chain.back()] = origin;
      }
    }
  }

  LogicalResult findReads() {
    SetVector<Value> moved;
    moved.insert(state_);
    for (size_t i = 0; i < moved.size(); ++i) {
      for (OpOperand& use : moved[i].getUses()) {
        Operation* user = use.getOwner();
        if (user == next_) continue;
        if (!isTraced(user)) {
          reads_[use.get()].push_back(&use);
        } else if (budget_.allows(user)) {
          moved.insert(user->getResult(0));
        } else {
          return failure();
        }
      }
    }
    return success();
  }

  // What is read together stays together. A part holds its oldest step first, each in the order of its origin.
  void formParts() {
    llvm::IntEqClasses classes(origins_.size());
    for (const auto& [value, uses] : reads_) {
      std::optional<unsigned> first;
      for (const Element& element : tracer_.sourcesOf(value)) {
        if (element.value != state_) continue;
        const unsigned number = ofElement_[element.index].number;
        first = classes.join(first.value_or(number), number);
      }
    }
    llvm::MapVector<unsigned, Part> parts;
    for (const auto [index, origin] : llvm::enumerate(ofElement_))
      parts[classes.findLeader(origin.number)].indices.push_back(static_cast<int64_t>(index));
    for (auto& [leader, part] : parts) {
      const auto numbers = llvm::map_range(part.indices, [&](int64_t i) { return ofElement_[i].number; });
      if (llvm::all_equal(numbers)) {
        std::ranges::sort(part.indices, {},
                          [&](int64_t i) { return std::tuple(-ofElement_[i].lag, ofElement_[i].index, i); });
      }
      parts_.push_back(std::move(part));
    }
  }

  /// The new ops go to the end of the model.
  Value arrange(ArrayRef<Element> elements, Location location) {
    const auto moved = llvm::map_to_vector(
        elements, [&](const Element& element) { return element.value == state_ ? places_[element.index] : element; });
    return Arranger(&state_->getBlock()->back(), location).arrange(moved).value;
  }

  LogicalResult write() {
    OpBuilder builder(&state_->getBlock()->back());
    const Location unnamed = withName(state_.getLoc(), "");
    places_.resize(nexts_.size());
    for (auto [number, part] : llvm::enumerate(parts_)) {
      const Location location = withName(unnamed, nameOf(state_) + "_" + Twine(number));
      const Value initial = arrange(
          llvm::map_to_vector(part.indices, [&](int64_t i) { return Element{state_.getInitial(), i}; }), location);
      if (!initial) return failure();
      part.state = StateOp::create(builder, location, state_.getDirection(), initial);
      for (const auto [place, index] : llvm::enumerate(part.indices))
        places_[index] = {part.state, static_cast<int64_t>(place)};
    }
    Elements finals(places_.size());
    for (Part& part : parts_) {
      const Value value = arrange(llvm::map_to_vector(part.indices, [&](int64_t i) { return nexts_[i]; }), unnamed);
      if (!value) return failure();
      const Value final = NextOp::create(builder, part.state.getLoc(), part.state, value);
      for (const int64_t index : part.indices) finals[index] = {final, places_[index].index};
    }
    SmallVector<Value> values;
    for (const auto& [value, uses] : reads_) {
      values.push_back(arrange(tracer_.sourcesOf(value), value.getLoc()));
      if (!values.back() || values.back().getType() != value.getType()) return failure();
    }
    const Value final = arrange(finals, unnamed);
    if (!final) return failure();
    for (const auto& [read, value] : llvm::zip(reads_, values)) {
      for (OpOperand* use : read.second) use->set(value);
    }
    next_.replaceAllUsesWith(final);
    leftOver.push_back(state_);
    return success();
  }

  StateOp state_;
  NextOp next_;
  Budget& budget_;
  Tracer tracer_;
  ArrayRef<Element> nexts_;
  DenseMap<Value, unsigned> origins_;
  std::vector<Origin> ofElement_;
  llvm::MapVector<Value, SmallVector<OpOperand*>> reads_;
  std::vector<Part> parts_;
  /// Of the state's elements, in the parts.
  Elements places_;
};

void splitStackedStates(ModelOp model) {
  if (!model.getOps<ScanOp>().empty()) return;
  Budget budget;
  for (StateOp state : llvm::to_vector(model.getOps<StateOp>())) {
    if (state.getAlong() || widthOf(state.getInitial()) != widthOf(state)) continue;
    budget.forget();
    StackedState stacked(state, budget);
    if (succeeded(stacked.split())) sortOperandsFirst(*model.getBody());
    if (stacked.leftOver.empty()) continue;
    for (StateOp dead : stacked.leftOver) {
      const auto use = llvm::find_if(dead->getUses(), namesState);
      if (use != dead->use_end()) use->getOwner()->erase();
    }
    eraseDeadOps(model);
    for (StateOp dead : stacked.leftOver) dead.erase();
  }
  eraseDeadOps(model);
}

// A value that other work reads may be stored anyway, so chains begin and end at those.
void shortenMoves(ModelOp model) {
  constexpr int64_t kMostCost = INT64_MAX >> 24;
  struct Chain {
    int64_t cost = 0;
    bool hasView = false;
  };
  DenseMap<Operation*, Chain> inner;
  Budget budget;
  for (Operation* op : llvm::filter_to_vector(llvm::make_pointer_range(*model.getBody()), isTraced)) {
    Chain chain{ownCostOf(op), isa<ContractOp>(op)};
    bool isLong = false;
    for (const Value operand : op->getOperands()) {
      const auto before = inner.find(operand.getDefiningOp());
      if (before == inner.end()) continue;
      chain = {std::min(chain.cost + before->second.cost, kMostCost), chain.hasView || before->second.hasView};
      isLong = true;
    }
    const Value value = op->getResult(0);
    const auto passesOn = [&](Operation* user) {
      return isTraced(user) && rateOf(user->getResult(0)) == rateOf(value);
    };
    if (llvm::all_of(op->getUsers(), passesOn)) inner[op] = chain;
    budget.forget();
    if (inner.contains(op) || !isLong || !chain.hasView || !budget.allows(op)) continue;
    Tracer tracer([&](Operation* each) { return (each == op || inner.contains(each)) && budget.allows(each); });
    const Arranger::Way way = Arranger(op, op->getLoc()).arrange(tracer.sourcesOf(value));
    if (way.cost < chain.cost && way.value.getType() == value.getType()) op->replaceAllUsesWith(ValueRange(way.value));
  }
  eraseDeadOps(model);
}

struct SplitStatesPass : impl::SplitStatesPassBase<SplitStatesPass> {
  void runOnOperation() override { llvm::for_each(getOperation().getOps<ModelOp>(), splitStackedStates); }
};

struct ShortenMovesPass : impl::ShortenMovesPassBase<ShortenMovesPass> {
  void runOnOperation() override { llvm::for_each(getOperation().getOps<ModelOp>(), shortenMoves); }
};

}  // namespace
}  // namespace rnnc::rnn
