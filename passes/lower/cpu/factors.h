// Loads one operand of a contraction for several terms at once.
#pragma once

#include "passes/lower/contraction.h"
#include "passes/lower/cpu/job_view.h"

namespace rnnc::lower {

/// How the terms in a vector's lanes lie beside some place.
struct Lanes {
  static Lanes along(size_t axis, int64_t count);

  int64_t count = 1;
  /// For the axes on which they differ: each lane's distance.
  std::map<size_t, llvm::SmallVector<int64_t>> moves = {};
  /// If that is one axis: a number that divides the place on it, and one that is above every distance.
  int64_t grain = 1, reach = INT64_MAX;
};

/// The elements from one place on an axis to the next, in an operand without gaps.
int64_t strideOf(const rnn::Access& access, size_t axis);

/// Whether the terms are left in by the coordinates that decide that for all lanes alike. Null is true.
mlir::Value hasSharedTerm(Emitter& emit, rnn::Contraction contraction, llvm::ArrayRef<Int> place, const Lanes& lanes);

/// About the instructions that load an operand's lanes.
int64_t loadCostOf(const rnn::Access& access, const Lanes& lanes, kernel::TargetAttr target);

/// An operand in one row.
class Factor {
 public:
  Factor(JobView& view, kernel::ContractOp op, const rnn::Contraction& contraction, size_t input, const Span& span);

  /// The lanes whose own coordinates leave their terms in. Null is all.
  mlir::Value inside(llvm::ArrayRef<Int> place, const Lanes& lanes) const;
  /// Rounded floats. The lanes that `wanted` leaves out get any number, and read nothing outside the operand.
  mlir::Value load(llvm::ArrayRef<Int> place, const Lanes& lanes, mlir::Value wanted) const;

  mlir::Value memory() const { return memory_; }
  Int first() const { return first_; }

 private:
  mlir::Value loadWindows(llvm::ArrayRef<Int> place, const Lanes& lanes, mlir::Value wanted) const;
  Int indexOf(llvm::ArrayRef<Int> place, const Lanes& lanes) const;

  Emitter& emit_;
  kernel::TargetAttr target_;
  const rnn::Contraction& contraction_;
  const rnn::Access& access_;
  mlir::Value memory_;
  Int first_;
};

}  // namespace rnnc::lower
