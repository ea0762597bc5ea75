#pragma once

#include <cstdint>

#include "test/gpusim/memory/device_memory.h"

namespace gpusim {

enum class Element : uint8_t { F32, Tf32, F16, Bf16 };

inline unsigned byteWidth(Element element) { return element == Element::F16 || element == Element::Bf16 ? 2 : 4; }

/// A batch of column-major matrices, as they are stored.
struct Matrices {
  char name;
  uint64_t address;
  Element element;
  int64_t rows;
  int64_t columns;
  int64_t leadingDimension;
  int64_t stride;  // elements from one matrix to the next

  uint64_t columnAddress(int64_t batch, int64_t column) const {
    return address + (batch * stride + column * leadingDimension) * byteWidth(element);
  }
};

/// C = alpha op(A) op(B) + beta C
struct Gemm {
  Matrices a;
  Matrices b;
  Matrices c;
  bool transposesA;
  bool transposesB;
  int64_t batchCount;
  Element multipliedAs;  // what f32 operands are rounded to

  int64_t depth() const { return transposesA ? a.rows : a.columns; }
};

/// Faults on operands that are out of bounds, were never written, or overlap the result. Sums are in f32.
void runGemm(const Gemm& gemm, float alpha, float beta, const DeviceMemory& memory);

}  // namespace gpusim
