// The element types of files, and how each becomes f32 or i64.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "rnnc/tensor.h"

namespace rnnc {

/// Gives so many more bytes, or throws.
using NextBytes = std::function<std::string(size_t count)>;

struct StoredType {
  /// As safetensors spells it, and as NumPy does after the byte order; NumPy has no bf16.
  std::string_view name, numpyName;
  uint64_t bytes;
  /// Takes little-endian elements. Memory grows only with what `next` has given.
  Tensor (*convert)(const Shape& shape, const NextBytes& next);

  /// As `convert`, but throws unless the elements take `size` bytes.
  Tensor read(const Shape& shape, uint64_t size, const NextBytes& next) const;
};

std::span<const StoredType> storedTypes();

/// Null if there is none.
const StoredType* findStoredType(std::string_view name);

}  // namespace rnnc
