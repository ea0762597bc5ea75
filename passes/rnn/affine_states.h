// Finds the states whose update is element-wise and affine in that state: h' = a * h + b, where a and b do not read h.
#pragma once

#include "ir/rnn/dependences.h"

namespace rnnc::rnn {

/// Of a recurrence in equations. One with several states is not.
bool isAffine(const Dependences::Component& recurrence);

/// What all of a sequence's steps do to an affine state: it ends as slope * initial + offset.
struct AffineMap {
  mlir::Value slope, offset;
};

/// Writes the two recurrences that give it. Neither reads the state or its initial value.
AffineMap writeAffineMap(mlir::OpBuilder& builder, const Dependences::Component& recurrence);

}  // namespace rnnc::rnn
