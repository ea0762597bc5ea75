#include "test/gpusim/cublas/gemm.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "test/gpusim/base/fault.h"
#include "test/gpusim/base/floats.h"

namespace gpusim {
namespace {

// Rows of C that are summed together, in the host's vector registers.
constexpr int64_t kPanelRows = 64;

float roundedTo(Element element, float value) {
  switch (element) {
    case Element::F32: break;
    case Element::Tf32: return std::isnan(value) ? value : truncateToTf32(bitsOf(value) + 0x1000);
    case Element::F16: return f16ToFloat(floatToF16(value));
    case Element::Bf16: return bf16ToFloat(floatToBf16(value));
  }
  return value;
}

/// Checked access to one matrix of a batch, a column at a time.
class Columns {
 public:
  Columns(const Matrices& matrices, int64_t batch, const DeviceMemory& memory)
      : matrices_(matrices),
        batch_(batch),
        what_(std::string("matrix ") + matrices.name),
        columnBytes_(matrices.rows * byteWidth(matrices.element)),
        begin_(matrices.columnAddress(batch, 0)),
        end_(matrices.columnAddress(batch, matrices.columns - 1) + columnBytes_),
        buffer_(memory.require(begin_, end_ - begin_, what_)) {}

  void read(int64_t column, float* values) const {
    const uint64_t address = matrices_.columnAddress(batch_, column);
    buffer_.requireWritten(address, columnBytes_, what_);
    const auto* halves = reinterpret_cast<const uint16_t*>(buffer_.at(address));
    switch (matrices_.element) {
      case Element::F16: std::transform(halves, halves + matrices_.rows, values, f16ToFloat); break;
      case Element::Bf16: std::transform(halves, halves + matrices_.rows, values, bf16ToFloat); break;
      default: std::copy_n(reinterpret_cast<const float*>(halves), matrices_.rows, values);
    }
  }

  void write(int64_t column, const float* values) const {
    const uint64_t address = matrices_.columnAddress(batch_, column);
    buffer_.markWritten(address, columnBytes_);
    auto* halves = reinterpret_cast<uint16_t*>(buffer_.at(address));
    switch (matrices_.element) {
      case Element::F16: std::transform(values, values + matrices_.rows, halves, floatToF16); break;
      case Element::Bf16: std::transform(values, values + matrices_.rows, halves, floatToBf16); break;
      default: std::copy_n(values, matrices_.rows, reinterpret_cast<float*>(halves));
    }
  }

  /// Matrices may interleave, as slices of one wider matrix do, without sharing an element.
  bool overlaps(const Columns& other) const {
    if (end_ <= other.begin_ || other.end_ <= begin_) return false;
    for (int64_t mine = 0, theirs = 0; mine < matrices_.columns && theirs < other.matrices_.columns;) {
      const uint64_t a = matrices_.columnAddress(batch_, mine);
      const uint64_t b = other.matrices_.columnAddress(other.batch_, theirs);
      if (a < b + other.columnBytes_ && b < a + columnBytes_) return true;
      ++(a < b ? mine : theirs);
    }
    return false;
  }

 private:
  const Matrices& matrices_;
  int64_t batch_;
  std::string what_;
  uint64_t columnBytes_;
  uint64_t begin_;
  uint64_t end_;
  const Buffer& buffer_;
};

/// Reads op(X), and puts element (row, column) at `indexOf(row, column)`.
template <class IndexOf>
void readOperand(const Gemm& gemm, const Matrices& matrices, const Columns& columns, bool transposes,
                 std::vector<float>& values, IndexOf indexOf) {
  std::vector<float> stored(matrices.rows);
  for (int64_t j = 0; j < matrices.columns; ++j) {
    columns.read(j, stored.data());
    for (int64_t i = 0; i < matrices.rows; ++i) {
      values[transposes ? indexOf(j, i) : indexOf(i, j)] = roundedTo(gemm.multipliedAs, stored[i]);
    }
  }
}

void multiplyPanel(const float* panel, const float* column, int64_t depth, float* result) {
  std::array<float, kPanelRows> sums{};
  for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 64
    for (int64_t row = 0; row < kPanelRows; ++row)
      sums[row] = std::fma(panel[k * kPanelRows + row], column[k], sums[row]);
  }
  std::ranges::copy(sums, result);
}

void runOne(const Gemm& gemm, int64_t batch, float alpha, float beta, const DeviceMemory& memory) {
  const int64_t depth = alpha == 0 ? 0 : gemm.depth();
  const int64_t paddedRows = (gemm.c.rows + kPanelRows - 1) / kPanelRows * kPanelRows;
  const Columns c(gemm.c, batch, memory);
  if (batch > 0 && c.overlaps(Columns(gemm.c, 0, memory))) fail(CUDA_ERROR_LAUNCH_FAILED, "the matrices C overlap");

  std::vector<float> left;
  std::vector<float> right;
  if (depth > 0) {
    const Columns a(gemm.a, batch, memory);
    const Columns b(gemm.b, batch, memory);
    if (c.overlaps(a) || c.overlaps(b)) fail(CUDA_ERROR_LAUNCH_FAILED, "matrix C overlaps an operand");
    left.resize(paddedRows * depth);
    right.resize(depth * gemm.c.columns);
    readOperand(gemm, gemm.a, a, gemm.transposesA, left, [&](uint64_t row, uint64_t k) {
      return (row / kPanelRows * depth + k) * kPanelRows + row % kPanelRows;
    });
    readOperand(gemm, gemm.b, b, gemm.transposesB, right,
                [&](uint64_t k, uint64_t column) { return column * depth + k; });
  }

  std::vector<float> products(paddedRows);
  std::vector<float> old(gemm.c.rows);
  for (int64_t column = 0; column < gemm.c.columns; ++column) {
    for (int64_t row = 0; row < paddedRows; row += kPanelRows) {
      multiplyPanel(left.data() + row * depth, right.data() + column * depth, depth, &products[row]);
    }
    if (beta != 0) c.read(column, old.data());
    for (int64_t row = 0; row < gemm.c.rows; ++row) products[row] = alpha * products[row] + beta * old[row];
    c.write(column, products.data());
  }
}

}  // namespace

void runGemm(const Gemm& gemm, float alpha, float beta, const DeviceMemory& memory) {
  for (int64_t batch = 0; batch < gemm.batchCount; ++batch) runOne(gemm, batch, alpha, beta, memory);
}

}  // namespace gpusim
