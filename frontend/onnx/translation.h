// What the ops share while one graph becomes one cell: above all, the way from a Value to a term and back.
#pragma once

#include <functional>

#include "frontend/onnx/boundary.h"
#include "frontend/onnx/moves.h"
#include "rnnc/error.h"

namespace rnnc::onnx {

/// Says that the graph does not keep time or batch apart. It may still translate with all its sizes bound.
class Fallback : public Error {
 public:
  using Error::Error;
};

/// Says that the roles that were guessed for the inputs' axes do not reach a recurrent node as it needs them.
class Misfit : public Fallback {
 public:
  using Fallback::Fallback;
};

/// Costlier forms of the cell. Translating with the plain ones shows whether the graph needs these.
struct Forms {
  /// The cell runs through the padding and takes a mask in place of `lengths`, because the graph reads the padding.
  bool masked = false;
  /// LSTMs return c too, because the graph computes with it.
  bool returnsC = false;
  /// The cell takes further steps that end a stream, because the graph looks ahead.
  bool flushes = false;
  /// The frames of the graph's T that one step of the cell takes, because the graph has strides along time.
  int64_t period = 1;

  bool operator==(const Forms&) const = default;
};

/// An element that depends on one element of a source and on nothing else, so that it can be worked out on the host.
struct FunctionOfInput {
  Place argument;
  std::function<double(double)> apply;
  int operations = 0;
};

/// What joins the cell to the graph's tensors, until the cell's names are settled.
struct Ports {
  struct Check {
    TermId result, fails;
    std::string message;
  };

  /// Each gets the name of its owner, and then its own.
  std::vector<std::pair<TermId, Feed>> feeds;
  /// For each of `boundary.fedStates`.
  std::vector<TermId> fedStates;
  std::vector<Check> checks;
};

/// What the ops along time leave behind.
struct Timeline {
  /// The input that counts the frames of a step that lie past the end of a stream, and its sum so far.
  struct Flush {
    TermId input, total;
  };

  /// Whether a graph that looks ahead may stream with a latency. Else it falls back.
  bool mayLag = false;
  /// Whether anything depends on steps past a sequence's length.
  bool readsAllSteps = false;
  /// The layers that sum over the steps or the like, with their states.
  std::map<TermId, Names> runningLayers = {};
  /// Their results and those of delays, by what made them and from what.
  std::map<std::pair<std::string, TermId>, TermId> made = {};
  /// By the term of a value that is padded with its first frame: the value before that, and the head after.
  std::map<TermId, std::pair<Value, std::shared_ptr<const Value>>> paddedWithFirst = {};
  /// The lengths that terms count.
  std::map<TermId, Integer> counted = {};
  /// Terms in which each step reads what only the whole call gives, with the nodes that made them.
  std::vector<std::pair<TermId, const Node*>> spanning = {};
  std::vector<TermId> statesOfOneCall = {};
  std::optional<Flush> flush = {};
  /// How many steps end a stream, and the last node that pads the end of time.
  int64_t latency = 0;
  const Node* paddedBy = nullptr;
};

/// What the recurrent nodes and the loops leave behind.
struct Recurrences {
  struct FinalState {
    TermId layer, call;
    std::string suffix;
  };

  bool areAlongTime = false, areWithinStep = false;
  /// They confirm the roles of what they read.
  std::vector<const Node*> nodesAlongTime;
  std::map<TermId, FinalState> finalStates;
  /// Stand-ins for the c of LSTMs that do not return it.
  std::vector<TermId> unreadable;
  std::set<TermId> zeroInPadding;
  std::set<Place> lengths;
  /// The layers that start from what the graph computes from its inputs, with the descriptions of their nodes.
  std::map<TermId, std::string> startedLayers;
  std::map<std::string, int> layersInScope;
  /// The bodies of the cells with each name.
  std::map<std::string, Names> cells;
};

class Translation {
 public:
  Translation(int64_t opset, Frame frame, Forms forms, bool isCalledAsGraph)
      : opset(opset), forms(forms), isCalledAsGraph(isCalledAsGraph) {
    boundary.frame = frame;
    boundary.paces = std::make_shared<Paces>(forms.period);
  }
  /// Its values point to its cell.
  Translation(const Translation&) = delete;

  const Frame& frame() const { return boundary.frame; }
  Paces& paces() const { return *boundary.paces; }

  /// These throw for what is known only at run time.
  int64_t known(const Integer& integer) const;
  std::vector<int64_t> knownIntegers(const Value& value) const;
  const Integers& integers(const Value& value) const;
  Axis axisOfSize(const Integer& size) const;

