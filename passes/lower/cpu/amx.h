// A product in the tiles of AMX, each of which is 16 rows of 16 words.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// Of the word at `index`.
Int addressOf(Emitter& emit, mlir::Value words, Int index);

/// One or two tiles of rows, by one or two of columns. Distances are in bytes.
class AmxProduct {
 public:
  /// Clears the sums.
  AmxProduct(Emitter& emit, kernel::Factors factors, int64_t halves, int64_t columns);

  /// Adds 16 words of K. They run along a row of the left factor, whose second tile is `leftHalf` after its first, and
  /// down the rows of the right one, whose tiles are side by side.
  void addStep(Int left, int64_t leftPitch, int64_t leftHalf, Int right, int64_t rightPitch) const;

  void store(int64_t pitch, llvm::function_ref<Int(int64_t half, int64_t column)> addressOf) const;

 private:
  Emitter& emit_;
  kernel::Factors factors_;
  int64_t halves_, columns_;
};

}  // namespace rnnc::lower
