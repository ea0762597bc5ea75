// Converts between the graph's inputs and outputs and the tensors of the cell that was made from it.
#pragma once

#include <functional>

#include "frontend/onnx/graph.h"

namespace rnnc::onnx {

/// What the graph's inputs say of time and batch.
struct Frame {
  /// A graph with no such axis has one step, or one sequence.
  bool hasTime = false, hasBatch = false;
  /// The sizes that the graph fixes.
  std::optional<int64_t> steps = {}, batch = {};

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
  /// Floats that the graph casts to integers.
  bool holdsWholeNumbers = false;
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
  };

  Kind kind;
  std::string name;
  size_t source;
  /// Among the source's elements of one step of one sequence.
  std::vector<int64_t> elements;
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
  /// Outputs and final states of the cell.
  Names results = {};
  /// For each element, the index in `results` and the place in that vector.
  Lanes elements = {};
  bool isFinalState = false;
  /// It lacks time or batch in a call where that is 1.
  bool isSqueezed = false;
};

struct Boundary {
  Frame frame;
  /// The graph's inputs come first, in its order.
  std::vector<Source> sources;
  std::vector<Feed> feeds;
  std::vector<StepChoice> stepChoices;
  std::vector<Sink> sinks;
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
  /// Throws for a state that would have no effect on a call, or a wrong one.
  void checkCarried(const Names& states) const;
  /// `results` has all the outputs and final states of the cell.
  Tensors toGraph(const Arguments& arguments, const Tensors& results) const;
};

}  // namespace rnnc::onnx
