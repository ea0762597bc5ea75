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
    /// How many frames of a step lie past the end of the stream. It has no source.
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

  bool hasSource() const { return kind != Kind::Flush && kind != Kind::Unread; }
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
  /// An output of the cell that is 1 at the frames which this has, unless it has all.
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

/// An axis that must not have size 1: the Squeeze that would drop it, and the node that needs it.
struct LostAxis {
  Axis axis;
  std::string squeeze, reader;
};

/// A range of an axis of the tensors, as if they were joined along it. It has zeros past their end.
Tensor joinedRange(std::initializer_list<ConstView> parts, size_t axis, int64_t begin, int64_t count);

struct Boundary {
  Frame frame;
  /// The axes of time point into it.
  std::shared_ptr<Paces> paces;
  /// The graph's inputs come first, in its order.
  std::vector<Source> sources;
  std::vector<Feed> feeds;
  std::vector<StepChoice> stepChoices;
  std::vector<Sink> sinks;
  /// Each is also a source, which a call may give as the initial state. Their outputs are no sinks.
  std::vector<FedState> fedStates;
  /// Why the mode is Whole.
  std::string fallbackCause;
  /// Why no state can be carried, if none can.
  std::string whyStateless;
  /// So many steps of the cell end a stream, since the graph looks ahead.
  int64_t latency = 0;
  /// Tensors that a caller may give, but that the cell does not take: inputs that no output needs, and weights that the
  /// import took from the arguments.
  std::set<std::string> ignored;
  /// Those that the import took from the weights, which no call can change.
  std::set<std::string> weights;
  std::vector<LostAxis> lostAxes;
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

  /// Of the inputs' frames, from the cell's first step on.
  struct FrameRange {
    int64_t begin, end;
  };

  /// The frames of the graph's T in one step of the cell.
  int64_t period() const { return paces->period(); }

  /// Checks the names, types and shapes of a call's tensors, and learns its T and B.
  Frame frameOf(const Tensors& inputs) const;
  /// The cell's tensors for so many steps. Frames past those of the call end the stream. Initial states may be left
  /// out.
  Arguments toCell(const Tensors& inputs, const Frame& call, int64_t steps) const;
  /// Both, for the steps that hold a frame.
  Arguments toCell(const Tensors& inputs) const;

  /// These throw if no state can be carried, and if this one would have no effect on a call, or a wrong one.
  void checkCarried() const;
  void checkCarried(std::string_view state) const;

  /// The outputs that these frames add. `results` has all the outputs and final states of the cell.
  Tensors toGraph(const Arguments& arguments, const Tensors& results, FrameRange frames) const;
  /// Those of a step graph for its next call.
  Tensors fedInputsAfter(const Tensors& results) const;
};

}  // namespace rnnc::onnx
