// What the ops share while one graph becomes one cell: above all, the way from a Value to a vector and back.
#pragma once

#include <functional>

#include "frontend/onnx/boundary.h"
#include "frontend/onnx/cell_writer.h"
#include "rnnc/error.h"

namespace rnnc::onnx {

/// Says that the roles that were guessed for the inputs' axes do not reach a recurrent node as it needs them.
class Misfit : public Error {
 public:
  using Error::Error;
};

/// Costlier forms of the recurrent layers. Translating with the plain ones shows whether the graph needs these.
struct Forms {
  /// The cell runs through the padding and takes a mask in place of `lengths`, because the graph reads the padding.
  bool masked = false;
  /// LSTMs return c too, because the graph computes with it.
  bool returnsC = false;

  bool operator==(const Forms&) const = default;
};

/// An element that depends on one element of a source and on nothing else, so that it can be worked out on the host.
struct FunctionOfInput {
  Lane argument;
  std::function<double(double)> apply;
  int operations = 0;
};

class Translation {
 public:
  Translation(int64_t opset, Frame frame, Forms forms, bool isCalledAsGraph)
      : opset(opset), forms(forms), isCalledAsGraph(isCalledAsGraph) {
    boundary.frame = frame;
  }

  const Frame& frame() const { return boundary.frame; }

  /// These throw for what is known only at run time.
  int64_t known(const Integer& integer) const;
  std::vector<int64_t> knownIntegers(const Value& value) const;
  const Integers& integers(const Value& value) const;
  Axis axisOfSize(const Integer& size) const;

  /// The shape to which NumPy's rules broadcast these. A fixed axis gives way to time or batch.
  static Axes commonAxes(std::span<const Axes> shapes);
  /// Broadcasts. A fixed axis can become time or batch if the graph fixes those at its size.
  Value conform(Value value, const Axes& axes);

  /// The same tensor, with lanes as its elements.
  Value inCell(const Value& value);
  /// All the elements of one step of one sequence.
  VectorId vectorOf(const Value& value);
  /// The same, or a vector of length 1 if they are all the same.
  VectorId operandOf(const Value& value);
  /// The vector has as many elements as the axes, or one.
  Value valueOf(VectorId vector, Axes axes, Type type = Type::Float) const;
  VectorId compute(int64_t width, const Formula& formula, std::vector<VectorId> operands);
  /// Of operands with one width, or width 1.
  VectorId elementwise(const Formula& formula, std::vector<VectorId> operands);
  VectorId number(float number);
  /// Declares a param or a layer once, however many nodes make the same declaration from the same constants.
  VectorId declareFor(const Values& constants, std::string_view name, int64_t width, Declaration declaration);

  /// Rounds each element, or the like. `convert` does on the host what the formula does. Its operand 0 is the value.
  Value converted(const Value& value, const Formula& formula, std::function<double(double)> convert,
                  std::vector<VectorId> others = {});
  /// The same tensor, with the elements that `converted` was given in place of those that it gave.
  Value beforeConversion(const Value& value) const;
  /// The value, but NaN where `fails` is 1, which in a call is an error. Throws if that is known already.
  Value checked(const Value& value, const Value& fails, const Node& node, std::string_view why);

  enum class OverTime { First, Last, Sum, Max };
  /// Over all T steps, padding included.
  VectorId overTime(OverTime kind, VectorId vector);
  /// 0, 1, ... at each step, and T.
  VectorId stepNumber();
  VectorId stepCount();
  /// The vector for a constant that is one number made from T alone. Unlike stepCount, it does not yet count as read.
  std::optional<VectorId> countedFor(const Value& value);

  Value addSource(Source source);
  /// The index of the source that the vector is.
  std::optional<size_t> sourceOf(VectorId vector) const;
  std::optional<FunctionOfInput> functionOf(Lane lane) const;
  /// An `int` or a mask that the cell takes, made from one element of a source.
  VectorId inputFrom(Lane lane, Feed::Kind kind);
  /// The feed gets its name once the cell's names are settled: that of `owner`, and then its own.
  void addFeed(VectorId owner, Feed feed) { feeds.emplace_back(owner, std::move(feed)); }

  const int64_t opset;
  const Forms forms;
  const bool isCalledAsGraph;
  CellWriter cell;
  Boundary boundary;
  std::vector<std::pair<VectorId, Feed>> feeds;
  std::map<VectorId, FunctionOfInput> functions;

  /// Of the node that is being translated: what to name its vectors, and the order of its operands and results.
  std::string hint;
  Order order;

  struct Check {
    VectorId result, fails;
    std::string message;
  };
  std::vector<Check> checks;
  /// The layers that sum over the steps or take their maximum, with their states.
  std::map<VectorId, Names> runningLayers;
  Names notes;

  /// What the recurrent nodes leave behind.
  struct FinalState {
    VectorId layer, call;
    std::string suffix;
    /// Whether its vector can be computed with. It is always among the cell's final states.
    bool isReadable;
  };
  std::map<VectorId, FinalState> finalStates;
  std::set<VectorId> zeroInPadding;
  std::set<Lane> lengths;
  /// The layers that start from what the graph computes from its inputs, with the descriptions of their nodes.
  std::map<VectorId, std::string> startedLayers;
  bool readsAllSteps = false;
  std::map<std::string, int> layersInScope;
  Names cells;

 private:
  Value promote(const Value& constant, const Axes& axes);
  VectorId runOf(std::span<const Lane> lanes);
  VectorId running(OverTime kind, VectorId vector);

  struct Conversion {
    Value from;
    std::function<double(double)> apply;
  };

  std::map<VectorId, Conversion> conversions_;
  std::map<VectorId, size_t> sources_;
  std::map<std::pair<Lane, Feed::Kind>, VectorId> inputs_;
  std::map<std::pair<OverTime, VectorId>, VectorId> running_;
  std::map<std::pair<std::string, std::vector<std::shared_ptr<const Elements>>>, VectorId> declared_;
};

/// A node with its operands.
struct Call {
  Translation& translation;
  const Node& node;
  std::vector<std::optional<Value>> operands;

  bool has(size_t index) const { return index < operands.size() && operands[index]; }
  /// Throws if it is left out.
  const Value& operator[](size_t index) const;
  /// A list that older opsets give as an attribute, and newer ones as an input.
  std::optional<std::vector<int64_t>> list(std::string_view attribute, size_t input) const;
};

/// The module that a node's name shows, such as "encoder/lstm" in "/encoder/lstm/LSTM_1". Else `fallback`.
std::string scopeOf(const Node& node, std::string_view fallback);

}  // namespace rnnc::onnx
