// Tasks with matrix products, in the tiles of `mma`.
#pragma once

#include "passes/lower/gpu/kernel_writer.h"
#include "passes/schedule/gpu/chunks/matrix_shape.h"

namespace rnnc::lower {

/// One of a thread's units of a tile, and the values that the products have there.
struct TileUnit {
  /// Always in range. Null is true.
  Int column;
  mlir::Value ownsColumn;
  mlir::IRMapping sums;
};

class MatrixTiles {
 public:
  /// Reads an element of one of a contraction's operands.
  using Reader = llvm::function_ref<mlir::Value(kernel::ContractOp, size_t operand, Int element)>;

  MatrixTiles(KernelWriter& kernel, kernel::TasksOp tasks, Int thread);

  /// Writes a warp's loop over its tiles. `finish` gets the thread's units of each `mma`'s tile.
  void write(Reader read, llvm::function_ref<void(llvm::ArrayRef<TileUnit>)> finish);

 private:
  /// The first unit of a product, and a warp's first row and column in it.
  struct Tile {
    Int first, row, column;
  };

  /// A thread's part of an operand of an `mma`, and in f32 what tf32 leaves of it.
  struct Fragment {
    mlir::Value high, low;
  };

  Tile tileAt(Int number) const;
  Int unitAt(const Tile& tile, Int row, Int column) const;
  mlir::Value multiply(const schedule::MatrixProduct& product, const Tile& tile, Reader read);
  Fragment fragmentOf(llvm::ArrayRef<mlir::Value> values);

  Emitter& emit_;
  kernel::TargetAttr target_;
  llvm::SmallVector<schedule::MatrixProduct, 2> products_;
  schedule::MatrixShape shape_;
  int64_t warps_;
  schedule::WarpShare share_;
  /// A lane is one of four in one of eight quads.
  Int warp_, quad_, inQuad_;
};

}  // namespace rnnc::lower
