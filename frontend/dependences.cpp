#include "frontend/dependences.h"

#include "frontend/diagnostic.h"
#include "llvm/ADT/SCCIterator.h"

namespace rnnc::frontend {
namespace {

struct Node {
  mlir::Operation* op = nullptr;
  llvm::SmallVector<Node*, 2> reads;
};

struct Graph {
  using NodeRef = Node*;
  using ChildIteratorType = Node**;

  static Node* getEntryNode(Node* root) { return root; }
  static Node** child_begin(Node* node) { return node->reads.begin(); }
  static Node** child_end(Node* node) { return node->reads.end(); }
};

llvm::StringRef nameOf(mlir::Operation* state) { return rnn::nameOf(state->getLoc()); }

void checkCycle(std::vector<Node*> cycle, const Sites& sites) {
  // Nodes lie in one array, in the order of their ops.
  llvm::sort(cycle);
  mlir::Operation *pick = nullptr, *forward = nullptr, *reverse = nullptr;
  for (const Node* node : llvm::reverse(cycle)) {
    if (mlir::isa<rnn::PickOp>(node->op)) pick = node->op;
    if (auto state = mlir::dyn_cast<rnn::StateOp>(node->op)) {
      (state.getDirection() == rnn::Direction::Forward ? forward : reverse) = state;
    }
  }
  if (pick) {
    const Span call = sites.at(pick);
    throw SourceError(call,
                      fmt::format("the state '{}' depends on itself through {}",
                                  nameOf(forward ? forward : reverse).str(), quote(call, "this call")),
                      "'first' and 'last' are known only once their argument has run over the whole sequence");
  }
  if (!forward || !reverse) return;
  // The state that stands later belongs to the inner layer, if one holds the other.
  const bool blameReverse = !sites.contains(forward) || forward->isBeforeInBlock(reverse);
  auto [outer, inner] = blameReverse ? std::pair(forward, reverse) : std::pair(reverse, forward);
  throw SourceError(sites.at(inner),
                    fmt::format("the state '{}' depends on itself through '{}', which runs the other way",
                                nameOf(outer).str(), nameOf(inner).str()),
                    "each would need the other's later steps; feed a reversed layer only what does not depend on it");
}

}  // namespace

void checkDependences(rnn::ModelOp model, const Sites& sites) {
  std::vector<Node> nodes(model.getBody()->getOperations().size());
  llvm::DenseMap<mlir::Operation*, Node*> nodeOf;
  Node root;
  for (auto [op, node] : llvm::zip(*model.getBody(), nodes)) {
    node.op = &op;
    nodeOf[&op] = &node;
    if (auto next = mlir::dyn_cast<rnn::NextOp>(op)) {
      Node* state = nodeOf.at(next.getState().getDefiningOp());
      state->reads.push_back(nodeOf.at(next.getValue().getDefiningOp()));
      root.reads.push_back(state);
      continue;
    }
    for (const mlir::Value operand : op.getOperands()) node.reads.push_back(nodeOf.at(operand.getDefiningOp()));
  }
  for (auto component = llvm::scc_iterator<Node*, Graph>::begin(&root); !component.isAtEnd(); ++component) {
    if (component->size() > 1) checkCycle(*component, sites);
  }
}

}  // namespace rnnc::frontend
