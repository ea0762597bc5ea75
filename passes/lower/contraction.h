// Which elements the terms of a contraction read.
#pragma once

#include "ir/rnn/contraction.h"
#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// A place on each axis, for one element of the result. Those on the folded axes are 0.
llvm::SmallVector<Int> placeOfElement(const rnn::Contraction& contraction, Int element);

/// A coordinate before its division.
Int numeratorOf(const rnn::Coordinate& coordinate, llvm::ArrayRef<Int> place);

/// Whether the term at a place exists; null is true.
mlir::Value hasTerm(Emitter& emit, const rnn::Contraction& contraction, llvm::ArrayRef<Int> place);

Int indexOfTerm(const rnn::Access& access, llvm::ArrayRef<Int> place);

inline rnn::Function functionOf(const rnn::Contraction& contraction) {
  return contraction.kind == rnn::Reduction::Sum ? rnn::Function::Add : rnn::Function::Max;
}

/// What its fold starts from. -0 keeps the sign of a lone zero.
double identityOf(const rnn::Contraction& contraction);

/// What its operands are rounded to.
kernel::Precision precisionOf(const rnn::Contraction& contraction, kernel::TargetAttr target);

}  // namespace rnnc::lower
