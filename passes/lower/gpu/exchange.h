// The buffers that the threads of a persistent kernel share, and the exchanges that make them whole.
//
// Every block reads and writes its own copy, in shared memory. In a cluster or a grid it then sends what it wrote to
// the others, by a Link. Of a scattered product's operand it keeps only its own columns, and sends the sums instead.
#pragma once

#include "passes/lower/gpu/link.h"
#include "passes/lower/gpu/warp_products.h"

namespace rnnc::lower {

using WarpProducts = std::map<mlir::Operation*, WarpProduct>;

class Exchange {
 public:
  /// Prepares its memory. `products` may be filled later.
  Exchange(const TileMemory& memory, const schedule::ScanOutline& scan, WarpTiles& tiles, WarpProducts& products,
           const GridPlace& grid);

  /// Once for all of a block's tiles, in this order and before any write. Work between them hides a wait.
  void open();
  void awaitOpen();

  /// Picks the copies of the buffers. The initial states are written as if by step -1.
  void setParity(Int parity) { parity_ = parity; }

  static kernel::PlaceAttr shapeOf(kernel::BufferOp buffer) { return placeOf(buffer, kernel::Space::Shared); }
  Operand operandOf(kernel::BufferOp buffer) const;
  mlir::Value read(kernel::BufferOp buffer, Int index);
  void write(kernel::BufferOp buffer, Int index, mlir::Value value);
  /// Where in a row of a scattered product's operand the block keeps what a write gives one of its units.
  Int scatteredPosition(kernel::WriteOp write, Int unit);

  /// The two halves of an exchange. What comes between them delays no other block. Tiles that make one together share
  /// its block barriers: the first to arrive has the one before, and the last to wait the one after.
  void arrive(kernel::ExchangeOp exchange, bool isFirst = true);
  void wait(kernel::ExchangeOp exchange, bool isLast = true);
  /// As WarpProduct::multiply, for a scattered product after its exchange. A slice of K is some of the blocks.
  void collect(kernel::ProductOp product, const WarpTile& tile,
               llvm::function_ref<void(Int gate, Int element, mlir::Value sum)> take);

 private:
  Int baseOf(kernel::BufferOp buffer, bool writing) const;
  /// Null if the block's own barrier is all that it needs.
  Link* linkOf(kernel::ExchangeOp exchange) const;
  void clearPadding(kernel::BufferOp operand);
  void scatter(Link& link, const schedule::Partials& sums);

  KernelWriter& kernel_;
  Emitter& emit_;
  kernel::JobOp scan_;
  WarpTiles& tiles_;
  WarpProducts& products_;
  llvm::DenseMap<mlir::Operation*, mlir::Value> memories_;
  /// By the holder of its transfer.
  llvm::MapVector<mlir::Operation*, std::unique_ptr<Link>> links_;
  Int parity_;
  /// Whether it has cleared what other threads will write.
  bool hasCleared_ = false;
};

}  // namespace rnnc::lower
