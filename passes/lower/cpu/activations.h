// The language's functions as inline arithmetic, on a float or a vector of floats.
//
// The results are good to a few ulp. They assume that denormals are flushed to zero.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// `element`, or a vector of it if `type` is one.
mlir::Type like(mlir::Type type, mlir::Type element);

/// An i32, or a vector of them if `shape` is one.
mlir::Value integers(Emitter& emit, mlir::Type shape, int32_t number);

/// All `operands` have one type.
mlir::Value emitFunction(Emitter& emit, rnn::Function function, mlir::ValueRange operands);

/// The nearest number of that precision, as an f32. Int8 needs a whole row, and changes nothing here.
mlir::Value emitRound(Emitter& emit, kernel::Precision precision, mlir::Value value);

}  // namespace rnnc::lower
