// What the front end refuses as too large. docs/reference/limits.md states the same figures.
#pragma once

#include <cstdint>

namespace rnnc::frontend {

constexpr int64_t kMaxSourceBytes = 1 << 20;
/// In bytes. It also bounds a number's digits, and a name with its layers' names before it.
constexpr int64_t kMaxNameLength = 255;
/// Of expressions, also once functions and layers are inlined. It bounds every recursion in the front end.
constexpr int kMaxNesting = 200;
/// The terms of a model once its functions and layers are inlined.
constexpr int64_t kMaxInlinedTerms = 200'000;
constexpr int kMaxSizesPerCell = 64;
/// Of a tensor, besides T and B.
constexpr size_t kMaxAxes = 6;
/// Of a value inside a cell.
constexpr size_t kMaxValueAxes = 32;
/// Of a size, a dimension and the elements of any value but a param.
constexpr int64_t kMaxDimension = 1 << 24;
constexpr int64_t kMaxParamElements = int64_t{1} << 36;

}  // namespace rnnc::frontend
