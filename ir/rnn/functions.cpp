// A gradient reads the result where that will do, since the operand can then be forgotten. At a kink it is PyTorch's.
#include "ir/rnn/functions.h"

#include <cmath>
#include <numbers>

#include "ir/rnn/float_math.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

using enum Function;
using Is = arith::CmpFPredicate;
using Numbers = ArrayRef<double>;

// Unlike std::max and std::min, these spread a NaN from either side.
double maximum(double a, double b) { return a > b || std::isnan(a) ? a : b; }
double minimum(double a, double b) { return a < b || std::isnan(a) ? a : b; }

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return maximum(x, 0) + std::log1p(std::exp(-std::abs(x))); }

// x times a gate that closes towards -∞, where the product's limit is 0.
double gated(double x, double gate) { return x == -HUGE_VAL ? 0 : x * gate; }

// Beyond the bound, a slope has reached its limit. Without it, an infinite x would meet a zero.
Value bounded(Pullback& p, double bound) {
  return p.apply(Min, {p.apply(Max, {p.x, p.number(-bound)}), p.number(bound)});
}

Value rsqrtGradient(Pullback& p) {
  return p.apply(Mul, {p.times(p.y), p.apply(Mul, {p.apply(Mul, {p.y, p.number(-0.5)}), p.y})});
}

Value absGradient(Pullback& p) {
  return p.times(p.apply(Sub, {p.apply(Greater, {p.x, p.number(0)}), p.apply(Less, {p.x, p.number(0)})}));
}

Value siluGradient(Pullback& p) {
  const Value x = bounded(p, 80), gate = p.apply(Sigmoid, x);
  const Value rest = p.apply(Mul, {x, p.apply(Sub, {p.number(1), gate})});
  return p.times(p.apply(Mul, {gate, p.apply(Add, {rest, p.number(1)})}));
}

// The normal distribution function, which is gelu(x) / x, plus x times its density.
Value geluGradient(Pullback& p) {
  const Value x = bounded(p, 15);
  const Value tiny = p.apply(Less, {p.apply(Abs, x), p.number(1e-20)});
  const Value gate = p.apply(Where, {tiny, p.number(0.5), p.apply(Div, {p.apply(Gelu, x), x})});
  const Value bell = p.apply(Exp, p.apply(Mul, {p.apply(Mul, {x, x}), p.number(-0.5)}));
  const Value scaled = p.apply(Mul, {x, p.number(std::numbers::inv_sqrtpi / std::numbers::sqrt2)});
  return p.times(p.apply(Add, {gate, p.apply(Mul, {scaled, bell})}));
}

Value divGradient(Pullback& p) {
  const Value quotient = p.apply(Div, {p.gradient, p.inputs[1]});
  return p.operand == 0 ? quotient : p.apply(Neg, p.apply(Mul, {quotient, p.y}));
}

template <Function Loses>
Value extremeGradient(Pullback& p) {
  const Value other = p.inputs[1 - p.operand];
  const Value share = p.apply(Where, {p.apply(Equal, {p.x, other}), p.times(p.number(0.5)), p.gradient});
  return p.apply(Where, {p.apply(Loses, {p.x, other}), p.number(0), share});
}

Value whereGradient(Pullback& p) {
  const Value zero = p.number(0);
  return p.apply(Where, {p.inputs[0], p.operand == 1 ? p.gradient : zero, p.operand == 1 ? zero : p.gradient});
}

Value erfGradient(Pullback& p) {
  const Value bell = p.apply(Exp, p.apply(Neg, p.apply(Mul, {p.x, p.x})));
  return p.times(p.apply(Mul, {bell, p.number(2 * std::numbers::inv_sqrtpi)}));
}

// A minimax fit of atanh(erf(x)) / x in x^2, up to where erf rounds to 1. It only grows from there, so tanh stays at 1.
Value erfOnCpu(FloatMath& m, ValueRange v) {
  constexpr double kTerms[] = {1.12837927,     0.102769055,     -0.000191827144, -0.000619789375,
                               8.76397919e-05, -5.66901529e-06, 1.41892981e-07};
  return m.tanh(m.mul(v[0], m.polynomial(m.mul(v[0], v[0]), kTerms)));
}

