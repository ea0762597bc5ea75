// The meaning of the element-wise functions and of the precisions, on single numbers.
#pragma once

#include "ir/rnn/rnn.h"
#include "rnnc/signature.h"

namespace rnnc::interp {

/// Operands past the function's arity are ignored.
double evaluate(rnn::Function function, double a, double b, double c);

/// What an operand of a matrix product becomes. F32 leaves it as it is, in f64.
double roundOperand(double value, Precision precision);

}  // namespace rnnc::interp
