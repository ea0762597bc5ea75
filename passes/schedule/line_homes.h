// The delays whose past steps a CPU need not copy into a line of their own at each call.
#pragma once

#include "passes/schedule/placement.h"

namespace rnnc::schedule {

/// Where a line's steps lie in an array. Each step is cut into runs, and the same run of all the steps stands together.
struct LineLayout {
  /// Of a kernel.delayed or a kernel.shift, if the line is not simply its whole array.
  static std::optional<LineLayout> of(mlir::Operation* op);
  void attachTo(mlir::Operation* op) const;

  int64_t offset, steps, run;
  /// From one run's steps to the next's.
  int64_t pitch;
};

class LineHomes {
 public:
  struct Home {
    /// The line that is shifted. It is another if this one is only the newest part of that.
    Line owner;
    /// Null if the owner has an array of its own.
    rnn::InitialOp tensor;
    LineLayout layout;
  };

  LineHomes() = default;
  LineHomes(rnn::ModelOp model, const Placement& placement);

  std::optional<Home> homeOf(const Line& line) const;
  /// Whether an op would only carry elements between a state's tensor and lines that stay in it.
  bool isNeedless(mlir::Operation* op) const { return needless_.contains(op); }

 private:
  class Finder;

  llvm::DenseMap<Line, Home> homes_;
  llvm::DenseSet<mlir::Operation*> needless_;
};

}  // namespace rnnc::schedule
