// A panel is a copy of part of a tiled contraction's columns, with the terms running down it. The copy takes in
// strides, gaps and rounding, so that one loop multiplies every kind of operand.
#pragma once

#include "passes/lower/cpu/factors.h"
#include "passes/schedule/tiled_contraction.h"

namespace rnnc::lower {

struct PanelPlan {
  PanelPlan(const schedule::TiledContraction& tiled, kernel::TargetAttr target);

  int64_t width() const { return vectors * lanes; }
  /// The floats of a panel, of the columns that wait to be transposed, and of both.
  int64_t panelFloats() const { return kernel::roundUp(depth, lanes) * width(); }
  int64_t columnPitch() const { return kernel::roundUp(depth, lanes) + lanes; }
  int64_t floats() const { return panelFloats() + (transposes ? lanes * columnPitch() : 0); }

  int64_t lanes, vectors;
  /// Whether the operand is loaded along the last folded axis, and not along the columns.
  bool transposes;
  /// The folded axes that a panel has one place of, and those that it runs through, the slowest first.
  llvm::SmallVector<size_t> outside, inside;
  /// The most places that it has on the first axis inside, and the most terms.
  int64_t chunk, depth;
};

/// Copies the columns from `column` on, for `count` places of the first axis inside from that of `place` on. Terms that
/// are left out are zeros.
void emitPanel(Emitter& emit, const schedule::TiledContraction& tiled, const PanelPlan& plan, const Factor& operand,
               llvm::ArrayRef<Int> place, Int column, Int count, mlir::Value memory);

}  // namespace rnnc::lower
