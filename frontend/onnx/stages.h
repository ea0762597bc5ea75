// The stages of an import, in their order.
#pragma once

#include "frontend/onnx/fixed_steps.h"
#include "frontend/onnx/import.h"
#include "frontend/onnx/number_types.h"

namespace rnnc::onnx {

/// Has only the nodes and inputs that its outputs need, and a rank for each input.
struct Prepared {
  Graph graph;
  std::set<std::string> ignored = {};
  Names missingWeights = {};
};

Prepared prepare(Graph graph, const ImportOptions& options);

/// Throws for a recurrence that is not an RNN, GRU or LSTM node, for an unknown op, and if there is no recurrence.
void refuseOtherGraphs(const Graph& graph);
/// Throws for the first node whose op is unknown.
void refuseUnknownOps(const Graph& graph);

/// One way to read an input.
struct Roles {
  Axes axes;
  /// What its fixed sizes make of T and B.
  std::optional<int64_t> steps = {}, batch = {};
  /// It is a weight, whose value the arguments hold.
  bool isConstant = false;
};

/// The inputs, with the one that settles the frame first.
Names inGuessingOrder(const Graph& graph);
/// The likeliest first. There is no frame yet for the first input. `given` may be null.
std::vector<Roles> guessRoles(const Declared& declared, const Tensor* given, const std::optional<Frame>& frame);

/// Runs a graph's nodes on symbolic values.
class Evaluation {
 public:
  Evaluation(const Graph& graph, Translation& translation);

  void define(const std::string& name, Value value);
  /// Throws an Error or a Misfit that names the node.
  void run();
  Values outputs();

  /// How many of the graph's nodes are done.
  size_t progress() const { return progress_; }
  /// The elements that it has made, scaled down for a graph with large weights, which any attempt may have to copy.
  int64_t work() const;

 private:
  const Value& valueOf(const std::string& name) const;
  void evaluate(const Node& node);
  Values resultsOf(const Call& call);
  Values takeBranch(const Call& call);

  const Graph& graph_;
  Translation& translation_;
  NumberTypes numberTypes_;
  FixedSteps fixedSteps_;
  std::map<std::string, Value> values_;
  size_t progress_ = 0;
  int64_t work_ = 0, budget_;
};

struct Finished {
  /// It is right only if it was made with the forms that it needs.
  Imported imported;
  Forms needs;
};

Finished finish(Translation& translation, const Values& outputs);

/// The `rnnc import` options that cut out each recurrent part, for an error. `imports` tries a cut.
std::string describeCuts(const Graph& graph,
                         const std::function<bool(const Names& inputs, const Names& outputs)>& imports);

}  // namespace rnnc::onnx
