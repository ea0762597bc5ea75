// This is a minimum cut. Flow starts at the values that cannot be computed again cheaply or exactly, follows the
// element-wise ops, and ends at the values that are demanded. A value lets through what it would cost to save.
// A state that is worth replaying follows its next value likewise, and its checkpoints' cost flows into it.
#include "passes/autodiff/saved_values.h"

#include "passes/autodiff/checkpoints.h"

using namespace mlir;

namespace rnnc::autodiff {
namespace {

using namespace rnn;

constexpr int64_t kUnlimited = int64_t{1} << 60;
// A value for each step costs about this many times one for each sequence.
constexpr int64_t kTypicalSteps = 256;

class Network {
 public:
  static constexpr size_t kSource = 0, kSink = 1;

  size_t addNode() {
    edgesOf_.emplace_back();
    return edgesOf_.size() - 1;
  }

  void connect(size_t from, size_t to, int64_t capacity) {
    edgesOf_[from].push_back(edges_.size());
    edges_.push_back({to, capacity});
    edgesOf_[to].push_back(edges_.size());
    edges_.push_back({from, 0});
  }

  /// Fills the network, and says for each node whether it lies behind the minimum cut that is nearest the sink.
  SmallVector<bool> cut() {
    while (true) {
      const std::vector<std::optional<size_t>> ways = waysToSink();
      if (!ways[kSource]) return llvm::map_to_vector(ways, [](const auto& way) { return way.has_value(); });
      SmallVector<size_t> path;
      for (size_t node = kSource; node != kSink; node = edges_[path.back()].to) path.push_back(*ways[node]);
      int64_t flow = kUnlimited;
      for (const size_t edge : path) flow = std::min(flow, edges_[edge].room);
      for (const size_t edge : path) {
        edges_[edge].room -= flow;
        edges_[edge ^ 1].room += flow;
      }
    }
  }

 private:
  /// Edge e ^ 1 is the reverse of edge e.
  struct Edge {
    size_t to;
    int64_t room;
  };

  /// For each node that can still send flow to the sink, the first edge of a shortest way there.
  std::vector<std::optional<size_t>> waysToSink() const {
    std::vector<std::optional<size_t>> ways(edgesOf_.size());
    ways[kSink] = 0;
    std::vector<size_t> queue = {kSink};
    for (size_t next = 0; next < queue.size() && !ways[kSource]; ++next) {
      for (const size_t edge : edgesOf_[queue[next]]) {
        const size_t from = edges_[edge].to;
        if (ways[from] || edges_[edge ^ 1].room == 0) continue;
        ways[from] = edge ^ 1;
        queue.push_back(from);
      }
    }
    return ways;
  }

  std::vector<Edge> edges_;
  std::vector<SmallVector<size_t>> edgesOf_{2};
};

/// The backward model has these for nothing: it takes the same inputs, and does constant work once.
bool isAtHand(Value value) {
  Operation* op = value.getDefiningOp();
  const bool readsToken = isa<LookupOp, NumberOp>(op) && isa<TokenType>(op->getOperands().back().getType());
  return rateOf(value) == Rate::Constant || isa<InputOp>(op) || readsToken;
}

/// Whether element-wise work can give other bits when it is done again: sums are regrouped, and products fused.
bool rounds(Operation* op) {
  using enum Function;
  if (isa<StateOp>(op)) return true;
  if (isa<ContractOp>(op)) return op->getNumOperands() > 1;
  auto apply = dyn_cast<ApplyOp>(op);
  return apply && !isDecisive(op->getOpOperand(0)) &&
         !llvm::is_contained({Neg, Abs, Relu, Min, Max, IsNan, StopGrad, Surrogate}, apply.getFunction());
}

class Chooser {
 public:
  explicit Chooser(bool withCheckpoints) : withCheckpoints_(withCheckpoints) {}

  Choice choose(const Demands& demands) {
    for (const Value value : demands.read) feed(value, Network::kSink);
    for (const Value value : demands.exact) keepExact(value);
    while (!pending_.empty()) {
      const Value value = pending_.pop_back_val();
      const size_t node = nodes_.at(value);
      if (!isRepeatable(value)) {
        network_.connect(Network::kSource, node, kUnlimited);
        continue;
      }
      if (auto state = value.getDefiningOp<StateOp>()) {
        network_.connect(Network::kSource, node, widthOf(value) * kTypicalSteps / kPeriod);
        feed(state.getNext().getValue(), node);
        continue;
      }
      for (OpOperand& operand : value.getDefiningOp()->getOpOperands()) {
        feed(operand.get(), node);
        if (isDecisive(operand)) keepExact(operand.get());
      }
    }

    const SmallVector<bool> behind = network_.cut();
    Choice choice;
    for (const auto [value, node] : nodes_) {
      if (!behind[node + 1]) continue;
      if (!behind[node]) choice.saved.insert(value);
      if (behind[node] && value.getDefiningOp<StateOp>()) choice.replayed.insert(value);
    }
    return choice;
  }

 private:
  bool isRepeatable(Value value) const {
    Operation* op = value.getDefiningOp();
    if (auto state = dyn_cast<StateOp>(op)) return withCheckpoints_ && isWorthReplaying(state);
    return isElementWise(op) || isa<LookupOp, GatherOp, DelayOp, ChunkOp, UnchunkOp>(op);
  }

  /// A value is an edge from its node to the one after that.
  size_t nodeOf(Value value) {
    const auto [entry, isNew] = nodes_.try_emplace(value);
    if (isNew) {
      entry->second = network_.addNode();
      network_.connect(entry->second, network_.addNode(),
                       widthOf(value) * (rateOf(value) == Rate::Step ? kTypicalSteps / periodOf(value) : 1));
      pending_.push_back(value);
    }
    return entry->second;
  }

  void feed(Value value, size_t user) {
    if (!isAtHand(value)) network_.connect(nodeOf(value) + 1, user, kUnlimited);
  }

  /// Forbids computing again the last ops that round on the way to a value.
  void keepExact(Value result) {
    for (SmallVector<Value> pending{result}; !pending.empty();) {
      const Value value = pending.pop_back_val();
      if (isAtHand(value) || !isRepeatable(value) || !exact_.insert(value).second) continue;
      if (Operation* op = value.getDefiningOp(); rounds(op)) {
        network_.connect(Network::kSource, nodeOf(value), kUnlimited);
      } else {
        llvm::append_range(pending, llvm::reverse(op->getOperands()));
      }
    }
  }

  bool withCheckpoints_;
  Network network_;
  DenseMap<Value, size_t> nodes_;
  DenseSet<Value> exact_;
  SmallVector<Value> pending_;
};

}  // namespace

Choice chooseSavedValues(const Demands& demands, bool withCheckpoints) {
  return Chooser(withCheckpoints).choose(demands);
}

}  // namespace rnnc::autodiff