  /// The shape to which NumPy's rules broadcast these. A fixed axis gives way to time or batch.
  static Axes commonAxes(std::span<const Axes> shapes);
  /// Broadcasts. A fixed axis can become time or batch if the graph fixes those at its size.
  Value conform(const Value& value, const Axes& axes) { return repeated(fitted(value, axes), axes); }
  /// The same, but an axis of size 1 stays so.
  Value fitted(Value value, const Axes& axes);

  /// The same tensor, computed. A constant becomes a number or a param.
  Value inCell(const Value& value);
  /// All the elements of one step of one sequence, in this shape. A constant is declared with it.
  TermId termOf(const Value& value, const Dims& shape);
  /// With the value's own axes, but for those of size 1.
  TermId termOf(const Value& value) { return termOf(value, squeezed(dimsOf(value.axes))); }
  /// The term has as many elements as the axes, in any shape, or one.
  Value valueOf(TermId term, Axes axes, Type type = Type::Float);
  TermId compute(Dims shape, const Formula& formula, std::vector<TermId> operands);
  /// The operands broadcast as in NumPy.
  Value elementwise(const Formula& formula, Values operands, Type type = Type::Float);
  TermId number(float number);
  /// Declares a param or a layer once, however many nodes make the same declaration from the same constants.
  TermId declareFor(const Values& constants, std::string_view name, Dims shape, Declaration declaration);

  /// Rounds each element, or the like. `convert` does on the host what the formula does. Its operand 0 is the value.
  Value converted(const Value& value, const Formula& formula, std::function<double(double)> convert,
                  Values others = {});
  /// The same tensor, with the elements that `converted` was given in place of those that it gave.
  Value beforeConversion(const Value& value);
  /// The value, but NaN where `fails` is 1, which in a call is an error. Throws if that is known already.
  Value checked(const Value& value, const Value& fails, const Node& node, std::string_view why);

  /// In the cell, of an input or an output.
  Dims portShape(const Axes& axes) const;
  Value addSource(Source source);
  /// An input of a step graph that is fed by this output, and so is a state.
  Value addFedInput(const GraphTensor& input, const std::string& output);
  /// The index of the source that the term is.
  std::optional<size_t> sourceOf(TermId term) const;
  /// Of an element of a computed value.
  std::optional<FunctionOfInput> functionOf(const Value& value, int64_t element = 0) const;
  /// Of a term of one element.
  void setFunction(TermId term, FunctionOfInput function) { functions_.emplace(term, std::move(function)); }
  /// An `int` or a mask that the cell takes, made from one element of a source.
  TermId inputFrom(Place place, Feed::Kind kind);
  void addFeed(TermId owner, Feed feed) { ports.feeds.emplace_back(owner, std::move(feed)); }

  const int64_t opset;
  const Forms forms;
  const bool isCalledAsGraph;
  CellWriter cell;
  Boundary boundary;
  Ports ports;
  Timeline time;
  Recurrences recurrences;
  Names notes;

  /// Of the node that is being translated: what to name its terms, and the order of its operands and results.
  std::string& hint = cell.hint;
  Order order;
  const Node* node = nullptr;

 private:
  Value promote(const Value& constant, const Axes& axes);
  TermId constantTerm(const Value& constant, const Dims& shape);

  struct Conversion {
    TermId from;
    std::function<double(double)> apply;
  };

  std::map<TermId, Conversion> conversions_;
  std::map<TermId, FunctionOfInput> functions_;
  std::map<TermId, size_t> sources_;
  std::map<std::pair<Place, Feed::Kind>, TermId> inputs_;
  std::map<std::pair<std::string, std::vector<std::shared_ptr<const Elements>>>, TermId> declared_;
};

class Evaluation;

/// A node with its operands.
struct Call {
  Translation& translation;
  const Node& node;
  std::vector<std::optional<Value>> operands;
  /// Runs subgraphs.
  Evaluation* evaluation = nullptr;

  bool has(size_t index) const { return index < operands.size() && operands[index]; }
  /// Throws if it is left out.
  const Value& operator[](size_t index) const;
  /// A list that older opsets give as an attribute, and newer ones as an input.
  std::optional<std::vector<int64_t>> list(std::string_view attribute, size_t input) const;
};

/// The module that a node's name shows, such as "encoder/lstm" in "/encoder/lstm/LSTM_1". Else `fallback`.
std::string scopeOf(const Node& node, std::string_view fallback);

}  // namespace rnnc::onnx
