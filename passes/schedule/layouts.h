// What a layout attribute means for sizes, and the layouts that hold where `tensor-layout` gave none.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::schedule {

/// A product's attribute; or else a plain matrix, which on a CPU is transposed so that units lie along vectors.
kernel::LayoutAttr layoutOf(kernel::ProductOp product, kernel::TargetAttr target);

/// An operand's attribute; or else the deepest layout among its products.
kernel::LayoutAttr layoutOf(kernel::BufferOp operand, kernel::TargetAttr target);

/// The columns of a plain matrix that a CPU multiplies together.
int64_t plainStrip(kernel::ProductOp product, kernel::TargetAttr target);

/// The row-major matrix that cuBLAS takes for an operand of this depth, or for its weights.
kernel::LayoutAttr libraryLayout(int64_t depth, kernel::TargetAttr target);

/// The 16-bit type of the target's precision where it has one that the GPU can multiply; else f32.
mlir::Type storageType(kernel::TargetAttr target);

int64_t columnsPerSegment(kernel::ProductOp product, int64_t lanes);
int64_t panelsPerSegment(kernel::ProductOp product, kernel::LayoutAttr layout);
int64_t packedElements(kernel::ProductOp product, kernel::LayoutAttr layout);

}  // namespace rnnc::schedule