// A power of 0 does not change with its exponent, nor a power by 0 with its base.
Value powGradient(Pullback& p) {
  const Value base = p.inputs[0], exponent = p.inputs[1], zero = p.number(0);
  if (p.operand == 1) {
    const Value isFlat = p.apply(Mul, {p.apply(Equal, {base, zero}), p.apply(GreaterEqual, {exponent, zero})});
    return p.times(p.apply(Where, {isFlat, zero, p.apply(Mul, {p.y, p.apply(Log, base)})}));
  }
  const Value slope = p.apply(Mul, {exponent, p.apply(Pow, {base, p.apply(Sub, {exponent, p.number(1)})})});
  return p.apply(Where, {exponent, p.times(slope), zero});
}

// The slope is 0 at the origin, and infinitely far from it.
Value atan2Gradient(Pullback& p) {
  const Value a = p.inputs[0], b = p.inputs[1], zero = p.number(0);
  const Value square = p.apply(Add, {p.apply(Mul, {a, a}), p.apply(Mul, {b, b})});
  const Value isFlat = p.apply(Add, {p.apply(Equal, {square, zero}), p.apply(Greater, {square, p.number(3.4e38)})});
  return p.times(p.apply(Where, {isFlat, zero, p.apply(Div, {p.operand == 0 ? b : p.apply(Neg, a), square})}));
}

template <typename Holds, Is Predicate>
constexpr FunctionDefinition comparison(Function function) {
  return {.function = function,
          .parameters = "a, b",
          .isOperator = true,
          .value = [](Numbers n) -> double { return Holds()(n[0], n[1]); },
          .cpu = [](FloatMath& m, ValueRange v) { return m.truth(Predicate, v[0], v[1]); }};
}

