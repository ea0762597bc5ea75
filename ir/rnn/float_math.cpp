#include "ir/rnn/float_math.h"

#include <numbers>

using namespace mlir;

namespace rnnc::rnn {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
// Adding this leaves a float's nearest integer in its low bits.
constexpr double kRounder = 0x1.8p23, kWideRounder = 0x1.8p52;

// Minimax fits, lowest power first.
constexpr double kExpm1OverSquare[] = {0.499999981, 0.166665432, 0.0416672018, 0.00836658034, 0.00138825101};
// Of (w coth(w) - 1) / (2 w^2) in w^2.
constexpr double kCothOverSquare[] = {0.16666648, -0.01107339};
constexpr double kTwiceAtanh[] = {2, 0.666664131, 0.400216991, 0.279991411, 0.280244589};
constexpr double kSine[] = {1, -0.166666666, 0.00833333132, -0.000198408934, 2.75265788e-06, -2.39084801e-08};
// Of (atan(t) - t) / t^3 in t^2, up to 1.
constexpr double kAtanOverCube[] = {-0.333331527,  0.199937728,  -0.142110551,  0.106660037,
                                    -0.0755221217, 0.0432118343, -0.0163679108, 0.00292068769};
// Of the normal distribution's tail times exp(x^2 / 2) / t, in t = 1 / (1 + 0.3 x).
constexpr double kNormalTail[] = {0.119643869, 0.120473867,  0.102157028,  0.118777859,  -0.0282410788,
                                  0.165859514, -0.118574079, 0.0154197539, 0.00448331104};

}  // namespace

Type like(Type type, Type element) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.clone(element) : element;
}

Value FloatMath::splat(TypedAttr number) {
  if (auto vector = dyn_cast<VectorType>(type_))
    number = SplatElementsAttr::get(vector.clone(number.getType()), number);
  return op<arith::ConstantOp>(number);
}

// Gates and vectors are independent chains enough, and Horner's form needs the fewest instructions and registers.
Value FloatMath::polynomial(Value x, ArrayRef<double> terms) {
  Value sum = of(terms.back());
  for (const double term : llvm::reverse(terms.drop_back())) sum = fma(sum, x, of(term));
  return sum;
}

/// The power and the rest in e^(factor x) = power e^(factor rest), for results in the normal range.
std::pair<Value, Value> FloatMath::splitExponential(Value x, double factor) {
  const Value shifted = fma(x, of(factor * std::numbers::log2e), of(kRounder + 127));
  const Value count = sub(shifted, of(kRounder + 127));
  return {floatOf(shiftLeft(bitsOf(shifted), 23)), fma(count, of(-std::numbers::ln2 / factor), x)};
}

Value FloatMath::expm1Near0(Value x) { return fma(mul(x, x), polynomial(x, kExpm1OverSquare), x); }

// There is a division anyway, so e^-r is (c - r) / (c + r), with c = r coth(r / 2). That shortens the polynomial.
FloatMath::Fraction FloatMath::sigmoidFraction(Value x) {
  const auto [power, r] = splitExponential(atMost(atLeast(x, -88), 87), -1);
  const Value c = polynomial(mul(r, r), {2, kCothOverSquare[0], kCothOverSquare[1] / 4}), over = add(c, r);
  return {over, fma(sub(c, r), power, over)};
}

// e^2w = m / (m - w), with m = (w coth(w) + w) / 2. This form is accurate both near zero and near saturation.
FloatMath::Fraction FloatMath::tanhFraction(Value x) {
  const auto [power, w] = splitExponential(atMost(atLeast(x, -10), 10), 2);
  const Value square = mul(w, w), m = fma(polynomial(square, kCothOverSquare), square, polynomial(w, {0.5, 0.5}));
  return {fma(sub(power, of(1)), m, w), sub(mul(add(power, of(1)), m), w)};
}

Value FloatMath::sigmoid(Value x) {
  const auto [over, under] = sigmoidFraction(x);
  return div(over, under);
}

Value FloatMath::tanh(Value x) {
  const auto [over, under] = tanhFraction(x);
  return div(over, under);
}

/// The integer n and the rest in e^x = 2^n e^rest.
std::pair<Value, Value> FloatMath::reduceExponent(Value x) {
  constexpr double kLn2High = 0.693359375;
  const Value shifted = fma(x, of(std::numbers::log2e), of(kRounder));
  const Value count = sub(shifted, of(kRounder));
  const Value rest = fma(count, of(kLn2High - std::numbers::ln2), fma(count, of(-kLn2High), x));
  return {op<arith::SubIOp>(bitsOf(shifted), bitsOf(of(kRounder))), rest};
}

