#include "frontend/builtins.h"

#include "frontend/call.h"
#include "ir/rnn/functions.h"

namespace rnnc::frontend {
namespace {

using enum rnn::Function;
using rnn::Reduction;

Operand applied(Call& call, rnn::Function function, llvm::ArrayRef<Operand> operands) {
  return call.writer.call(function, operands, call.expr.span, call.expr.span);
}

Operands elementWise(Call& call) {
  checkBroadcast(call.values, call.expr.span, call.expr.name.span);
  return {applied(call, call.expr.builtin->function, call.values)};
}

Operands clamp(Call& call) {
  checkBroadcast(call.values, call.expr.span, call.expr.name.span);
  for (Operand& operand : call.values) operand.value = call.writer.floatsOf(operand);
  return {applied(call, Min, {applied(call, Max, {call.values[0], call.values[1]}), call.values[2]})};
}

Operands mix(Call& call) {
  checkBroadcast(call.values, call.expr.span, call.expr.name.span);
  const auto t = call.writer.tensorsOf(call.values);
  TensorAlgebra& w = call.writer.at(call.expr.span);
  return call.result(w.call(
      Add, {w.call(Mul, {t[0], t[1]}), w.call(Mul, {w.call(Sub, {w.scalar(1, t[0].shape.size()), t[0]}), t[2]})}));
}

/// The functions of one value that work along one of its axes.
struct AlongAxis {
  explicit AlongAxis(Call& call) : v(call.tensor()), axis(call.axis()), w(call.writer.at(call.expr.span)) {}

  Tensor number(double value) const { return w.scalar(value, v.shape.size()); }
  Tensor sum(const Tensor& x) const { return w.fold(Reduction::Sum, x, axis); }
  Tensor amax(const Tensor& x) const { return w.fold(Reduction::Max, x, axis); }
  Tensor mean(const Tensor& x) const { return w.call(Div, {sum(x), number(static_cast<double>(x.shape[axis]))}); }
  Tensor runningSum(const Tensor& x) const { return w.runningSum(x, axis); }

  Tensor softmax(const Tensor& x) const {
    const Tensor powers = w.call(Exp, belowMaximum(x));
    return w.call(Div, {powers, sum(powers)});
  }

  Tensor logSoftmax(const Tensor& x) const {
    const Tensor shifted = belowMaximum(x);
    return w.call(Sub, {shifted, w.call(Log, sum(w.call(Exp, shifted)))});
  }

  Tensor rmsNorm(const Tensor& x, double epsilon) const {
    return w.call(Mul, {x, w.call(Rsqrt, w.call(Add, {mean(w.call(Mul, {x, x})), number(epsilon)}))});
  }

  // The shift keeps exp from overflowing. It cancels in the result, so it needs no gradient.
  Tensor belowMaximum(const Tensor& x) const { return w.call(Sub, {x, w.call(StopGrad, amax(x))}); }

