// The files that a command names: a model, as source, a model.cu or ONNX, and its tensors.
#pragma once

#include <optional>
#include <string>

#include "frontend/onnx/import.h"
#include "rnnc/compile.h"
#include "rnnc/session.h"
#include "runtime/core/load_plan.h"
#include "tools/rnnc/options.h"

namespace rnnc::cli {

class Model {
 public:
  /// Reads every file, and refuses options that contradict a model.cu.
  explicit Model(const Options& options);

  /// Under the cell's names and shapes. Empty if no file was given.
  const Tensors& weights() const { return imported_ ? imported_->weights : weights_; }
  const Tensors& inputs() const { return imported_ ? arguments_.tensors : inputs_; }
  const Tensors& outputGrads() const { return outputGrads_; }
  bool hasWeights() const { return imported_ || !options_.weights.empty(); }

  /// Empty for a model.cu.
  const Source& source() const { return source_; }
  const CompileOptions& compileOptions() const { return compile_; }

  /// Only for an ONNX model.
  const std::optional<onnx::Imported>& imported() const { return imported_; }
  /// Options that an ONNX model may want, as lines.
  const onnx::Names& advice() const { return advice_; }
  /// The results of a call on inputs(), which for an ONNX model are the graph's outputs and fed inputs.
  Tensors run(Session& session) const;
  /// The steps of a call that no option or file describes.
  int64_t defaultSteps() const;

  Signature signature() const;
  /// With gradients, these ask for just those that the command needs.
  CompileOptions optionsForCall() const;
  /// Says on stderr if --device auto passed over the GPU.
  Program load() const;
  std::string emit() const;
  std::string explain() const;

 private:
  void importOnnx();
  std::string describeImport() const;

  const Options& options_;
  Source source_;
  std::optional<plan::ModelFile> compiled_;
  std::optional<onnx::Imported> imported_;
  onnx::Names advice_;
  onnx::Boundary::Arguments arguments_{};
  Tensors weights_, inputs_, outputGrads_;
  CompileOptions compile_;
};

}  // namespace rnnc::cli
