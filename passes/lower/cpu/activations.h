// The language's functions as inline arithmetic, on a float or a vector of floats.
//
// The results are good to a few ulp. They assume that denormals are flushed to zero.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// All `operands` have one type.
mlir::Value emitFunction(Emitter& emit, rnn::Function function, mlir::ValueRange operands);

/// The nearest number of that precision, as an f32. Int8 needs a whole row, and changes nothing here.
mlir::Value emitRound(Emitter& emit, kernel::Precision precision, mlir::Value value);

}  // namespace rnnc::lower
