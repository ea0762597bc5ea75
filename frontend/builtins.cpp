#include "frontend/builtins.h"

#include "ir/rnn/functions.h"

namespace rnnc::frontend {
namespace {

using mlir::Value;
using Kind = Builtin::Kind;
using enum rnn::Function;

constexpr double kNormEpsilon = 1e-5;

// Those that are not one function of ir/rnn/functions.cpp.
constexpr Builtin kComposites[] = {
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

class Expander : public rnn::Algebra {
 public:
  using Algebra::Algebra;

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
  // The shift keeps exp from overflowing. It cancels in the result, so it needs no gradient.
  Value belowMaximum(Value v) { return apply(Sub, {v, apply(StopGrad, amax(v))}); }
};

}  // namespace

llvm::ArrayRef<Builtin> builtins() {
  static const std::vector<Builtin> all = [] {
    std::vector<Builtin> list;
    for (const rnn::FunctionDefinition& f : rnn::functions()) {
      if (!f.isOperator)
        list.push_back({stringifyFunction(f.function), f.parameters, f.arity(), Kind::Apply, f.function});
    }
    llvm::append_range(list, kComposites);
    return list;
  }();
  return all;
}

const Builtin* findBuiltin(std::string_view name) {
  const Builtin* found = llvm::find_if(builtins(), [&](const Builtin& builtin) { return builtin.name == name; });
  return found == builtins().end() ? nullptr : found;
}

Value expand(const Builtin& builtin, mlir::ValueRange operands, rnn::Direction direction,
             mlir::ImplicitLocOpBuilder& builder) {
  Expander emit(builder.getLoc(), builder);
  const Value v = operands.front();
  switch (builtin.kind) {
    case Kind::Apply: return emit.apply(builtin.function, operands);
    case Kind::Clamp: return emit.apply(Min, {emit.apply(Max, {v, operands[1]}), operands[2]});
    case Kind::Mix: return emit.mix(v, operands[1], operands[2]);
    case Kind::Sum: return emit.sum(v);
    case Kind::Mean: return emit.mean(v);
    case Kind::Amax: return emit.amax(v);
    case Kind::Softmax: return emit.softmax(v);
    case Kind::LogSoftmax: return emit.logSoftmax(v);
    case Kind::LayerNorm: return emit.rmsNorm(emit.apply(Sub, {v, emit.mean(v)}));
    case Kind::RmsNorm: return emit.rmsNorm(v);
    case Kind::First:
    case Kind::Last: {
      const bool atStart = (builtin.kind == Kind::First) == (direction == rnn::Direction::Forward);
      return rnn::PickOp::create(builder, atStart ? rnn::End::First : rnn::End::Last, v);
    }
    case Kind::Concat: return emit.concat(operands);
    case Kind::Split: break;
  }
  llvm_unreachable("split has several results");
}

}  // namespace rnnc::frontend
