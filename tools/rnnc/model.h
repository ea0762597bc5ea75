// The files that a command names: a model, as source, a model.cu or ONNX, and its tensors.
#pragma once

#include <optional>
#include <string>

#include "frontend/onnx/import.h"
#include "rnnc/compile.h"
#include "rnnc/tensor.h"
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
  /// The results of a call on inputs(), which for an ONNX model become the graph's outputs.
  Tensors forCaller(Tensors results) const;

  Signature signature() const;
  /// With gradients, these ask for just those that the command needs.
  CompileOptions optionsForCall() const;
  /// Says on stderr if --device auto passed over the GPU.
  Program load() const;
  std::string emit() const;
  std::string explain() const;

 private:
  void importOnnx();

  const Options& options_;
  Source source_;
  std::optional<plan::ModelFile> compiled_;
  std::optional<onnx::Imported> imported_;
  onnx::Boundary::Arguments arguments_{};
  Tensors weights_, inputs_, outputGrads_;
  CompileOptions compile_;
};

}  // namespace rnnc::cli