Value FloatMath::exp(Value x) {
  const auto [exponent, rest] = reduceExponent(atMost(atLeast(x, -104), 89));
  // The power comes in two halves, so that the result can reach both ends of the range.
  const Value half = shiftRight(exponent, 1);
  const Value result = mul(add(expm1Near0(rest), of(1)), powerOfTwo(half));
  return op<arith::MulFOp>(result, powerOfTwo(op<arith::SubIOp>(exponent, half)));
}

// With the two halves p and q of the power, it is (p expm1(rest) + (p - 1 / q)) q.
Value FloatMath::expm1(Value x) {
  const auto [exponent, rest] = reduceExponent(atMost(atLeast(x, -20), 89));
  const Value half = shiftRight(exponent, 1), p = powerOfTwo(half);
  const Value offset = sub(p, powerOfTwo(op<arith::SubIOp>(half, exponent)));
  const Value scaled = fma(expm1Near0(rest), p, offset);
  return copySign(op<arith::MulFOp>(scaled, powerOfTwo(op<arith::SubIOp>(exponent, half))), x);
}

/// log((1 + s) / (1 - s)), for |s| up to 1/3.
Value FloatMath::twiceAtanh(Value s) { return mul(s, polynomial(mul(s, s), kTwiceAtanh)); }

/// The n and the m in x = 2^n m, where m is within a factor of sqrt(2) of 1.
std::pair<Value, Value> FloatMath::splitLogarithm(Value x) {
  const Value exponent = shiftRight(op<arith::SubIOp>(bitsOf(x), bitsOf(of(std::numbers::sqrt2 / 2))), 23);
  const Value near1 = floatOf(op<arith::SubIOp>(bitsOf(x), shiftLeft(exponent, 23)));
  return {op<arith::SIToFPOp>(type_, exponent), near1};
}

/// `logarithm` where x is positive and finite.
Value FloatMath::withEndsOfLog(Value x, Value logarithm) {
  Value result = select(is(Is::OLT, x, of(0x1p-126)), of(-kInfinity), logarithm);
  result = select(is(Is::OEQ, x, of(kInfinity)), x, result);
  return select(is(Is::ULT, x, of(0)), of(kNan), result);
}

Value FloatMath::log(Value x) {
  const auto [exponent, near1] = splitLogarithm(x);
  return withEndsOfLog(x, fma(exponent, of(std::numbers::ln2), twiceAtanh(div(sub(near1, of(1)), add(near1, of(1))))));
}

// What the sum with 1 rounds away comes back through the logarithm's slope. That sum must not be fused.
Value FloatMath::log1p(Value x) {
  const Value sum = op<arith::AddFOp>(x, of(1)), kept = sub(sum, of(1));
  const Value lost = select(is(Is::OEQ, kept, x), of(0), div(op<arith::SubFOp>(x, kept), sum));
  return copySign(add(log(sum), lost), x);
}

// The exponential magnifies the logarithm's error up to 89 times, so both are series in f64. They are long enough that
// a power which f32 can hold comes out exactly.
Value FloatMath::powOfSize(Value size, Value exponent) {
  constexpr double kTwiceAtanhSeries[] = {2, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13};
  constexpr double kExpSeries[] = {1, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320};
  FloatMath w(builder_, like(type_, builder_.getF64Type()));
  const auto widen = [&](Value x) { return op<arith::ExtFOp>(w.type_, x); };

  const auto [twos, near1] = splitLogarithm(size);
  const Value m = widen(near1), s = w.div(w.sub(m, w.of(1)), w.add(m, w.of(1)));
  const Value fraction = w.mul(s, w.polynomial(w.mul(s, s), kTwiceAtanhSeries));
  const Value logarithm = w.fma(widen(withEndsOfLog(size, twos)), w.of(std::numbers::ln2), fraction);

  const Value x = w.atMost(w.atLeast(w.mul(logarithm, widen(exponent)), -110), 90);
  const Value shifted = w.fma(x, w.of(std::numbers::log2e), w.of(kWideRounder + 1023));
  const Value rest = w.fma(w.sub(shifted, w.of(kWideRounder + 1023)), w.of(-std::numbers::ln2), x);
  const Value count = op<arith::BitcastOp>(like(type_, builder_.getI64Type()), shifted);
  const Value power = w.floatOf(op<arith::ShLIOp>(count, splat(builder_.getI64IntegerAttr(52))));
  return op<arith::TruncFOp>(type_, w.mul(w.polynomial(rest, kExpSeries), power));
}

