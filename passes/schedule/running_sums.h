// The contractions that can be summed term by term, in the pass that computes their larger operand.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::schedule {

struct RunningSum {
  /// Nothing unless one operand has an element for each term, and the folded axes are neighbours in it.
  static std::optional<RunningSum> of(rnn::ContractOp op, kernel::TargetAttr target);

  /// That operand, which is seen as [any, count, inner].
  mlir::Value terms;
  int64_t count = 1, inner = 1;
  /// Any other operand; and what gives it the shape of the terms, unless it has that.
  mlir::Value factor = {};
  rnn::ContractionAttr spread = {};
  /// Whether both are first rounded to the precision.
  bool rounds = false;
};

}  // namespace rnnc::schedule
