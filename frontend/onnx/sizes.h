// The sizes that a graph's inputs leave open.
#pragma once

#include "frontend/onnx/graph.h"

namespace rnnc::onnx {

using Shapes = std::map<std::string, std::vector<int64_t>>;

struct OpenSize {
  std::string input;
  size_t axis;
  /// The file's name for it, which other axes may share. Else the input's name and the axis, as in "audio.1".
  std::string name;

  bool looksLikeBatch() const;
};

std::vector<OpenSize> openSizes(const Graph& graph);

/// An axis of an input, open or not, by its size's name or as "audio.1". Throws UsageError if there is none.
OpenSize axisNamed(const Graph& graph, const std::string& name);

/// By an OpenSize's name, or by input and axis. Throws UsageError for a name that is neither.
void setSizes(Graph& graph, const std::map<std::string, int64_t>& sizes);

/// Gives inputs these shapes, and other inputs the sizes of the same names. Throws for a shape that the file rules out.
void takeShapes(Graph& graph, const Shapes& shapes);

/// A sequence among the graph's inputs or outputs is passed as tensors with these names: "list.0", "list.1".
std::string nameOfItem(const std::string& sequence, size_t index);

/// Replaces each input that is a sequence by the tensors that `shapes` has of it. Returns their numbers.
std::map<std::string, size_t> takeSequencesApart(Graph& graph, const Shapes& shapes);

/// "[batch, ?, 5]".
std::string describeShape(const Declared& declared);

}  // namespace rnnc::onnx
