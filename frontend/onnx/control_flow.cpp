#include "frontend/onnx/control_flow.h"

#include <numeric>

#include "frontend/onnx/stages.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

Values runBranch(const Call& call, bool side) {
  return call.evaluation->runSubgraph(subgraph(call, side ? "then_branch" : "else_branch"), {});
}

/// An If whose condition is known only at run time. The cell computes both sides.
class Choice {
 public:
  explicit Choice(const Call& call) : call_(call), translation_(call.translation), condition_(withAxes(call[0], {})) {}

  Values results() {
    const Side yes = side(true), no = side(false);
    if (!yes.results && !no.results) throw Error(yes.error);
    if (!yes.results) return onlySide(no, false, yes.error);
    if (!no.results) return onlySide(yes, true, no.error);
    return chosen(*yes.results, *no.results);
  }

 private:
  struct Side {
    std::optional<Values> results;
    std::string error = {};
  };

  /// Exporters leave a branch for each shape that a model takes, and only one of them fits a call.
  bool hasOpenSizes() const { return translation_.frame().hasTime || translation_.frame().hasBatch; }

  Value isTaken(bool side) const { return side ? condition_ : runOp(call_, "Not", {condition_}); }

  Side side(bool which) {
    auto& checks = translation_.ports.checks;
    const size_t earlier = checks.size();
    try {
      Values results = runBranch(call_, which);
      for (size_t i = earlier; i < checks.size(); ++i) {
        const TermId taken = translation_.termOf(isTaken(which)), fails = checks[i].fails;
        checks[i].fails = translation_.compute(translation_.cell.shape(fails), {"where($0, $1, 0)"}, {taken, fails});
      }
      return {std::move(results)};
    } catch (const Error& error) {
      if (hasOpenSizes()) throw Fallback(error.what());
      checks.resize(earlier);
      return {std::nullopt, error.what()};
    }
  }

  Values onlySide(const Side& side, bool which, const std::string& otherError) {
    const std::string_view other = which ? "else" : "then";
    translation_.notes.push_back(fmt::format("node {} (If): its '{}' branch does not fit, and must not be taken",
                                             literalName(call_.node.name), other));
    const std::string why = fmt::format("the call takes its '{}' branch, which fails: {}", other, otherError);
    Values results = *side.results;
    for (Value& result : results) {
      if (result.items) fail("it gives a sequence, and its '{}' branch fails: {}", other, otherError);
      if (result.count() > 0)
        result = translation_.checked(translation_.inCell(result), isTaken(!which), call_.node, why);
    }
    return results;
  }

  Values chosen(const Values& yes, const Values& no) const {
    if (yes.size() != no.size()) fail("its branches give {} and {} tensors", yes.size(), no.size());
    Values results;
    for (size_t i = 0; i < yes.size(); ++i) results.push_back(chosen(yes[i], no[i]));
    return results;
  }

  Value chosen(const Value& yes, const Value& no) const {
    if (yes.items || no.items) return Value::sequence(chosen(itemsOf(call_, yes), itemsOf(call_, no)));
    if (yes.axes != no.axes) {
      const std::string message =
          fmt::format("its condition is known only at run time, and its branches give the shapes {} and {}",
                      toString(yes.axes), toString(no.axes));
      hasOpenSizes() ? throw Fallback(message) : throw Error(message);
    }
    if (yes.elements && no.elements && *yes.elements == *no.elements) return yes;
    return runOp(call_, "Where", {condition_, yes, no});
  }

  const Call& call_;
  Translation& translation_;
  const Value condition_;
};

Values branch(const Call& call) {
  const Value& condition = call[0];
  if (condition.items || condition.count() != 1) fail("its condition must be one element");
  if (const std::optional<double> number = condition.uniformNumber()) return runBranch(call, *number != 0);
  if (!std::ranges::all_of(condition.axes, &Axis::isFixed)) {
    fail<Fallback>("its condition has shape {}, but must be one element", toString(condition.axes));
  }
  return Choice(call).results();
}

}  // namespace

const Graph& subgraph(const Call& call, std::string_view attribute) {
  const std::shared_ptr<const Graph>& graph = call.node.attribute(attribute).graph;
  if (!graph) fail("it needs a graph as its attribute '{}'", attribute);
  return *graph;
}

Values ownOperands(const Call& call, size_t first) {
  Values values;
  for (size_t i = first; i + call.node.captures < call.operands.size(); ++i) values.push_back(call[i]);
  return values;
}

Value runOp(const Call& call, std::string op, const Values& operands,
            const std::map<std::string, std::vector<int64_t>>& attributes) {
  Node node{std::move(op), call.node.name, Names(operands.size(), "operand"), {"result"}, {}};
  if (!call.node.outputs.empty() && !call.node.outputs[0].empty()) node.outputs = {call.node.outputs[0]};
  for (const auto& [name, integers] : attributes) node.attributes[name].integers = integers;
  return call.evaluation->runMadeNode(std::move(node), operands);
}

Value withAxisMoved(const Call& call, const Value& value, size_t from, size_t to) {
  if (from == to) return value;
  std::vector<int64_t> order(value.axes.size());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return runOp(call, "Transpose", {value}, {{"perm", order}});
}

Value stacked(const Call& call, const Values& parts) {
  Values rows;
  for (const Value& part : parts) rows.push_back(runOp(call, "Unsqueeze", {part}, {{"axes", {0}}}));
  return runOp(call, "Concat", rows, {{"axis", {0}}});
}

Value integerScalar(Integer integer) { return Value::of({}, Integers{integer}, Type::Integer); }

void addControlOps(OpTable& table) {
  table["If"] = branch;
  addLoopOps(table);
  addSequenceOps(table);
}

}  // namespace rnnc::onnx
