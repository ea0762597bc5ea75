#include "passes/lower/cpu/activations.h"

#include <numbers>

using namespace mlir;

namespace rnnc::lower {
namespace {

using Is = arith::CmpFPredicate;
using rnn::Function;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
// Adding this leaves a float's nearest integer in its low bits.
constexpr double kRounder = 0x1.8p23;

// Minimax fits, lowest power first.
constexpr double kExpm1OverSquare[] = {0.499999981, 0.166665432, 0.0416672018, 0.00836658034, 0.00138825101};
constexpr double kShortExp[] = {1, 0.999999705, 0.499991461, 0.166676401, 0.0418983901, 0.0082902294};
constexpr double kTwiceAtanh[] = {2, 0.666664131, 0.400216991, 0.279991411, 0.280244589};
constexpr double kSine[] = {1, -0.166666666, 0.00833333132, -0.000198408934, 2.75265788e-06, -2.39084801e-08};
// Of the normal distribution's tail times exp(x^2 / 2) / t, in t = 1 / (1 + 0.3 x).
constexpr double kNormalTail[] = {0.119643869, 0.120473867,  0.102157028,  0.118777859,  -0.0282410788,
                                  0.165859514, -0.118574079, 0.0154197539, 0.00448331104};

/// Arithmetic on values of one type.
class Math {
 public:
  Math(Emitter& emit, Type type) : emit_(emit), type_(type) {}

  Value apply(Function function, ValueRange operands) {
    const Value x = operands.front(), y = operands.back();
    switch (function) {
      case Function::Neg: return neg(x);
      case Function::Sigmoid: return sigmoid(x);
      case Function::Tanh: return tanh(x);
      case Function::Relu: return atLeast(x, 0);
      case Function::Exp: return exp(x);
      case Function::Log: return log(x);
      case Function::Sqrt: return math::SqrtOp::create(emit_, x);
      case Function::Rsqrt: return div(of(1), math::SqrtOp::create(emit_, x));
      case Function::Abs: return abs(x);
      case Function::Sin: return sine(x, 0);
      case Function::Cos: return sine(x, 0.5);
      case Function::Softplus: return softplus(x);
      case Function::LogSigmoid: return neg(softplus(neg(x)));
      case Function::Silu: return select(is(Is::OLT, x, of(-87)), of(0), mul(x, sigmoid(x)));
      case Function::Gelu: return gelu(x);
      case Function::IsNan: return truth(Is::UNO, x, x);
      case Function::StopGrad:
      case Function::Surrogate: return x;
      case Function::Add:
        return add(x, y);
        // Never fused with a product, which would make a * a - b * b negative for equal a and b.
      case Function::Sub: return arith::SubFOp::create(emit_, x, y);
      case Function::Mul: return mul(x, y);
      case Function::Div: return div(x, y);
      case Function::Min: return select(is(Is::UNO, x, x), x, select(is(Is::OLT, x, y), x, y));
      case Function::Max: return select(is(Is::UNO, x, x), x, select(is(Is::OGT, x, y), x, y));
      case Function::Less: return truth(Is::OLT, x, y);
      case Function::LessEqual: return truth(Is::OLE, x, y);
      case Function::Greater: return truth(Is::OGT, x, y);
      case Function::GreaterEqual: return truth(Is::OGE, x, y);
      case Function::Equal: return truth(Is::OEQ, x, y);
      case Function::NotEqual: return truth(Is::UNE, x, y);
      case Function::Where: return select(is(Is::UNE, x, of(0)), operands[1], y);
    }
    llvm_unreachable("unknown function");
  }

  Value round(kernel::Precision precision, Value x) {
    if (precision == kernel::Precision::F32 || precision == kernel::Precision::Int8) return x;
    if (precision == kernel::Precision::F16) {
      // A sum with 2^13 times the number's own power of two drops the bits that f16 lacks.
      const Value size = abs(x);
      const Value power = floatOf(arith::AndIOp::create(emit_, bitsOf(atLeast(size, 0x1p-14)), bits(0x7f800000)));
      const Value shift = mul(power, of(0x1p13));
      const Value rounded = select(is(Is::OGE, size, of(65520)), of(kInfinity), sub(add(size, shift), shift));
      return math::CopySignOp::create(emit_, rounded, x);
    }
    // bf16 rounds ties to even, and tf32 away from zero.
    const bool bf16 = precision == kernel::Precision::Bf16;
    Value half = bits(bf16 ? 0x7fff : 0x1000);
    if (bf16) half = addBits(half, arith::AndIOp::create(emit_, shiftRight(bitsOf(x), 16), bits(1)));
    const Value kept = arith::AndIOp::create(emit_, addBits(bitsOf(x), half), bits(bf16 ? ~0xffff : ~0x1fff));
    return select(is(Is::UNO, x, x), x, floatOf(kept));
  }

