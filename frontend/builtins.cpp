#include "frontend/builtins.h"

namespace rnnc::frontend {
namespace {

using mlir::Value;
using Kind = Builtin::Kind;
using enum rnn::Function;

constexpr double kNormEpsilon = 1e-5;

constexpr Builtin unary(std::string_view name, rnn::Function function) { return {name, "v", 1, Kind::Apply, function}; }

constexpr Builtin kBuiltins[] = {
    unary("sigmoid", Sigmoid),
    unary("tanh", Tanh),
    unary("relu", Relu),
    unary("exp", Exp),
    unary("log", Log),
    unary("sqrt", Sqrt),
    unary("rsqrt", Rsqrt),
    unary("abs", Abs),
    unary("sin", Sin),
    unary("cos", Cos),
    unary("softplus", Softplus),
    unary("log_sigmoid", LogSigmoid),
    unary("silu", Silu),
    unary("gelu", Gelu),
    unary("isnan", IsNan),
    unary("stop_grad", StopGrad),
    {"min", "a, b", 2, Kind::Apply, Min},
    {"max", "a, b", 2, Kind::Apply, Max},
    {"surrogate", "v, like", 2, Kind::Apply, Surrogate},
    {"where", "c, a, b", 3, Kind::Apply, Where},
    {"clamp", "v, lo, hi", 3, Kind::Clamp},
    {"mix", "z, a, b", 3, Kind::Mix},
    {"sum", "v", 1, Kind::Sum},
    {"mean", "v", 1, Kind::Mean},
    {"amax", "v", 1, Kind::Amax},
    {"softmax", "v", 1, Kind::Softmax},
    {"log_softmax", "v", 1, Kind::LogSoftmax},
    {"layer_norm", "v", 1, Kind::LayerNorm},
    {"rms_norm", "v", 1, Kind::RmsNorm},
    {"first", "v", 1, Kind::First},
    {"last", "v", 1, Kind::Last},
    {"concat", "a, b, ...", Builtin::kAnyArity, Kind::Concat},
    {"split", "v, n", 2, Kind::Split},
};

// Operands that emit ops stand in braces, which fix their order, so every C++ compiler gives the same IR.
class Expander {
 public:
  explicit Expander(mlir::ImplicitLocOpBuilder& builder) : builder_(builder) {}

  Value apply(rnn::Function function, mlir::ValueRange operands) {
    return rnn::ApplyOp::create(builder_, function, operands);
  }
  Value reduce(rnn::Reduction kind, Value v) { return rnn::ReduceOp::create(builder_, kind, v); }
  Value sum(Value v) { return reduce(rnn::Reduction::Sum, v); }
  Value mean(Value v) { return apply(Div, {sum(v), number(static_cast<double>(rnn::widthOf(v)))}); }

  Value mix(Value z, Value a, Value b) {
    return apply(Add, {apply(Mul, {z, a}), apply(Mul, {apply(Sub, {number(1), z}), b})});
  }

  Value softmax(Value v) {
    const Value powers = apply(Exp, belowMaximum(v));
    return apply(Div, {powers, sum(powers)});
  }

  Value logSoftmax(Value v) {
    const Value shifted = belowMaximum(v);
    return apply(Sub, {shifted, apply(Log, sum(apply(Exp, shifted)))});
  }

  Value rmsNorm(Value v) {
    return apply(Mul, {v, apply(Rsqrt, apply(Add, {mean(apply(Mul, {v, v})), number(kNormEpsilon)}))});
  }

 private:
  Value number(double value) { return rnn::ConstantOp::create(builder_, builder_.getF64FloatAttr(value)); }

  // The shift keeps exp from overflowing. It cancels in the result, so it needs no gradient.
  Value belowMaximum(Value v) { return apply(Sub, {v, apply(StopGrad, reduce(rnn::Reduction::Max, v))}); }

  mlir::ImplicitLocOpBuilder& builder_;
};

}  // namespace

llvm::ArrayRef<Builtin> builtins() { return kBuiltins; }

const Builtin* findBuiltin(std::string_view name) {
  const Builtin* found = std::ranges::find(kBuiltins, name, &Builtin::name);
  return found == std::end(kBuiltins) ? nullptr : found;
}

Value expand(const Builtin& builtin, mlir::ValueRange operands, rnn::Direction direction,
             mlir::ImplicitLocOpBuilder& builder) {
  Expander emit(builder);
  const Value v = operands.front();
  switch (builtin.kind) {
    case Kind::Apply: return emit.apply(builtin.function, operands);
    case Kind::Clamp: return emit.apply(Min, {emit.apply(Max, {v, operands[1]}), operands[2]});
    case Kind::Mix: return emit.mix(v, operands[1], operands[2]);
    case Kind::Sum: return emit.sum(v);
    case Kind::Mean: return emit.mean(v);
    case Kind::Amax: return emit.reduce(rnn::Reduction::Max, v);
    case Kind::Softmax: return emit.softmax(v);
    case Kind::LogSoftmax: return emit.logSoftmax(v);
    case Kind::LayerNorm: return emit.rmsNorm(emit.apply(Sub, {v, emit.mean(v)}));
    case Kind::RmsNorm: return emit.rmsNorm(v);
    case Kind::First:
    case Kind::Last: {
      const bool atStart = (builtin.kind == Kind::First) == (direction == rnn::Direction::Forward);
      return rnn::PickOp::create(builder, atStart ? rnn::End::First : rnn::End::Last, v);
    }
    case Kind::Concat: return operands.size() == 1 ? v : rnn::ConcatOp::create(builder, operands).getResult();
    case Kind::Split: break;
  }
  llvm_unreachable("split has several results");
}

}  // namespace rnnc::frontend
