// The meaning of the precisions, on plain numbers.
#pragma once

#include <span>

#include "rnnc/signature.h"

namespace rnnc::interp {

/// What an operand of a matrix product becomes. F32 leaves it as it is, in f64. So does Int8, which needs whole rows.
double roundOperand(double value, Precision precision);

/// What a row of weights becomes, or the vector that it multiplies. In Int8 that is whole multiples of an f32 scale, of
/// which the largest number is 127; or NaN throughout, if a number is not finite.
void roundRow(std::span<double> row, Precision precision);

}  // namespace rnnc::interp