 private:
  Value of(double number) { return emit_.number(number, type_); }
  Value neg(Value x) { return arith::NegFOp::create(emit_, x); }
  Value abs(Value x) { return math::AbsFOp::create(emit_, x); }
  Value add(Value a, Value b) { return arith::AddFOp::create(emit_, a, b, arith::FastMathFlags::contract); }
  Value sub(Value a, Value b) { return arith::SubFOp::create(emit_, a, b, arith::FastMathFlags::contract); }
  Value mul(Value a, Value b) { return arith::MulFOp::create(emit_, a, b, arith::FastMathFlags::contract); }
  Value div(Value a, Value b) { return arith::DivFOp::create(emit_, a, b); }
  Value fma(Value a, Value b, Value c) { return add(mul(a, b), c); }
  Value is(Is predicate, Value a, Value b) { return arith::CmpFOp::create(emit_, predicate, a, b); }
  Value select(Value condition, Value a, Value b) { return emit_.select(condition, a, b); }
  Value truth(Is predicate, Value a, Value b) { return select(is(predicate, a, b), of(1), of(0)); }
  // Both let a NaN through.
  Value atLeast(Value x, double low) { return select(is(Is::OGT, of(low), x), of(low), x); }
  Value atMost(Value x, double high) { return select(is(Is::OLT, of(high), x), of(high), x); }

  Value bits(int32_t number) { return integers(emit_, type_, number); }
  Value bitsOf(Value x) { return arith::BitcastOp::create(emit_, like(type_, emit_.getI32Type()), x); }
  Value floatOf(Value x) { return arith::BitcastOp::create(emit_, type_, x); }
  Value addBits(Value a, Value b) { return arith::AddIOp::create(emit_, a, b); }
  Value shiftLeft(Value x, int by) { return arith::ShLIOp::create(emit_, x, bits(by)); }
  Value shiftRight(Value x, int by) { return arith::ShRSIOp::create(emit_, x, bits(by)); }

  // Gates and vectors are independent chains enough, and Horner's form needs the fewest instructions and registers.
  Value polynomial(Value x, ArrayRef<double> terms) {
    Value sum = of(terms.back());
    for (const double term : llvm::reverse(terms.drop_back())) sum = fma(sum, x, of(term));
    return sum;
  }

  struct Split {
    Value power, rest;
  };

  /// e^(factor x) = power e^rest, for results in the normal range.
  Split splitExponential(Value x, double factor) {
    const Value shifted = fma(x, of(factor * std::numbers::log2e), of(kRounder + 127));
    const Value count = sub(shifted, of(kRounder + 127));
    const Value scaled = factor == -1 ? neg(x) : mul(x, of(factor));
    return {floatOf(shiftLeft(bitsOf(shifted), 23)), fma(count, of(-std::numbers::ln2), scaled)};
  }

  Value expm1Near0(Value x) { return fma(mul(x, x), polynomial(x, kExpm1OverSquare), x); }

  Value sigmoid(Value x) {
    const auto [power, rest] = splitExponential(atMost(atLeast(x, -88), 87), -1);
    return div(of(1), fma(polynomial(rest, kShortExp), power, of(1)));
  }

  // q / (q + 2) with q = e^2x - 1 is accurate both near zero and near saturation.
  Value tanh(Value x) {
    const auto [power, rest] = splitExponential(atMost(atLeast(x, -10), 10), 2);
    const Value q = fma(expm1Near0(rest), power, sub(power, of(1)));
    return div(q, add(q, of(2)));
  }

  Value exp(Value x) {
    constexpr double kLn2High = 0.693359375;
    x = atMost(atLeast(x, -104), 89);
    const Value shifted = fma(x, of(std::numbers::log2e), of(kRounder));
    const Value count = sub(shifted, of(kRounder));
    const Value rest = fma(count, of(kLn2High - std::numbers::ln2), fma(count, of(-kLn2High), x));
    // The power comes in two halves, so that the result can reach both ends of the range.
    const Value exponent = arith::SubIOp::create(emit_, bitsOf(shifted), bitsOf(of(kRounder)));
    const Value half = shiftRight(exponent, 1);
    auto powerOf = [&](Value n) { return floatOf(shiftLeft(addBits(n, bits(127)), 23)); };
    const Value result = mul(add(expm1Near0(rest), of(1)), powerOf(half));
    return arith::MulFOp::create(emit_, result, powerOf(arith::SubIOp::create(emit_, exponent, half)));
  }

  /// log((1 + s) / (1 - s)), for |s| up to 1/3.
  Value twiceAtanh(Value s) { return mul(s, polynomial(mul(s, s), kTwiceAtanh)); }

