// An ONNX graph in plain structures.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string_view>

#include "frontend/onnx/value.h"

namespace rnnc::onnx {

using Names = std::vector<std::string>;

struct Graph;

/// A single number or string is a list of one.
struct Attribute {
  std::vector<int64_t> integers;
  Floats floats;
  Names strings;
  std::optional<Value> tensor;
  std::shared_ptr<const Graph> graph;
};

struct Node {
  /// An op from outside the standard has its domain before it.
  std::string op, name;
  /// An empty name stands for one that is left out. The inputs end with the captures.
  Names inputs, outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  /// How many tensors the graphs of an If, Loop or Scan read from the graph around them.
  size_t captures = 0;

  /// Empty if there is none.
  const std::string& input(size_t index) const;
  bool has(std::string_view attributeName) const { return attributes.contains(attributeName); }
  /// Empty if there is none.
  const Attribute& attribute(std::string_view attributeName) const;
  /// These throw if the attribute has another type, or is needed and missing.
  int64_t integer(std::string_view attributeName, std::optional<int64_t> fallback = std::nullopt) const;
  float number(std::string_view attributeName, float fallback) const;
  std::string text(std::string_view attributeName, std::string_view fallback) const;

  bool isRecurrent() const { return op == "RNN" || op == "GRU" || op == "LSTM"; }
  /// "node '/fc/Gemm' (Gemm)".
  std::string describe() const;
};

/// The inputs of RNN, GRU and LSTM.
enum RecurrentInput : size_t { kX, kW, kR, kBias, kSequenceLens, kInitialH, kInitialC, kPeepholes };

/// What the file says of a tensor.
struct Declared {
  Type type = Type::Float;
  /// An axis of unknown size has none. There is no shape at all if the rank is unknown.
  std::optional<std::vector<std::optional<int64_t>>> shape = {};
  Format format = {};
  /// For each axis, the name of its size. It may be empty.
  Names sizeNames = {};
  /// It is a list of such tensors.
  bool isSequence = false;
};

/// For the location of each file of external data, its path with all links resolved.
using DataFiles = std::map<std::string, std::filesystem::path>;

struct Graph {
  /// Each reads only what is above it, unless the file has a cycle. Constant nodes have become constants, and calls of
  /// local functions their nodes.
  std::vector<Node> nodes;
  std::map<std::string, Value> constants;
  /// No input is a constant.
  Names inputs, outputs;
  std::map<std::string, Declared> declared;
  int64_t opset = 0;
  DataFiles dataFiles;
};

/// Puts each node below those that it reads, and otherwise keeps the order. Nodes on a cycle come last.
void sortNodes(Graph& graph);

/// Removes the nodes that no output needs, and leaves out such outputs of the others. Returns the tensors that remain.
std::set<std::string> dropUnneededNodes(Graph& graph);

/// Finds where a graph's tensors come from. The graph's nodes must stay where they are.
class Ancestry {
 public:
  explicit Ancestry(const Graph& graph);

  /// Null for an input or a constant.
  const Node* producer(const std::string& tensor) const;

  enum class Through { All, Data };
  /// The tensors and all that they are computed from. With Data, what lends only its shape is left out.
  std::set<std::string> of(Names tensors, Through through = Through::All) const;

 private:
  std::map<std::string, const Node*> producers_;
};

/// What becomes of one of ONNX's element types.
struct ElementType {
  Type type;
  Format format = {};
};

/// Throws for a type that rnnc does not read.
ElementType elementTypeOf(int64_t code);

/// Also reads the files of external data, which must lie in the model's folder or below it, wherever links lead.
Graph readGraph(const std::filesystem::path& path);

/// A name from the file, in quotes, with each byte but printable ASCII as \xNN. It is safe in a comment and a shell.
std::string literalName(std::string_view name);

}  // namespace rnnc::onnx
