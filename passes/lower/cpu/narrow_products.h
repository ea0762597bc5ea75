// The register tiles of a CPU's products whose weights have 8 or 16 bits. CpuProduct walks the rows and the strips.
#pragma once

#include "passes/lower/cpu/narrow_operands.h"
#include "passes/lower/layout_map.h"

namespace rnnc::lower {

/// The bytes of a product's place, in which its sums come first: `rows` of them, `pitch` floats apart.
int64_t ownBytesOf(kernel::ProductOp product, int64_t rows, int64_t pitch);

/// Runs `body`, in which the tasks' products take up to `rows` rows at a time, with AMX ready if they will use it.
void withAmxFor(Emitter& emit, kernel::TasksOp tasks, Int rows, llvm::function_ref<void()> body);

class NarrowProduct {
 public:
  /// Some rows by some columns, whose sums are in registers together.
  struct Block {
    Int firstRow;
    /// Where each row's operand begins.
    llvm::ArrayRef<Int> inputs;
    /// The first column, in the pack and in the tile.
    LayoutPlace start;
    Int firstColumn;
    int64_t columns;

    int64_t rows() const { return std::ssize(inputs); }
  };
  /// Prefetches the share of `steps` steps of the layout, from `first` on. May be null.
  using Fetch = llvm::function_ref<void(Int first, int64_t steps)>;

  static bool serves(kernel::ProductOp product) {
    return !product.layout().getElement().isF32() && !product.pack().getUnpacked();
  }

  /// `input` has floats, or the words of a NarrowOperand.
  NarrowProduct(Emitter& emit, kernel::ProductOp product, Int weights, mlir::Value input, mlir::Value sums);

  /// The columns that a lone row should take at a time.
  int64_t loneRowColumns() const;

  /// Begins a tile of `strips` strips, whose first one starts at `start`. AMX takes all the rows if they are enough,
  /// and calls `fetch` for each. Returns the rows that are left for blocks, which must come strip by strip.
  Int beginTile(Int rows, Int strips, const LayoutPlace& start, llvm::function_ref<Int(Int row)> startOfRow,
                Emitter::Body fetch);

  void emitBlock(const Block& block, Fetch fetch);

 private:
  /// Widening takes the FMAs' pipes on most CPUs, so a strip's first group of rows keeps the floats for the others.
  enum class Floats { Widened, Keeps, Kept };
  using Sums = llvm::MutableArrayRef<mlir::Value>;

  void emitRuns(const Block& block, Floats floats, Fetch fetch);
  llvm::SmallVector<mlir::Value> sumSteps(const Block& block, Floats floats, int64_t begin, int64_t end, Fetch fetch);
  void addWidened(const Block& block, Floats floats, Sums sums, Int first, int64_t step);
  void addDots(const Block& block, Sums sums, Int first, int64_t step);
  void addSquares(const Block& block, Sums sums, Int first, int64_t step);
  void unpackSquares(const Block& block, Sums sums);
  void emitAmx(Int firstRow, int64_t halves, const LayoutPlace& start, Int firstColumn, Int input, Int fetchedPart);

  Int indexOf(const Block& block, Int first, int64_t step, int64_t column) const;
  mlir::Value loadWords(Int index);
  mlir::Value widened(const Block& block, Int first, int64_t step, int64_t column, int64_t half);
  mlir::Value add(mlir::Value a, mlir::Value b);
  mlir::Value scaled(mlir::Value sum, Int input, Int unit, int64_t run);
  Int placeOfSums(Int row, Int column) const;
  mlir::Value loadFloats(mlir::Value memory, Int index);

  Emitter& emit_;
  kernel::ProductOp product_;
  kernel::TargetAttr target_;
  kernel::LayoutAttr layout_;
  LayoutMap map_;
  NarrowOperand operand_;
  Int weights_;
  mlir::Value input_, sums_;
  int64_t lanes_, strip_, pitch_;
  bool usesFma_, usesSquares_, usesAmx_;
  /// Such a CPU has no instruction for f16, and needs its few registers for the arithmetic that stands in.
  bool widensSlowly_;
  /// The floats from one kept vector to the next: none where no other group follows.
  Int keptStride_;
};

}  // namespace rnnc::lower