  Value log(Value x) {
    const Value exponent = shiftRight(arith::SubIOp::create(emit_, bitsOf(x), bitsOf(of(std::numbers::sqrt2 / 2))), 23);
    const Value near1 = floatOf(arith::SubIOp::create(emit_, bitsOf(x), shiftLeft(exponent, 23)));
    Value result = fma(arith::SIToFPOp::create(emit_, type_, exponent), of(std::numbers::ln2),
                       twiceAtanh(div(sub(near1, of(1)), add(near1, of(1)))));
    result = select(is(Is::OLT, x, of(0x1p-126)), of(-kInfinity), result);
    result = select(is(Is::OEQ, x, of(kInfinity)), x, result);
    return select(is(Is::ULT, x, of(0)), of(kNan), result);
  }

  Value softplus(Value x) {
    const Value small = exp(neg(abs(x)));
    return add(atLeast(x, 0), twiceAtanh(div(small, add(small, of(2)))));
  }

  Value gelu(Value x) {
    const Value size = atMost(abs(x), 15);
    const Value t = div(of(1), fma(size, of(0.3), of(1)));
    const Value tail = mul(mul(t, polynomial(t, kNormalTail)), exp(mul(mul(size, size), of(-0.5))));
    return sub(atLeast(x, 0), mul(size, tail));
  }

  /// In f64, an angle within a few turns of 0 that points as the f32 `size` does. The parts of 1 / pi are short enough
  /// for their products to be exact, but for the last, whose product is tiny. So each can drop its whole turns.
  Value withoutTurns(Value size) {
    constexpr double kInversePiParts[] = {0x1.45f306dp-2,  0x1.9391054p-31,  0x1.4fe13abp-60,
                                          0x1.d1f534dp-89, 0x1.b81b6c5p-118, 0x1.5993c439041fep-149};
    // From here on every f64 is even.
    constexpr double kEven = 0x1p53;
    Value halfTurns = of(0);
    for (const double part : kInversePiParts) {
      const Value product = mul(size, of(part));
      const Value even = select(is(Is::OLT, product, of(kEven)), sub(add(product, of(kEven)), of(kEven)), product);
      halfTurns = add(halfTurns, sub(product, even));
    }
    return mul(halfTurns, of(std::numbers::pi));
  }

  /// The same angle in f64, and below 2^24. Only a vector that holds a larger one pays for that.
  Value boundedAngle(Value x, Math& wide) {
    const Value angle = arith::ExtFOp::create(emit_, wide.type_, x), isLarge = is(Is::OGT, abs(x), of(0x1p24));
    const Value hasLarge =
        isa<VectorType>(type_) ? vector::ReductionOp::create(emit_, vector::CombiningKind::OR, isLarge) : isLarge;
    const auto reduced = [&] {
      const Value size = wide.withoutTurns(wide.abs(angle));
      return select(isLarge, select(is(Is::OLT, x, of(0)), wide.neg(size), size), angle);
    };
    return emit_.choose(hasLarge, reduced, angle);
  }

  /// sin(x + turns * pi). Multiples of pi come off in f64, in parts short enough for their products to be exact.
  Value sine(Value x, double turns) {
    constexpr double kPiParts[] = {0x1.921fb4p+1, 0x1.4442dp-23, 0x1.8469898cc517p-47};
    constexpr double kWideRounder = 0x1.8p52;
    Math wide(emit_, like(type_, emit_.getF64Type()));
    Value rest = boundedAngle(x, wide);
    const Value shifted =
        wide.add(wide.fma(rest, wide.of(std::numbers::inv_pi), wide.of(turns)), wide.of(kWideRounder));
    const Value count = wide.sub(wide.sub(shifted, wide.of(kWideRounder)), wide.of(turns));
    for (const double part : kPiParts) rest = wide.fma(count, wide.of(-part), rest);
    const Value low =
        arith::TruncIOp::create(emit_, like(type_, emit_.getI32Type()),
                                arith::BitcastOp::create(emit_, like(type_, emit_.getI64Type()), shifted));
    Value angle =
        floatOf(arith::XOrIOp::create(emit_, bitsOf(arith::TruncFOp::create(emit_, type_, rest)), shiftLeft(low, 31)));
    angle = atMost(atLeast(angle, -1.572), 1.572);
    return mul(angle, polynomial(mul(angle, angle), kSine));
  }

  Emitter& emit_;
  Type type_;
};

}  // namespace

Type like(Type type, Type element) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.clone(element) : element;
}

Value integers(Emitter& emit, Type shape, int32_t number) {
  TypedAttr attribute = emit.getI32IntegerAttr(number);
  if (auto vector = dyn_cast<VectorType>(shape))
    attribute = SplatElementsAttr::get(vector.clone(emit.getI32Type()), attribute);
  return arith::ConstantOp::create(emit, attribute);
}

Value emitFunction(Emitter& emit, Function function, ValueRange operands) {
  return Math(emit, operands.front().getType()).apply(function, operands);
}

Value emitRound(Emitter& emit, kernel::Precision precision, Value value) {
  return Math(emit, value.getType()).round(precision, value);
}

}  // namespace rnnc::lower
