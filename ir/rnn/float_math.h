// Writes arithmetic on a float or a vector of floats in the arith dialect, up to the elementary functions.
//
// The results are good to a few ulp. They assume that denormals are flushed to zero.
#pragma once

#include "ir/mlir.h"

namespace rnnc::rnn {

/// `element`, or a vector of it if `type` is one.
mlir::Type like(mlir::Type type, mlir::Type element);

class FloatMath {
 public:
  using Value = mlir::Value;
  using Is = mlir::arith::CmpFPredicate;

  /// Operands and results have `type`, unless they are conditions or bits.
  FloatMath(mlir::ImplicitLocOpBuilder& builder, mlir::Type type) : builder_(builder), type_(type) {}

  template <typename Op, typename... Arguments>
  Value op(Arguments... arguments) {
    return Op::create(builder_, arguments...);
  }

  Value of(double number) { return splat(builder_.getFloatAttr(getElementTypeOrSelf(type_), number)); }
  Value neg(Value x) { return op<mlir::arith::NegFOp>(x); }
  Value abs(Value x) { return op<mlir::math::AbsFOp>(x); }
  Value sqrt(Value x) { return op<mlir::math::SqrtOp>(x); }
  Value copySign(Value size, Value sign) { return op<mlir::math::CopySignOp>(size, sign); }
  // LLVM may fuse these three.
  Value add(Value a, Value b) { return op<mlir::arith::AddFOp>(a, b, mlir::arith::FastMathFlags::contract); }
  Value sub(Value a, Value b) { return op<mlir::arith::SubFOp>(a, b, mlir::arith::FastMathFlags::contract); }
  Value mul(Value a, Value b) { return op<mlir::arith::MulFOp>(a, b, mlir::arith::FastMathFlags::contract); }
  Value div(Value a, Value b) { return op<mlir::arith::DivFOp>(a, b); }
  Value fma(Value a, Value b, Value c) { return add(mul(a, b), c); }
  Value is(Is predicate, Value a, Value b) { return op<mlir::arith::CmpFOp>(predicate, a, b); }
  Value select(Value condition, Value a, Value b) { return op<mlir::arith::SelectOp>(condition, a, b); }
  Value truth(Is predicate, Value a, Value b) { return select(is(predicate, a, b), of(1), of(0)); }
  // These three let a NaN through.
  Value atLeast(Value x, double low) { return select(is(Is::OGT, of(low), x), of(low), x); }
  Value atMost(Value x, double high) { return select(is(Is::OLT, of(high), x), of(high), x); }
  Value extreme(Is wins, Value a, Value b) { return select(is(Is::UNO, a, a), a, select(is(wins, a, b), a, b)); }

  Value bits(int32_t number) { return splat(builder_.getI32IntegerAttr(number)); }
  Value bitsOf(Value x) { return op<mlir::arith::BitcastOp>(like(type_, builder_.getI32Type()), x); }
  Value floatOf(Value x) { return op<mlir::arith::BitcastOp>(type_, x); }
  Value addBits(Value a, Value b) { return op<mlir::arith::AddIOp>(a, b); }
  Value shiftLeft(Value x, int by) { return op<mlir::arith::ShLIOp>(x, bits(by)); }
  Value shiftRight(Value x, int by) { return op<mlir::arith::ShRSIOp>(x, bits(by)); }

  /// The lowest power comes first.
  Value polynomial(Value x, llvm::ArrayRef<double> terms);
  Value exp(Value x);
  Value expm1(Value x);
  Value log(Value x);
  Value log1p(Value x);
  Value pow(Value base, Value exponent);
  Value atan2(Value y, Value x);
  /// Ties go to the even number.
  Value round(Value x);
  Value floor(Value x);
  Value sigmoid(Value x);
  Value tanh(Value x);
  /// The same before their division, so that a product of two can share one.
  struct Fraction {
    Value over, under;
  };
  Fraction sigmoidFraction(Value x);
  Fraction tanhFraction(Value x);
  Value softplus(Value x);
  Value silu(Value x) { return select(is(Is::OLT, x, of(-87)), of(0), mul(x, sigmoid(x))); }
  Value gelu(Value x);
  /// sin(x + turns * pi)
  Value sine(Value x, double turns);

 private:
  Value splat(mlir::TypedAttr number);
  std::pair<Value, Value> splitExponential(Value x, double factor);
  std::pair<Value, Value> reduceExponent(Value x);
  std::pair<Value, Value> splitLogarithm(Value x);
  Value powerOfTwo(Value integer) { return floatOf(shiftLeft(addBits(integer, bits(127)), 23)); }
  Value withEndsOfLog(Value x, Value logarithm);
  Value powOfSize(Value size, Value exponent);
  Value expm1Near0(Value x);
  Value twiceAtanh(Value s);
  Value withoutTurns(Value size);
  Value boundedAngle(Value x, FloatMath& wide);

  mlir::ImplicitLocOpBuilder& builder_;
  mlir::Type type_;
};

}  // namespace rnnc::rnn
