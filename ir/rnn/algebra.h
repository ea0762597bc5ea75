// Writes arithmetic in the rnn dialect.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc::rnn {

/// Where several operands write ops, braces fix their order, so that every C++ compiler gives the same IR.
class Algebra : public mlir::ImplicitLocOpBuilder {
 public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  using Value = mlir::Value;

  Value apply(Function function, mlir::ValueRange operands) { return ApplyOp::create(*this, function, operands); }
  Value number(double value) { return ConstantOp::create(*this, getF64FloatAttr(value)); }
  Value sum(Value vector) { return ReduceOp::create(*this, Reduction::Sum, vector); }
  Value amax(Value vector) { return ReduceOp::create(*this, Reduction::Max, vector); }
  Value repeat(Value scalar, int64_t width) { return createOrFold<RepeatOp>(scalar, width); }
  Value filled(double value, int64_t width) { return repeat(number(value), width); }
  Value slice(Value vector, int64_t offset, int64_t width) { return createOrFold<SliceOp>(vector, offset, width); }
  Value concat(mlir::ValueRange parts) { return createOrFold<ConcatOp>(parts); }
};

}  // namespace rnnc::rnn
