// The CPU's register-tiled products.
#pragma once

#include "passes/lower/cpu/narrow_products.h"

namespace rnnc::lower {

inline bool hasProducts(kernel::TasksOp tasks) { return !tasks.getOps<kernel::ProductOp>().empty(); }

/// The columns that are multiplied together.
int64_t stripOf(kernel::ProductOp product, kernel::TargetAttr target);

/// How many times the units of some tasks repeat with the same weights in every product. Each such part of each row in
/// hand is a row of the products.
int64_t sharedPartsOf(kernel::TasksOp tasks);

/// The rows whose sums are held at a time.
int64_t sumRowsOf(kernel::TasksOp tasks);

/// Multiplies one tile's packed weights by some rows of an operand. The sums go to memory that stays in the L1
/// cache, so that the register tile need not depend on the number of gates.
class CpuProduct {
 public:
  struct Memory {
    /// The address of the packed weights.
    Int weights;
    /// Floats, or the words of a NarrowOperand.
    mlir::Value input;
    /// Where the block that a row multiplies begins in those.
    std::function<Int(Int row)> startOfRow;
    mlir::Value sums;
  };

  CpuProduct(Emitter& emit, kernel::ProductOp product, kernel::TargetAttr target, const Memory& memory, Int segment,
             Int tile);

  /// For a tile of `vectors` vectors of units, all of `rows` but one that is left over from the groups. `fetch` is
  /// called for each row at some point, so that its loads overlap the arithmetic.
  void emitRowGroups(Int rows, Int vectors, Emitter::Body fetch);
  /// The last row, if it is one past a whole number of groups and they have left it. It has no other to share loads
  /// with, so it takes several strips at a time.
  void emitRow(Int row, int64_t vectors);

 private:
  /// The sums that are in registers together: `rows` rows by `columns` columns, `ways` times over.
  struct Block {
    Int firstRow, firstStrip;
    int64_t rows, columns, ways;
    /// Where each row's operand begins.
    llvm::SmallVector<Int> inputs = {};
    int64_t count() const { return rows * columns; }
  };

  bool recutsLoneRow() const;
  int64_t lastTileColumns() const;
  void emitThinBlock(Int firstRow, int64_t rows, Int strip, Int strips);
  void emitBlock(Int firstRow, int64_t rows, Int firstStrip, int64_t columns, bool fetchesAhead = false);
  int64_t waysFor(int64_t rows, int64_t columns) const;
  llvm::SmallVector<mlir::Value> sumSteps(const Block& block, bool fetchesAhead);
  void addSteps(const Block& block, llvm::MutableArrayRef<mlir::Value> sums, Int first, int64_t steps);
  void fetchNextPanel(const Block& block, Int first, int64_t steps);
  void storeSums(const Block& block, llvm::ArrayRef<mlir::Value> sums);
  LayoutPlace startOf(const Block& block) const;

  Emitter& emit_;
  kernel::ProductOp product_;
  kernel::TargetAttr target_;
  kernel::LayoutAttr layout_;
  LayoutMap map_;
  Memory memory_;
  mlir::Value weights_;
  /// Writes the blocks where the weights are not f32.
  std::optional<NarrowProduct> narrow_;
  /// The steps of K, and the elements of one column in one step.
  int64_t strip_, steps_, width_;
  bool fetchesAhead_;
  /// Of the segment among all, and of the tile in the segment.
  Int firstPanel_, firstStrip_;
};

}  // namespace rnnc::lower
