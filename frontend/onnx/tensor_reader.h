// Decodes ONNX's tensors: in the model's file or beside it, and dense or sparse.
#pragma once

#include "frontend/onnx/graph.h"
#include "support/tensors/stored_types.h"

namespace rnnc::onnx {

/// Nothing for a type that rnnc does not read.
std::optional<ElementType> findElementType(int64_t code);

/// Of one model, whose limits it keeps.
class TensorReader {
 public:
  explicit TensorReader(std::filesystem::path model) : model_(std::move(model)) {}

  /// The message may be the values of a sparse tensor.
  Value read(std::string_view message, std::optional<std::string_view> sparse = std::nullopt);
  /// Those that it has read.
  const DataFiles& files() const { return files_; }

 private:
  Tensor readSparse(std::string_view message, const Tensor& values);
  Tensor readElements(std::string_view message, const StoredType& type);
  std::string readExternal(std::map<std::string, std::string>& entries, uint64_t bytes);

  std::filesystem::path model_;
  int64_t sparseElements_ = 0;
  DataFiles files_;
  std::map<std::filesystem::path, uint64_t> externalBytes_;
};

}  // namespace rnnc::onnx
