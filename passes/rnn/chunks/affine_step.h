// One step of a recurrence whose update is element-wise and affine: h' = slope * h + offset, where neither reads h.
// Several states make a small matrix of slopes for each element, as the parts of a complex number do.
#pragma once

#include "ir/rnn/algebra.h"
#include "ir/rnn/dependences.h"

namespace rnnc::rnn::chunks {

/// Arithmetic in which a null value is 0.
class SparseAlgebra : public Algebra {
 public:
  using Algebra::Algebra;

  Value orZero(Value value) { return value ? value : number(0); }
  Value plus(Value a, Value b) { return a && b ? apply(Function::Add, {a, b}) : a ? a : b; }
  Value times(Value a, Value b);
  Value where(Value condition, Value a, Value b);
};

bool isOne(mlir::Value value);

/// lead + rest, whose sum is never formed: in h + rate * (x - h) it would round most of a small rate away.
struct Slope {
  /// Null where the value does not read the state.
  mlir::Value lead = {}, rest = {};
  /// 0 where a `where` drops the state, so that a NaN in it is dropped too. Null is 1.
  mlir::Value keep = {};
  /// How many products the lead has been through. Of two, that with fewer is more likely to be near 1.
  int factors = 0;
};

struct Affine {
  /// For each state.
  llvm::SmallVector<Slope, 2> slopes;
  mlir::Value offset = {};
};

/// For each state, its next value.
using AffineStep = llvm::SmallVector<Affine, 2>;

llvm::SmallVector<StateOp, 2> statesOf(const Dependences::Component& recurrence);

/// Why a recurrence has no such form, as the end of a sentence whose subject is a state of it; or "".
std::string whyNotAffine(const Dependences::Component& recurrence, size_t mostStates);

/// Writes the coefficients of one that has it. They do not stop gradients where `stop_grad` would.
AffineStep writeAffineStep(const Dependences::Component& recurrence, SparseAlgebra& algebra);

}  // namespace rnnc::rnn::chunks
