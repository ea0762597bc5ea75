// Turns an ONNX model into a cell and its weights. docs/reference/onnx.md says which graphs can be expressed.
//
// graph_reader decodes the file, and preparation cuts and tidies the graph. roles guesses which axes of the inputs are
// time and batch. For each guess, evaluation runs the ops on symbolic values, which writes the cell, and outputs joins
// the cell to the graph's tensors. Around each op, number_types, fixed_steps and open_squeezes follow what a cell
// lacks: types other than f32, a fixed T, and a rank that depends on the call. A wrong guess fails, and never gives a
// wrong cell. diagnosis explains a failure.
#pragma once

#include <filesystem>

#include "frontend/onnx/boundary.h"

namespace rnnc::onnx {

struct ImportOptions {
  /// Tensors of the graph at which to cut it. Empty for its own inputs, and its own outputs.
  Names inputs = {}, outputs = {};
  /// Under the graph's names. They replace its constants, and supply the weights that it has as inputs.
  const Tensors* weights = nullptr;
  /// The inputs of a call, if there is one. They can supply weights too, and sizes that the graph leaves open.
  const Tensors* arguments = nullptr;
  /// Whether calls go through the boundary. Outputs then have ONNX's values even in the padding, where a cell that
  /// takes `lengths` gives zeros, and a number that f32 cannot follow is an error, where a cell on its own gives NaN.
  bool isCalledAsGraph = false;
};

struct Imported {
  /// It begins with the notes, as comments.
  std::string source;
  Tensors weights;
  /// How the cell's tensors differ from the graph's, as lines of ASCII.
  Names notes;
  Boundary boundary;
  /// What a call gives, in the graph's order.
  Names inputs = {};
  /// Weights that the graph has as inputs and that were not given. `weights` holds arbitrary numbers for them.
  Names missingWeights = {};
  /// The files of external data that were read, with all links resolved.
  std::vector<std::filesystem::path> dataFiles = {};

  /// Throws if there are missing weights. `how` says how to give them.
  void requireWeights(std::string_view how) const;
};

Imported importModel(const std::filesystem::path& path, const ImportOptions& options = {});

/// By the file's extension.
bool isOnnx(const std::filesystem::path& path);

}  // namespace rnnc::onnx
