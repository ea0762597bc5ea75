// Work on several vectors that are in registers together.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// Two FMA pipes with a latency of four need this many independent sums.
constexpr int64_t kChains = 8;
constexpr int64_t kFmasPerIteration = 24;
constexpr int64_t kLineBytes = 64;
/// Weights past this size do not stay in L2 from one use to the next.
constexpr int64_t kCachedWeightBytes = 256 << 10;

/// For a register tile that is full.
int64_t groupFmasPerIteration(kernel::TargetAttr target);

/// A loop whose body updates `sums`. Writes none where the count is known to be 0 or 1.
llvm::SmallVector<mlir::Value> foldSums(Emitter& emit, Int begin, Int end, int64_t step,
                                        llvm::ArrayRef<mlir::Value> sums,
                                        llvm::function_ref<void(Int, llvm::MutableArrayRef<mlir::Value>)> body);

/// Runs `body`, which updates `sums`, only under a condition. Null is true.
void updateSums(Emitter& emit, mlir::Value condition, llvm::MutableArrayRef<mlir::Value> sums,
                llvm::function_ref<void()> body);

/// A vector with these of its lanes taken from another.
mlir::Value blendLanes(Emitter& emit, mlir::Value vector, mlir::Value other, llvm::ArrayRef<int64_t> lanes);

/// The numbers below `count`, times `step`, from `first` on.
llvm::SmallVector<int64_t> progression(int64_t count, int64_t first = 0, int64_t step = 1);

/// A vector of i32: `first` plus each of `offsets`.
mlir::Value lanesFrom(Emitter& emit, Int first, llvm::ArrayRef<int64_t> offsets);
/// Which of those lie from 0 to below `end`.
mlir::Value lanesBelow(Emitter& emit, mlir::Value lanes, Int end);

/// Lane i of the result joins all the lanes of vector i. Their length is a power of two.
mlir::Value joinLanes(Emitter& emit, rnn::Function join, llvm::SmallVector<mlir::Value> vectors);

/// Of as many vectors as each has lanes, which is a power of two.
void transposeLanes(Emitter& emit, llvm::MutableArrayRef<mlir::Value> vectors);

}  // namespace rnnc::lower