constexpr FunctionDefinition kFunctions[] = {
    {.function = Neg,
     .isOperator = true,
     .value = [](Numbers n) { return -n[0]; },
     .gradient = [](Pullback& p) { return p.apply(Neg, p.gradient); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.neg(v[0]); }},
    {.function = Sigmoid,
     .value = [](Numbers n) { return sigmoid(n[0]); },
     .gradient = [](Pullback& p) { return p.times(p.apply(Mul, {p.y, p.apply(Sub, {p.number(1), p.y})})); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.sigmoid(v[0]); },
     .cuda = R"(// Only the distance from the nearer limit is approximate, so a saturated gate has no bias.
  const float small = rnnc::ex2(-1.44269504f * ::fabsf(v));
  const float tail = small * rnnc::rcp(1.0f + small);
  return v > 0.0f ? 1.0f - tail : tail;)",
     .gpuInstructions = 8},
    {.function = Tanh,
     .value = [](Numbers n) { return std::tanh(n[0]); },
     .gradient = [](Pullback& p) { return p.times(p.apply(Sub, {p.number(1), p.apply(Mul, {p.y, p.y})})); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.tanh(v[0]); },
     .cuda = R"(const float small = rnnc::ex2(-2.88539008f * ::fabsf(v));
  const float far = ::copysignf(1.0f - 2.0f * small * rnnc::rcp(1.0f + small), v);
  const float s = v * v;
  const float near = v + v * s * (-0.333333333f + s * (0.133333333f + s * (-0.0539682540f + s * 0.0218694885f)));
  return s < 0.09f ? near : far;)",
     .gpuInstructions = 14},
    {.function = Relu,
     .value = [](Numbers n) { return maximum(n[0], 0); },
     .gradient =
         [](Pullback& p) { return p.apply(Where, {p.apply(LessEqual, {p.y, p.number(0)}), p.number(0), p.gradient}); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.atLeast(v[0], 0); },
     .cuda = "return v < 0.0f ? 0.0f : v;"},
    {.function = Exp,
     .value = [](Numbers n) { return std::exp(n[0]); },
     .gradient = [](Pullback& p) { return p.times(p.y); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.exp(v[0]); },
     .cuda = "return ::expf(v);",
     .gpuInstructions = 8},
    {.function = Log,
     .value = [](Numbers n) { return std::log(n[0]); },
     .gradient = [](Pullback& p) { return p.apply(Div, {p.gradient, p.x}); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.log(v[0]); },
     .cuda = "return ::logf(v);",
     .gpuInstructions = 30},
    {.function = Sqrt,
     .value = [](Numbers n) { return std::sqrt(n[0]); },
     .gradient = [](Pullback& p) { return p.apply(Div, {p.gradient, p.apply(Add, {p.y, p.y})}); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.sqrt(v[0]); },
     .cuda = "return rnnc::sqrt_approx(v);",
     .gpuInstructions = 4},
    {.function = Rsqrt,
     .value = [](Numbers n) { return 1 / std::sqrt(n[0]); },
     .gradient = rsqrtGradient,
     .cpu = [](FloatMath& m, ValueRange v) { return m.div(m.of(1), m.sqrt(v[0])); },
     .cuda = "return rnnc::rsqrt_approx(v);",
     .gpuInstructions = 4},
    {.function = Abs,
     .value = [](Numbers n) { return std::abs(n[0]); },
     .gradient = absGradient,
     .cpu = [](FloatMath& m, ValueRange v) { return m.abs(v[0]); },
     .cuda = "return ::fabsf(v);"},
    {.function = Sin,
     .value = [](Numbers n) { return std::sin(n[0]); },
     .gradient = [](Pullback& p) { return p.times(p.apply(Cos, p.x)); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.sine(v[0], 0); },
     .cuda = "return ::sinf(v);",
     .gpuInstructions = 30},
    {.function = Cos,
     .value = [](Numbers n) { return std::cos(n[0]); },
     .gradient = [](Pullback& p) { return p.times(p.apply(Neg, p.apply(Sin, p.x))); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.sine(v[0], 0.5); },
     .cuda = "return ::cosf(v);",
     .gpuInstructions = 30},
    {.function = Softplus,
     .value = [](Numbers n) { return softplus(n[0]); },
     .gradient = [](Pullback& p) { return p.times(p.apply(Sigmoid, p.x)); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.softplus(v[0]); },
     .cuda = "return rnnc::relu(v) + ::log1pf(::expf(-::fabsf(v)));",
     .gpuInstructions = 30},
    {.function = LogSigmoid,
     .value = [](Numbers n) { return -softplus(-n[0]); },
     .gradient = [](Pullback& p) { return p.times(p.apply(Sigmoid, p.apply(Neg, p.x))); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.neg(m.softplus(m.neg(v[0]))); },
     .cuda = "return -rnnc::softplus(-v);",
     .gpuInstructions = 30},
    {.function = Silu,
     .value = [](Numbers n) { return gated(n[0], sigmoid(n[0])); },
     .gradient = siluGradient,
     .cpu = [](FloatMath& m, ValueRange v) { return m.silu(v[0]); },
     .cuda = "return v < -87.0f ? 0.0f : v * rnnc::sigmoid(v);",
     .gpuInstructions = 8},
    {.function = Gelu,
     .value = [](Numbers n) { return gated(n[0], std::erfc(-n[0] / std::numbers::sqrt2) / 2); },
     .gradient = geluGradient,
     .cpu = [](FloatMath& m, ValueRange v) { return m.gelu(v[0]); },
     .cuda = "return v < -15.0f ? 0.0f : 0.5f * v * ::erfcf(-0.707106781f * v);",
     .gpuInstructions = 30},
    {.function = IsNan,
     .value = [](Numbers n) -> double { return std::isnan(n[0]); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.truth(Is::UNO, v[0], v[0]); },
     .cuda = "return v != v ? 1.0f : 0.0f;"},
    {.function = StopGrad,
     .value = [](Numbers n) { return n[0]; },
     .cpu = [](FloatMath&, ValueRange v) { return v[0]; }},
    {.function = Add,
     .parameters = "a, b",
     .isOperator = true,
     .value = [](Numbers n) { return n[0] + n[1]; },
     .gradient = [](Pullback& p) { return p.gradient; },
     .cpu = [](FloatMath& m, ValueRange v) { return m.add(v[0], v[1]); }},
    // Never fused with a product, which would make a * a - b * b negative for equal a and b.
    {.function = Sub,
     .parameters = "a, b",
     .isOperator = true,
     .value = [](Numbers n) { return n[0] - n[1]; },
     .gradient = [](Pullback& p) { return p.operand == 0 ? p.gradient : p.apply(Neg, p.gradient); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.op<arith::SubFOp>(v[0], v[1]); },
     .cuda = "return __fsub_rn(a, b);"},
    {.function = Mul,
     .parameters = "a, b",
     .isOperator = true,
     .value = [](Numbers n) { return n[0] * n[1]; },
     .gradient = [](Pullback& p) { return p.times(p.inputs[1 - p.operand]); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.mul(v[0], v[1]); }},
    {.function = Div,
     .parameters = "a, b",
     .isOperator = true,
     .value = [](Numbers n) { return n[0] / n[1]; },
     .gradient = divGradient,
     .cpu = [](FloatMath& m, ValueRange v) { return m.div(v[0], v[1]); },
     .cuda = "return rnnc::div_full(a, b);",
     .gpuInstructions = 8},
    {.function = Min,
     .parameters = "a, b",
     .value = [](Numbers n) { return minimum(n[0], n[1]); },
     .gradient = extremeGradient<Greater>,
     .cpu = [](FloatMath& m, ValueRange v) { return m.extreme(Is::OLT, v[0], v[1]); },
     .cuda = "return a < b || a != a ? a : b;"},
    {.function = Max,
     .parameters = "a, b",
     .value = [](Numbers n) { return maximum(n[0], n[1]); },
     .gradient = extremeGradient<Less>,
     .cpu = [](FloatMath& m, ValueRange v) { return m.extreme(Is::OGT, v[0], v[1]); },
     .cuda = "return a > b || a != a ? a : b;"},
    comparison<std::less<>, Is::OLT>(Less),
    comparison<std::less_equal<>, Is::OLE>(LessEqual),
    comparison<std::greater<>, Is::OGT>(Greater),
    comparison<std::greater_equal<>, Is::OGE>(GreaterEqual),
    comparison<std::equal_to<>, Is::OEQ>(Equal),
    comparison<std::not_equal_to<>, Is::UNE>(NotEqual),
    {.function = Surrogate,
     .parameters = "v, like",
     .value = [](Numbers n) { return n[0]; },
     .gradient = [](Pullback& p) { return p.gradient; },
     .cpu = [](FloatMath&, ValueRange v) { return v[0]; }},
    {.function = Where,
     .parameters = "c, a, b",
     .value = [](Numbers n) { return n[0] != 0 ? n[1] : n[2]; },
     .gradient = whereGradient,
     .cpu = [](FloatMath& m, ValueRange v) { return m.select(m.is(Is::UNE, v[0], m.of(0)), v[1], v[2]); }},
    {.function = Erf,
     .value = [](Numbers n) { return std::erf(n[0]); },
     .gradient = erfGradient,
     .cpu = erfOnCpu,
     .cuda = "return ::erff(v);",
     .gpuInstructions = 30},
    {.function = Floor,
     .value = [](Numbers n) { return std::floor(n[0]); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.floor(v[0]); },
     .cuda = "return ::floorf(v);"},
    {.function = Round,
     .value = [](Numbers n) { return std::nearbyint(n[0]); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.round(v[0]); },
     .cuda = "return ::rintf(v);"},
    {.function = Log1p,
     .value = [](Numbers n) { return std::log1p(n[0]); },
     .gradient = [](Pullback& p) { return p.apply(Div, {p.gradient, p.apply(Add, {p.x, p.number(1)})}); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.log1p(v[0]); },
     .cuda = "return ::log1pf(v);",
     .gpuInstructions = 30},
    {.function = Expm1,
     .value = [](Numbers n) { return std::expm1(n[0]); },
     .gradient = [](Pullback& p) { return p.times(p.apply(Exp, p.x)); },
     .cpu = [](FloatMath& m, ValueRange v) { return m.expm1(v[0]); },
     .cuda = "return ::expm1f(v);",
     .gpuInstructions = 30},
    {.function = Pow,
     .parameters = "a, b",
     .isOperator = true,
     .value = [](Numbers n) { return std::pow(n[0], n[1]); },
     .gradient = powGradient,
     .cpu = [](FloatMath& m, ValueRange v) { return m.pow(v[0], v[1]); },
     .cuda = "return ::powf(a, b);",
     .gpuInstructions = 60},
    {.function = Atan2,
     .parameters = "a, b",
     .value = [](Numbers n) { return std::atan2(n[0], n[1]); },
     .gradient = atan2Gradient,
     .cpu = [](FloatMath& m, ValueRange v) { return m.atan2(v[0], v[1]); },
     .cuda = "return ::atan2f(a, b);",
     .gpuInstructions = 40},
};

static_assert(std::size(kFunctions) == getMaxEnumValForFunction() + 1 &&
                  std::ranges::is_sorted(kFunctions, {}, &FunctionDefinition::function),
              "each case of Rnn_Function needs one definition, in the same order");

}  // namespace

ArrayRef<FunctionDefinition> functions() { return kFunctions; }

}  // namespace rnnc::rnn
