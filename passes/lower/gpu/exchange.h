// The buffers that the threads of a persistent kernel share, and the barriers that make them whole.
//
// Every block reads its own copy, in shared memory. The schedules differ in how a write gets there:
//   lane, block   It is stored there.
//   cluster       It is stored in the shared memory of each block.
//   grid          It is stored in a mirror in global memory, which each block copies once all have signalled.
#pragma once

#include "passes/lower/gpu/warp_products.h"

namespace rnnc::lower {

/// Where a block finds the space `grid` of its group.
struct GridPlace {
  /// In the plan: the address of the first. In the kernel: the number of this one.
  Int address, number;
  int64_t stride = 0;
};

class Exchange {
 public:
  Exchange(KernelWriter& kernel, kernel::JobOp scan, const GridPlace& grid);

  /// The first must come before the second, and both before any write. Work between them hides a wait.
  void open();
  void awaitOpen();

  /// Picks the copies of the buffers. The initial states are written as if by step -1.
  void setParity(Int parity) { parity_ = parity; }

  static kernel::PlaceAttr shapeOf(kernel::BufferOp buffer) { return placeOf(buffer, kernel::Space::Shared); }
  Operand operandOf(kernel::BufferOp buffer) const;
  mlir::Value read(kernel::BufferOp buffer, Int index);
  void write(kernel::BufferOp buffer, Int index, mlir::Value value);

  /// The two halves of an exchange. What comes between them delays no other block.
  void arrive(kernel::ExchangeOp exchange);
  /// A grid's wait is also for all the thread's asynchronous copies, except those that `startCopies` starts.
  void wait(kernel::ExchangeOp exchange, llvm::function_ref<void()> startCopies = {});
  /// After the last exchange of a step, or that of the initial states.
  void endRound();

 private:
  Int baseOf(kernel::BufferOp buffer, bool writing) const;
  std::pair<mlir::Value, Int> mirrorOf(kernel::BufferOp buffer);
  std::pair<mlir::Value, mlir::Value> counter();
  void inLastThread(llvm::function_ref<void()> body);
  void clearPadding(kernel::BufferOp operand);

  KernelWriter& kernel_;
  Emitter& emit_;
  kernel::JobOp scan_;
  kernel::Schedule schedule_;
  int64_t blocks_, threads_;
  GridPlace grid_;
  llvm::DenseMap<mlir::Operation*, mlir::Value> memories_;
  Int parity_;
  /// Of a grid: the signals that its counter must have had, and which mirrors are in use.
  mlir::Value signals_, mirror_;
};

}  // namespace rnnc::lower