Value FloatMath::pow(Value base, Value exponent) {
  const auto both = [&](Value a, Value b) { return op<arith::AndIOp>(a, b); };
  const auto isBroken = [&](Value x) { return is(Is::UNE, round(x), x); };
  // So large an exponent acts as an infinite one, but leaves the powers of -1 at 1.
  exponent = atMost(atLeast(exponent, -0x1p64), 0x1p64);
  const Value size = abs(base), power = powOfSize(size, exponent);
  const Value ofWhole = select(isBroken(op<arith::MulFOp>(exponent, of(0.5))), copySign(power, base), power);
  const Value hasNoRoot = both(is(Is::OLT, base, of(0)), is(Is::OLT, size, of(kInfinity)));
  const Value result = select(isBroken(exponent), select(hasNoRoot, of(kNan), power), ofWhole);
  return select(both(is(Is::UNE, base, of(1)), is(Is::UNE, exponent, of(0))), result, of(1));
}

// The angle in the first octant, mirrored into the point's own.
Value FloatMath::atan2(Value y, Value x) {
  const Value rise = abs(y), run = abs(x), isSteep = is(Is::OGT, rise, run);
  const Value quotient = div(select(isSteep, run, rise), select(isSteep, rise, run));
  const Value t = select(is(Is::OEQ, rise, run), truth(Is::ONE, run, of(0)), quotient), square = mul(t, t);
  Value angle = fma(mul(t, square), polynomial(square, kAtanOverCube), t);
  angle = select(isSteep, sub(of(std::numbers::pi / 2), angle), angle);
  angle = select(is(Is::OLT, copySign(of(1), x), of(0)), sub(of(std::numbers::pi), angle), angle);
  return copySign(angle, y);
}

// From 2^23 on, every float is whole. The sum must not be fused, or a product would be rounded before it is a float.
Value FloatMath::round(Value x) {
  const Value size = abs(x), whole = sub(op<arith::AddFOp>(size, of(0x1p23)), of(0x1p23));
  return select(is(Is::OLT, size, of(0x1p23)), copySign(whole, x), x);
}

Value FloatMath::floor(Value x) {
  const Value nearest = round(x);
  return select(is(Is::OGT, nearest, x), sub(nearest, of(1)), nearest);
}

Value FloatMath::softplus(Value x) {
  const Value small = exp(neg(abs(x)));
  return add(atLeast(x, 0), twiceAtanh(div(small, add(small, of(2)))));
}

Value FloatMath::gelu(Value x) {
  const Value size = atMost(abs(x), 15);
  const Value t = div(of(1), fma(size, of(0.3), of(1)));
  const Value tail = mul(mul(t, polynomial(t, kNormalTail)), exp(mul(mul(size, size), of(-0.5))));
  return sub(atLeast(x, 0), mul(size, tail));
}

/// In f64, an angle within a few turns of 0 that points as the f32 `size` does. The parts of 1 / pi are short enough
/// for their products to be exact, but for the last, whose product is tiny. So each can drop its whole turns.
Value FloatMath::withoutTurns(Value size) {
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
Value FloatMath::boundedAngle(Value x, FloatMath& wide) {
  const Value angle = op<arith::ExtFOp>(wide.type_, x), isLarge = is(Is::OGT, abs(x), of(0x1p24));
  const Value hasLarge = isa<VectorType>(type_) ? op<vector::ReductionOp>(vector::CombiningKind::OR, isLarge) : isLarge;
  const auto reduce = [&](OpBuilder&, Location) {
    const Value size = wide.withoutTurns(wide.abs(angle));
    scf::YieldOp::create(builder_, select(isLarge, select(is(Is::OLT, x, of(0)), wide.neg(size), size), angle));
  };
  const auto keep = [&](OpBuilder&, Location) { scf::YieldOp::create(builder_, angle); };
  return scf::IfOp::create(builder_, hasLarge, reduce, keep).getResult(0);
}

// Multiples of pi come off in f64, in parts short enough for their products to be exact.
Value FloatMath::sine(Value x, double turns) {
  constexpr double kPiParts[] = {0x1.921fb4p+1, 0x1.4442dp-23, 0x1.8469898cc517p-47};
  FloatMath wide(builder_, like(type_, builder_.getF64Type()));
  Value rest = boundedAngle(x, wide);
  const Value shifted = wide.add(wide.fma(rest, wide.of(std::numbers::inv_pi), wide.of(turns)), wide.of(kWideRounder));
  const Value count = wide.sub(wide.sub(shifted, wide.of(kWideRounder)), wide.of(turns));
  for (const double part : kPiParts) rest = wide.fma(count, wide.of(-part), rest);
  const Value low = op<arith::TruncIOp>(like(type_, builder_.getI32Type()),
                                        op<arith::BitcastOp>(like(type_, builder_.getI64Type()), shifted));
  Value angle = floatOf(op<arith::XOrIOp>(bitsOf(op<arith::TruncFOp>(type_, rest)), shiftLeft(low, 31)));
  angle = atMost(atLeast(angle, -1.572), 1.572);
  return mul(angle, polynomial(mul(angle, angle), kSine));
}

}  // namespace rnnc::rnn
