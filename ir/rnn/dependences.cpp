#include "ir/rnn/dependences.h"

#include "llvm/ADT/SCCIterator.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

struct Node {
  Operation* op = nullptr;
  SmallVector<Node*, 2> sources;
};

struct NodeTraits {
  using NodeRef = Node*;
  using ChildIteratorType = Node**;
  static NodeRef getEntryNode(Node* root) { return root; }
  static ChildIteratorType child_begin(NodeRef node) { return node->sources.begin(); }
  static ChildIteratorType child_end(NodeRef node) { return node->sources.end(); }
};

/// One node for each op, in the order they stand.
std::vector<Node> buildGraph(Block& body, int64_t depth) {
  std::vector<Node> nodes(body.getOperations().size());
  DenseMap<Operation*, Node*> nodeOf;
  for (auto [node, op] : llvm::zip(nodes, body)) {
    node.op = &op;
    nodeOf[&op] = &node;
  }
  for (Node& node : nodes) {
    node.op->walk([&](Operation* reader) {
      for (Value operand : reader->getOperands()) {
        if (Node* source = nodeOf.lookup(operand.getDefiningOp())) node.sources.push_back(source);
      }
    });
    if (auto next = dyn_cast<NextOp>(node.op)) {
      auto state = next.getState().getDefiningOp<StateOp>();
      if (depthOf(state) >= depth) nodeOf.at(state)->sources.push_back(&node);
    }
  }
  return nodes;
}

}  // namespace

int64_t depthOf(StateOp state) { return state.getAlong() ? state.getDepth() : 0; }

void setRate(Value value, Rate rate) {
  value.setType(VecType::get(value.getContext(), widthOf(value), rate, periodOf(value)));
  if (auto state = value.getDefiningOp<StateOp>()) state.setRate(rate);
}

Dependences::Dependences(Block& body, int64_t depth) : body_(&body), depth_(depth) {
  std::vector<Node> nodes = buildGraph(*body_, depth);
  Node root;
  for (Node& node : nodes) root.sources.push_back(&node);

  for (auto found = llvm::scc_iterator<Node*, NodeTraits>::begin(&root); found->front() != &root; ++found) {
    std::vector<Node*> members = *found;
    llvm::sort(members);
    Component& component = components_.emplace_back();
    for (Node* member : members) {
      component.push_back(member->op);
      componentOf_[member->op] = components_.size() - 1;
    }
  }
}

size_t Dependences::componentOf(Operation* op) const { return componentOf_.at(body_->findAncestorOpInBlock(*op)); }

void Dependences::forEachUse(size_t component, function_ref<void(Operation* source, size_t user)> visit) const {
  for (Operation* op : components_[component]) {
    for (Operation* user : op->getUsers()) {
      if (const size_t other = componentOf(user); other != component) visit(op, other);
    }
  }
}

Tier Dependences::tierOf(Value value, Operation* user) const {
  const Rate rate = rateOf(value);
  if (isRecurrent(user) && componentOf_.lookup_or(value.getDefiningOp(), SIZE_MAX) == componentOf(user))
    return Tier::Recurrent;
  return rate == Rate::Constant ? Tier::Constant : rate == Rate::Sequence ? Tier::Sequence : Tier::Batched;
}

std::optional<Dependences::Knot> Dependences::findKnot() const {
  for (auto [index, component] : llvm::enumerate(components_)) {
    StateOp first = stateOf(component, depth_);
    if (!first) continue;
    auto isMember = [&](Operation* op) { return componentOf(op) == index; };
    for (Operation* op : component) {
      if (isa<PickOp>(op) || (isa<NextOp>(op) && llvm::any_of(op->getUsers(), isMember))) return Knot{first, op};
    }
    for (Operation* op : component) {
      auto state = dyn_cast<StateOp>(op);
      if (state && depthOf(state) == depth_ && state.getDirection() != first.getDirection()) return Knot{first, state};
    }
  }
  return std::nullopt;
}

LogicalResult Dependences::verifyRecurrences() const {
  const std::optional<Knot> knot = findKnot();
  if (!knot) return success();
  auto error = emitError(knot->through->getLoc()) << "state '" << nameOf(knot->state) << "' depends on itself through ";
  if (auto other = dyn_cast<StateOp>(knot->through))
    return error << "state '" << nameOf(other) << "', which runs the other way";
  auto pick = dyn_cast<PickOp>(knot->through);
  return error << (pick ? "'" + stringifyEnd(pick.getEnd()).str() + "'" : "a final state")
               << ", which needs the whole sequence";
}

StateOp stateOf(const Dependences::Component& component, int64_t depth) {
  for (Operation* op : component) {
    if (auto state = dyn_cast<StateOp>(op); state && depthOf(state) == depth) return state;
  }
  return nullptr;
}

std::optional<Direction> directionOf(const Dependences::Component& component) {
  StateOp state = stateOf(component);
  return state ? std::optional(state.getDirection()) : std::nullopt;
}

StringRef nameOf(StateOp state) {
  const StringRef name = nameOf(state.getLoc());
  auto initial = state.getInitial().getDefiningOp<InitialOp>();
  return name.empty() && initial ? initial.getTensor() : name;
}

}  // namespace rnnc::rnn
