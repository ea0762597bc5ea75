// Turns the text of a .rnn file into the rnn dialect.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ir/mlir.h"

namespace rnnc::frontend {

struct Options {
  /// The entry cell; by default the last in the file.
  std::string cell = {};
  std::map<std::string, int64_t> sizes = {};
  /// Whole shapes of the tensors at hand, by name. They fix the sizes that `sizes` leaves out, and must agree with
  /// the rest. Names that the model lacks are ignored.
  std::map<std::string, std::vector<int64_t>> shapes = {};
  /// By their full names. A whole number may stand in `sizes` instead.
  std::map<std::string, double> constants = {};
  /// The full name of a layer, for Result::layerAlone.
  std::string layer = {};
};

struct Result {
  /// Holds one rnn.model in equation form, or is null.
  mlir::OwningOpRef<mlir::ModuleOp> module;
  /// Why `module` is null, ready to print, without a final newline.
  std::string errors;
  /// The name of the library cell of each layer that has one, by the layer's full name.
  std::map<std::string, std::string> libraryLayers = {};
  /// The source in UTF-8, and then a new entry cell that only calls Options::layer.
  std::string layerAlone = {};
};

/// Loads the rnn dialect into `context`. `text` is the file's bytes, as SourceFile takes them.
Result translate(mlir::MLIRContext& context, std::string_view fileName, std::string_view text, const Options& options);

}  // namespace rnnc::frontend
