// Moves the light work that leads to a chunk's coefficients into the chunk, where it needs no pass over memory.
#pragma once

#include "ir/rnn/contraction.h"

namespace rnnc::rnn::chunks {

/// Values of steps are seen as [heads, rest], and those of chunks as [heads, slots, rest]. No op that it writes joins
/// two heads, and neither does its gradient, except for a last sum into what they share.
class Lifter {
 public:
  /// `widest` bounds the part of a value that one head has.
  Lifter(Algebra& algebra, int64_t period, int64_t slots, int64_t widest)
      : algebra_(algebra), period_(period), slots_(slots), widest_(widest) {}

  /// As `rnn.chunk`. `spread` gives each head the whole value.
  mlir::Value chunk(mlir::Value value, int64_t heads, double fill);
  mlir::Value spread(mlir::Value value, int64_t heads, double fill);

  /// Where element-wise work alone leads from an `rnn.unchunk` to an output, does that work before it.
  void takeInOutput(UnchunkOp steps);

 private:
  /// A slot without a step holds anything.
  mlir::Value lift(mlir::Value value, int64_t heads, int depth);
  /// Null where that cannot be done.
  mlir::Value liftOp(mlir::Operation* op, int64_t heads, int depth);
  mlir::Value liftContraction(Contraction contraction, mlir::ValueRange operands, int64_t heads, int depth);

  mlir::Value gathered(mlir::Value value, int64_t heads, double fill);
  mlir::Value filled(mlir::Value chunk, int64_t heads, double fill);
  /// From [heads, slots] to [heads, slots, rest].
  mlir::Value repeated(mlir::Value chunk, int64_t rest);

  Algebra& algebra_;
  int64_t period_, slots_, widest_;
  llvm::DenseMap<std::pair<mlir::Value, int64_t>, mlir::Value> lifted_;
};

}  // namespace rnnc::rnn::chunks
