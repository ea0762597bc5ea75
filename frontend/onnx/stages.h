// The stages of an import, in their order.
#pragma once

#include <list>

#include "frontend/onnx/fixed_steps.h"
#include "frontend/onnx/import.h"
#include "frontend/onnx/number_types.h"

namespace rnnc::onnx {

/// Has only the nodes and inputs that its outputs need.
struct Prepared {
  Graph graph;
  /// What a call may give, needed or not.
  Names inputs = {};
  std::set<std::string> ignored = {};
  Names missingWeights = {};
};

Prepared prepare(Graph graph, const ImportOptions& options);

bool isKnownOp(std::string_view op);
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

/// What a call gives for an input.
struct Given {
  const std::vector<int64_t>* shape = nullptr;
  /// The options' arguments have it.
  bool hasValues = false;
};

/// Which roles are worth trying.
struct RolePolicy {
  Mode mode;
  bool recurs, stream;
};

/// Whether it has a recurrent node, a Loop or a Scan, at any depth.
bool recurs(const Graph& graph);
/// The inputs, with the one that settles the frame first. That is the one that is known to have time, if any is.
Names inGuessingOrder(const Graph& graph, const std::string& withTime);
/// The likeliest first. There is no frame yet for the first input.
std::vector<Roles> guessRoles(const Declared& declared, const Given& given, const std::optional<Frame>& frame,
                              const RolePolicy& policy);

/// Runs a graph's nodes on symbolic values.
class Evaluation {
 public:
  Evaluation(const Graph& graph, Translation& translation);

  void define(const std::string& name, Value value);
  /// Throws an Error, a Fallback or a Misfit that names the node.
  void run();
  Values outputs();

  /// The outputs of a branch or a body, given a value for each of its inputs. It sees the tensors around it.
  Values runSubgraph(const Graph& graph, const Values& inputs);
  using Bindings = std::map<std::string, Value>;
  /// Any of its tensors, given some others. Only the nodes between them run.
  Values runPart(const Graph& graph, const Bindings& given, const Names& wanted);
  /// The first result of a node that is not the graph's, but stands for a part of one.
  Value runMadeNode(Node node, const Values& operands);
  /// Throws if no such tensor has been made.
  const Value& valueOf(const std::string& name) const;

  /// How many of the graph's nodes are done.
  size_t progress() const { return progress_; }
  /// The elements that it has made, scaled down for a graph with large weights, which any attempt may have to copy.
  int64_t work() const;

 private:
  void evaluate(const Node& node);
  Values resultsOf(Call call);
  void addHeads(const Call& call, Values& results);

  const Graph& graph_;
  Translation& translation_;
  NumberTypes numberTypes_;
  FixedSteps fixedSteps_;
  std::map<std::string, Value> values_;
  /// Values may point to them.
  std::list<Node> madeNodes_;
  size_t progress_ = 0;
  int64_t work_ = 0, evaluations_ = 0, budget_;
};

struct Finished {
  /// It is right only if it was made with the forms that it needs.
  Imported imported;
  Forms needs;
};

Finished finish(Translation& translation, const Values& outputs);

/// Names an integer input that decides an If or a Loop, and says how to fix it. Empty if there is none.
std::string describeDecidingInputs(const Graph& graph);

/// The `rnnc import` options that cut out each recurrent part, for an error. `imports` tries a cut.
std::string describeCuts(const Graph& graph,
                         const std::function<bool(const Names& inputs, const Names& outputs)>& imports);

}  // namespace rnnc::onnx
