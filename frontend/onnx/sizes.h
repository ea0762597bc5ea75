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

/// By an OpenSize's name, or by input and axis. Throws UsageError for a name that is neither.
void setSizes(Graph& graph, const std::map<std::string, int64_t>& sizes);

/// Gives inputs these shapes, and other inputs the sizes of the same names. Throws for a shape that the file rules out.
void takeShapes(Graph& graph, const Shapes& shapes);

/// "[batch, ?, 5]".
std::string describeShape(const Declared& declared);

}  // namespace rnnc::onnx
