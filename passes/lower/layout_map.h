// The one definition of the order of packed weights. The packer reads it from index to place, and products the other
// way.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// Where an element lies, on the axes of a #kernel.layout. Panels are numbered across all segments.
struct LayoutPlace {
  Int panel = 0, step = 0, column = 0, lane = 0, inner = 0;
};

class LayoutMap {
 public:
  explicit LayoutMap(kernel::LayoutAttr layout);

  LayoutPlace placeOf(Int index) const;
  /// In runs of `grain` elements, one of which the place must begin.
  Int indexOf(const LayoutPlace& place, int64_t grain = 1) const;

  /// The number of a place's row, and so of its scale.
  Int rowOf(const LayoutPlace& place) const;
  Int depthOf(const LayoutPlace& place) const;

 private:
  /// An index is a number in a mixed radix. Each digit counts `weight`s of one axis.
  struct Digit {
    Int LayoutPlace::* axis;
    int64_t size, weight = 1;
    bool isPartOfAxis = false;
  };

  kernel::LayoutAttr layout_;
  /// The fastest first. The panel, which has no bound, comes after them.
  llvm::SmallVector<Digit, 8> digits_;
};

}  // namespace rnnc::lower
