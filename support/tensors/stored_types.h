// The element types of files, and how each becomes f32 or i64.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "rnnc/tensor.h"

namespace rnnc {

struct StoredType {
  /// As safetensors spells it, and as NumPy does after the byte order; NumPy has no bf16.
  std::string_view name, numpyName;
  uint64_t bytes;
  DType dtype;
  /// Converts little-endian elements, which need not be aligned, into those of `tensor` from index `first` on.
  void (*convert)(std::string_view stored, Tensor& tensor, int64_t first);
};

std::span<const StoredType> storedTypes();

/// Null if there is none.
const StoredType* findStoredType(std::string_view name);

}  // namespace rnnc
