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

/// A CPU's layout with this many columns in a panel.
kernel::LayoutAttr cpuLayout(kernel::ProductOp product, kernel::TargetAttr target, int64_t panel);

/// The type of the target's precision, where it has one that the machine can multiply or widen; else f32.
mlir::Type storageType(kernel::TargetAttr target);

int64_t columnsPerSegment(kernel::ProductOp product, int64_t lanes);
int64_t panelsPerSegment(kernel::ProductOp product, kernel::LayoutAttr layout);
int64_t packedElements(kernel::ProductOp product, kernel::LayoutAttr layout);

/// Elements of i8 are followed, from byte `scalesOffset` on, by an f32 scale for each lane of each column.
int64_t packedBytes(kernel::ProductOp product, kernel::LayoutAttr layout);
int64_t scalesOffset(kernel::ProductOp product, kernel::LayoutAttr layout);

}  // namespace rnnc::schedule
