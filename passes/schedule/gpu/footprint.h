// What a persistent scan keeps in registers and in shared memory.
#pragma once

#include "passes/schedule/gpu/transfers.h"

namespace rnnc::schedule {

/// The values of a thread besides its weights.
struct RegisterUse {
  RegisterUse(const ScanOutline& scan, kernel::TargetAttr target);

  /// Tasks that read what no step changes once, before the time loop, and those whose results wait until the other
  /// blocks have been sent what they need.
  llvm::DenseSet<mlir::Operation*> hoisting, deferring;
  /// An estimate.
  int64_t registers = 0;
};

/// One copy of a buffer that is not owned. A fold has a partial result for each row from each warp that holds units.
struct BufferShape {
  BufferShape(const ScanOutline& scan, kernel::BufferOp buffer, kernel::TargetAttr target);

  mlir::Type element;
  /// In elements: the padded K of an operand, the distance between rows or else a fold's parts, and the whole.
  int64_t depth = 0, pitch = 0, size = 0;

  int64_t elementBytes() const { return element.getIntOrFloatBitWidth() / 8; }
  int64_t bytes() const { return size * elementBytes(); }
};

struct SharedMemory {
  /// Needs each product's `residentSteps`.
  SharedMemory(const ScanOutline& scan, kernel::TargetAttr target);

  struct Part {
    mlir::Operation* op;
    int64_t offset, bytes;
  };

  /// Of a buffer, a cluster's transfer, the partial sums of tasks that split K, a read's ring, and a product's weights.
  llvm::SmallVector<Part> parts;
  /// A second tile of the batch has its own of all but the weights, this much lower.
  int64_t tileBytes = 0;
  /// All of it, and the part that the rings take.
  int64_t bytes = 0, ringBytes = 0;
};

}  // namespace rnnc::schedule