  Tensor v;
  size_t axis;
  TensorAlgebra& w;
};

template <Tensor (AlongAxis::*Function)(const Tensor&) const>
Operands alongAxis(Call& call) {
  const AlongAxis along(call);
  return call.result((along.*Function)(along.v));
}

template <bool Centres>
Operands norm(Call& call) {
  const double epsilon = call.epsilon();
  const AlongAxis along(call);
  return call.result(along.rmsNorm(Centres ? along.w.call(Sub, {along.v, along.mean(along.v)}) : along.v, epsilon));
}

// Where there is a NaN so is the maximum, which then equals nothing.
Operands argmax(Call& call) {
  const AlongAxis along(call);
  if (call.values[0].rank() != 1) {
    call.refuse(fmt::format("'argmax' takes a vector, but {}", call.describeValue(0)),
                "make one with reshape(v, -1), or put each(N) before the cell");
  }
  TensorAlgebra& w = along.w;
  const int64_t length = along.v.shape.back();
  const Tensor wins = w.call(Add, {w.call(Equal, {along.v, along.amax(along.v)}), w.call(IsNan, along.v)});
  const Tensor toEnd =
      w.call(Sub, {along.number(static_cast<double>(length)), w.places(length, along.axis, along.v.shape.size())});
  Operands index =
      call.result(w.call(Sub, {along.number(static_cast<double>(length)), along.amax(w.call(Mul, {wins, toEnd}))}));
  index[0].shape.clear();
  index[0].token = call.writer.addToken(nullptr, length, call.expr.span);
  return index;
}

Operands oneHot(Call& call) {
  const Operand& token = call.values[0];
  if (!token.isToken()) {
    throw SourceError(token.span, fmt::format("'one_hot' takes an int, but {} is {}", quote(token.span), kindOf(token)),
                      "an int is declared as in 'input token: int', or comes from argmax(v)");
  }
  const int64_t length = call.size(call.sizes[0], 1, "a length");
  token.token->keepBelow(length, call.expr.span);
  Tensor numbers = call.writer.tensorOf(token);
  const size_t axis = numbers.shape.size();
  numbers.shape.push_back(1);
  return call.result(call.writer.call(Equal, {call.writer.places(length, axis, axis + 1), numbers}));
}

template <bool First>
Operands pick(Call& call) {
  const bool atStart = First == (call.direction == rnn::Direction::Forward);
  Operand picked = call.values[0].at(call.expr.span);
  const mlir::Value floats = call.writer.floatsOf(picked);
  picked.value =
      rnn::PickOp::create(call.writer.at(call.expr.span), atStart ? rnn::End::First : rnn::End::Last, floats);
  return {picked};
}

// Those that are not one function of ir/rnn/functions.cpp.
constexpr Builtin kComposites[] = {
    {"clamp", "v, lo, hi", 3, 3, 3, "", clamp},
    {"mix", "z, a, b", 3, 3, 3, "", mix},
    {"sum", "v", 1, 1, 1, "axis", alongAxis<&AlongAxis::sum>},
    {"mean", "v", 1, 1, 1, "axis", alongAxis<&AlongAxis::mean>},
    {"amax", "v", 1, 1, 1, "axis", alongAxis<&AlongAxis::amax>},
    {"cumsum", "v", 1, 1, 1, "axis", alongAxis<&AlongAxis::runningSum>},
    {"softmax", "v", 1, 1, 1, "axis", alongAxis<&AlongAxis::softmax>},
    {"log_softmax", "v", 1, 1, 1, "axis", alongAxis<&AlongAxis::logSoftmax>},
    {"layer_norm", "v", 1, 1, 1, "axis eps", norm<true>},
    {"rms_norm", "v", 1, 1, 1, "axis eps", norm<false>},
    {"argmax", "v", 1, 1, 1, "", argmax},
    {"one_hot", "token, N", 2, 2, 1, "", oneHot},
    {"first", "v", 1, 1, 1, "", pick<true>},
    {"last", "v", 1, 1, 1, "", pick<false>},
    {"concat", "a, b, ...", 1, Builtin::kAny, Builtin::kAny, "axis", concatenate},
    {"split", "v, n", 2, 2, 1, "axis", split},
    {"pad", "v, before, after", 3, 3, 1, "axis", pad},
    {"reshape", "v, d, ...", 2, Builtin::kAny, 1, "", reshape},
    {"transpose", "v", 1, Builtin::kAny, 1, "", transpose},
    {"matmul", "a, b", 2, 2, 2, "", matmul},
    {"outer", "a, b", 2, 2, 2, "", outer},
    {"conv", "v, W", 2, 2, 2, "stride padding dilation groups", [](Call& call) { return convolve(call, false); }},
    {"conv_transpose", "v, W", 2, 2, 2, "stride padding dilation groups output_padding",
     [](Call& call) { return convolve(call, true); }},
};

}  // namespace

std::vector<std::string> Builtin::keywordNames() const {
  llvm::SmallVector<llvm::StringRef> names;
  keywords.split(names, ' ', -1, /*KeepEmpty=*/false);
  return {names.begin(), names.end()};
}

llvm::ArrayRef<Builtin> builtins() {
  static const std::vector<Builtin> all = [] {
    std::vector<Builtin> list;
    for (const rnn::FunctionDefinition& f : rnn::functions()) {
      if (f.isOperator) continue;
      list.push_back(
          {stringifyFunction(f.function), f.parameters, f.arity(), f.arity(), f.arity(), "", elementWise, f.function});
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

Operands callBuiltin(ValueWriter& writer, const Expr& expr, Evaluator evaluate, rnn::Direction direction) {
  Call call(writer, expr, evaluate, direction);
  return expr.builtin->write(call);
}

}  // namespace rnnc::frontend
