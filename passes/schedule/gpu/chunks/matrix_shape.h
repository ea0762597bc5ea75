// The sums that a GPU computes as products of two matrices, by `mma`.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::schedule {

/// One `mma` in tf32.
constexpr int64_t kMmaRows = 16, kMmaColumns = 8, kMmaDepth = 8;

/// Consecutive axes of a result, as one.
struct Side {
  int64_t size = 1, stride = 1;

  bool operator==(const Side&) const = default;
};

/// One operand does not vary along the rows, nor the other along the columns. The product is made again for each place
/// on the result's other axes, and only those decide whether it has any terms.
struct MatrixShape {
  Side rows, columns;

  bool operator==(const MatrixShape&) const = default;
  int64_t area() const { return rows.size * columns.size; }
};

struct MatrixProduct {
  /// Nothing unless its tasks have the whole of it, and it fills half an `mma`.
  static std::optional<MatrixProduct> of(kernel::ContractOp op);
  static llvm::SmallVector<MatrixProduct, 2> allIn(kernel::TasksOp tasks);

  kernel::ContractOp op;
  MatrixShape shape;
  /// The operand that varies along the rows.
  size_t ofRows;
};

/// What a warp takes at a time, of tasks whose products all have one shape.
struct WarpShare {
  WarpShare(kernel::TasksOp tasks, int64_t warps);

  /// In `mma`s.
  int64_t down = 1, across = 1;
  /// How many of those cover one product, and all of them.
  int64_t tilesDown = 1, tilesAcross = 1, tiles = 1;
};

/// In f32 each operand is a sum of two tf32 numbers, and three of the four products are kept.
inline bool splitsOperands(kernel::TargetAttr target) { return target.getPrecision() == kernel::Precision::F32; }

}  // namespace rnnc::schedule
