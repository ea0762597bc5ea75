// Turns an ONNX model into a cell and its weights. docs/reference/onnx.md says which graphs can be expressed.
//
// graph_reader decodes the file, and preparation cuts and tidies the graph. import chooses the mode. roles guesses
// which axes of the inputs are time and batch, and search tries the guesses. For each, evaluation runs the ops on
// symbolic values, which writes the cell, and outputs joins the cell to the graph's tensors. Around each op,
// number_types, fixed_steps and open_squeezes follow what a cell lacks: types other than f32, a fixed T, and a rank
// that depends on the call. A wrong guess fails, and never gives a wrong cell. diagnosis explains a failure.
#pragma once

#include <filesystem>

#include "frontend/onnx/boundary.h"
#include "frontend/onnx/fed_pairs.h"
#include "frontend/onnx/sizes.h"
#include "rnnc/error.h"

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
  /// With any, the graph is one step.
  FedPairs feeds = {};
  /// Inputs that become constants: all their elements, or one for all.
  std::map<std::string, std::vector<double>> fixed = {};
  /// Sizes that the graph leaves open.
  std::map<std::string, int64_t> sizes = {};
  /// The graph must stream, if need be with a latency.
  bool stream = false;
  /// With `stream`, the axis that is time, as `axisNamed` takes it. Empty if rnnc is to find it.
  std::string time = {};
};

struct Imported {
  /// It begins with the notes, as comments.
  std::string source;
  Tensors weights;
  /// How the cell and its tensors differ from the graph and its own, as lines of ASCII.
  Names notes;
  Boundary boundary;
  /// Weights that the graph has as inputs and that were not given. `weights` holds arbitrary numbers for them.
  Names missingWeights = {};
  /// The open sizes that this cell is for. Another call may need another cell.
  std::vector<std::pair<OpenSize, int64_t>> boundSizes = {};
  /// Those that it takes for T or B, which must then agree.
  std::vector<std::pair<OpenSize, char>> sharedSizes = {};
  /// The ranks that it is for, of inputs whose shapes the file leaves out.
  std::map<std::string, size_t> boundRanks = {};
  /// The lengths of the inputs, and of the outputs, that are sequences. The boundary has their tensors.
  std::map<std::string, size_t> inputLengths = {}, outputLengths = {};

  /// Whether a call has the open sizes that this cell is for. It may still be wrong in other ways. `shapeOf` gives null
  /// for an input that is left out.
  bool suits(const std::function<const Shape*(const std::string&)>& shapeOf) const;
};

struct Prepared;

/// A graph that has been read, and can become a cell for each shape of its inputs.
class Importer {
 public:
  /// Needs the tensors in `options` for as long as it lasts.
  Importer(std::filesystem::path path, ImportOptions options);

  /// What a call takes and gives, in the graph's order. Fed pairs and constants are left out.
  const Names& inputs() const { return inputs_; }
  const Names& outputs() const { return outputs_; }
  bool isSequence(std::string_view input) const { return sequences_.contains(input); }
  const ImportOptions& options() const { return options_; }
  const DataFiles& dataFiles() const;
  /// Throws if the graph has weights as inputs that were not given. `how` says how to give them.
  void requireWeights(std::string_view how) const;
  /// Options that the user may want, as lines of ASCII.
  Names advice() const;

  /// Nothing if the cell depends on sizes that only a call gives.
  std::optional<Imported> beforeCall() const;
  /// The shapes are a call's, of any of the inputs. Sizes that they leave open are 1 where that is the likely meaning.
  Imported forCall(const Shapes& shapes) const;
  /// For the arguments of the options, if there are any.
  Imported forArguments() const;

 private:
  [[noreturn]] void refuse(const Error& error, bool advises) const;
  Imported completed(Imported imported) const;

  std::filesystem::path path_;
  ImportOptions options_;
  std::shared_ptr<const Prepared> prepared_;
  Names inputs_, outputs_;
  std::set<std::string, std::less<>> sequences_;
};

/// By the file's extension.
bool isOnnx(const std::filesystem::path& path);

}  // namespace rnnc::onnx
