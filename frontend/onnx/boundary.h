// Converts between the graph's inputs and outputs and the tensors of the cell that was made from it.
#pragma once

#include <functional>

#include "frontend/onnx/graph.h"

namespace rnnc::onnx {

enum class Mode {
  /// Time and batch are axes of the graph's tensors.
  Streaming,
  /// The fallback: a call of the graph is one step of the cell, and no state outlasts it. The frame has no time.
  Whole,
  /// The graph is one step, and its fed inputs are the states. The frame has neither time nor batch, until the
  /// boundary puts the steps before the axes of the other inputs and outputs.
  Step,
};

/// What the graph's inputs say of time and batch.
struct Frame {
  /// A graph with no such axis has one step, or one sequence.
  bool hasTime = false, hasBatch = false;
  /// The sizes that the graph fixes.
  std::optional<int64_t> steps = {}, batch = {};
  Mode mode = Mode::Streaming;

  std::optional<int64_t> sizeOf(const Axis& axis) const;
  std::optional<int64_t> valueOf(const Integer& integer) const;
};

struct GraphTensor {
  std::string name;
  Axes axes;
  Type type;
  Format format = {};
};

/// An input of the graph, or a constant that differs between steps or sequences and so must be an input of the cell.
struct Source : GraphTensor {
  std::optional<Tensor> constant = {};
  /// The elements of one step that are floats which the graph casts to integers.
  std::set<int64_t> wholeNumbers = {};
};

/// A table that a token indexes.
struct Lookup {
  int64_t rows;
  /// What the graph does to a token first.
  std::function<double(double)> index;
  std::string node;
};

/// A tensor that the cell takes.
struct Feed {
  enum class Kind {
    Floats,
    State,
    Token,
    Lengths,
    /// 1 at the steps before the length, and 0 after.
    Mask,
    /// 1 at the steps that end a stream, and else 0. It has no source.
    Flush,
    /// The input of a cell that reads none of the graph's. It has no source.
    Unread,
  };

  Kind kind;
  std::string name;
  size_t source;
  /// Among the source's elements of one step of one sequence. Empty for all, in their order.
  std::vector<int64_t> elements;
  /// In the cell. A token and lengths have none.
  Dims shape = {};
  bool perStep = false;
  std::vector<Lookup> lookups = {};
};

/// An element of a source from which the graph computes the number of a step.
struct StepChoice {
  size_t source;
  int64_t element;
  std::function<double(double)> step;
};

/// An output of the graph.
struct Sink : GraphTensor {
  struct Result {
    std::string name;
    /// In the cell.
    Dims shape;
  };

  /// One output of the cell with the same elements, or final states. None for a constant.
  std::vector<Result> results = {};
  /// Of final states: for each element, the index in `results` and the place there.
  std::vector<std::pair<size_t, int64_t>> elements = {};
  std::optional<Tensor> constant = {};
  /// An output of the cell that is 1 at the steps which this has, unless it has all.
  std::string presence = {};
  bool isFinalState = false;
  /// It lacks time or batch in a call where that is 1.
  bool isSqueezed = false;
};

/// A state of a step graph. Its tensor in the cell is [B, shape], where B is 1.
struct FedState {
  /// The graph's input, and the output that feeds it.
  GraphTensor input;
  std::string output;
  std::string name = {};
  Dims shape = {};
};

struct Boundary {
  Frame frame;
  /// The graph's inputs come first, in its order.
  std::vector<Source> sources;
  std::vector<Feed> feeds;
  std::vector<StepChoice> stepChoices;
  std::vector<Sink> sinks;
  /// Each is also a source, which a call may give as the initial state. Their outputs are no sinks.
  std::vector<FedState> fedStates;
  /// Why the mode is Whole.
  std::string fallbackCause;
  /// The steps by which the graph looks ahead. So many end a stream.
  int64_t latency = 0;
  /// Tensors that a caller may give, but that the cell does not take: inputs that no output needs, and weights that the
  /// import took from the arguments.
  std::set<std::string> ignored;
  /// Those that the import took from the weights, which no call can change.
  std::set<std::string> weights;
  /// For the roles of an axis that must not have size 1: the Squeeze that would drop it, and the node that needs it.
  std::map<std::string, std::pair<std::string, std::string>> lostAxes;
  /// Whether an output depends on the tokens in the padding.
  bool readsPaddedTokens = false;
  /// An output of the cell, if there are checks, and the error that each of its elements stands for.
  std::string checksOutput;
  Names checks;
  /// States that belong to one call, and so are not handed to the caller.
  Names statesOfOneCall;
  /// States that each call starts from the graph's inputs, with the descriptions of their nodes.
  std::map<std::string, std::string> startedStates;

  struct Arguments {
    Tensors tensors;
    int64_t steps, batch;
  };

  /// Checks tensors that have the graph's names and shapes, and gives the cell's. Initial states may be left out.
  Arguments toCell(const Tensors& inputs) const;
  /// The cell's tensors for the steps that end a stream, whose last call had these.
  Arguments toFlush(const Arguments& last) const;
  /// Throws for a state that would have no effect on a call, or a wrong one.
  void checkCarried(const Names& states) const;
  /// `results` has all the outputs and final states of the cell.
  Tensors toGraph(const Arguments& arguments, const Tensors& results) const;
};

}  // namespace rnnc::onnx
