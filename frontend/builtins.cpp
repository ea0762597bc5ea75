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

/// The functions of one value that work along some of its axes.
struct AlongAxes {
  AlongAxes(Call& call, llvm::ArrayRef<size_t> axes)
      : v(call.tensor()), axes(axes), w(call.writer.at(call.expr.span)) {}

  Tensor number(double value) const { return w.scalar(value, v.shape.size()); }
  Tensor sum(const Tensor& x) const { return w.fold(Reduction::Sum, x, axes); }
  Tensor amax(const Tensor& x) const { return w.fold(Reduction::Max, x, axes); }
  Tensor amin(const Tensor& x) const { return w.call(Neg, amax(w.call(Neg, x))); }

  Tensor mean(const Tensor& x) const {
    const int64_t count = llvm::product_of(llvm::map_range(axes, [&](size_t axis) { return x.shape[axis]; }));
    return w.call(Div, {sum(x), number(static_cast<double>(count))});
  }

  // Products of halves need no division, so the gradient is right where an element is 0.
  Tensor product(const Tensor& given) const {
    Tensor x = given;
    for (const size_t axis : axes) {
      while (x.shape[axis] > 1) {
        const int64_t half = x.shape[axis] / 2, odd = x.shape[axis] % 2;
        x = w.call(
            Mul, {w.cut(x, axis, {0, half + odd}), w.pad(w.cut(x, axis, {half + odd, half}), axis, 0, odd, number(1))});
      }
    }
    return x;
  }

  Tensor logSumExp(const Tensor& x) const {
    const Tensor top = w.call(StopGrad, amax(x));
    const Tensor shift = w.call(Where, {w.call(Less, {w.call(Abs, top), number(HUGE_VAL)}), top, number(0)});
    return w.call(Add, {w.call(Log, sum(w.call(Exp, w.call(Sub, {x, shift})))), shift});
  }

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
  llvm::SmallVector<size_t> axes;
  TensorAlgebra& w;
};

template <Tensor (AlongAxes::*Function)(const Tensor&) const>
Operands alongAxes(Call& call) {
  checkFloats(call.values[0]);
  const AlongAxes along(call, call.axes());
  return call.result((along.*Function)(along.v));
}

template <bool Centres>
Operands norm(Call& call) {
  checkFloats(call.values[0]);
  const double epsilon = call.epsilon();
  const AlongAxes along(call, call.axes());
  return call.result(along.rmsNorm(Centres ? along.w.call(Sub, {along.v, along.mean(along.v)}) : along.v, epsilon));
}

Operands runningSum(Call& call) {
  const Tensor v = call.tensor();
  return call.result(call.writer.at(call.expr.span).runningSum(v, call.axis()));
}

// Each round doubles the number of elements in a product.
Operands runningProduct(Call& call) {
  Tensor v = call.tensor();
  const size_t axis = call.axis();
  TensorAlgebra& w = call.writer.at(call.expr.span);
  for (int64_t span = 1; span < v.shape[axis]; span *= 2) {
    const Tensor earlier = w.cut(v, axis, {0, v.shape[axis] - span});
    v = w.call(Mul, {v, w.pad(earlier, axis, span, 0, w.scalar(1, v.shape.size()))});
  }
  return call.result(v);
}

// Where there is a NaN so is the maximum, which then equals nothing.
template <bool Largest>
Operands placeOfExtreme(Call& call) {
  checkFloats(call.values[0]);
  const bool givesInt = !call.keyword("axis");
  if (givesInt && call.values[0].rank() != 1) {
    call.refuse(fmt::format("'{}' takes a vector, but {}", call.expr.name.text, call.describeValue(0)),
                "make one with reshape(v, -1), or name an axis, as in 'axis = -1'");
  }
  const size_t axis = call.axis();
  const AlongAxes along(call, axis);
  TensorAlgebra& w = along.w;
  const Tensor v = Largest ? along.v : w.call(Neg, along.v);
  const int64_t length = v.shape[axis];
  const Tensor wins = w.call(Add, {w.call(Equal, {v, along.amax(v)}), w.call(IsNan, v)});
  const Tensor toEnd = w.call(Sub, {along.number(static_cast<double>(length)), w.places(length, axis, v.shape.size())});
  Operands index =
      call.result(w.call(Sub, {along.number(static_cast<double>(length)), along.amax(w.call(Mul, {wins, toEnd}))}));
  if (!givesInt) return index;
  index[0].shape.clear();
  index[0].token = call.writer.addToken(nullptr, length, call.expr.span);
  return index;
}

Operands arange(Call& call) { return call.result(call.writer.places(call.size(call.sizes[0], 1, "a length"), 0, 1)); }

Operands oneHot(Call& call) {
  const Operand& index = call.values[0];
  const int64_t length = call.size(call.sizes[0], 1, "a length");
  if (index.isToken()) index.token->keepBelow(length, call.expr.span);
  Tensor numbers = call.writer.tensorOf(index);
  const size_t axis = numbers.shape.size();
  numbers.shape.push_back(1);
  return call.result(call.writer.call(Equal, {call.writer.places(length, axis, axis + 1), numbers}));
}

template <bool First>
Operands pick(Call& call) {
  const bool atStart = First == (call.caller.direction == rnn::Direction::Forward);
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
    {"sum", "v", 1, 1, 1, "axis", alongAxes<&AlongAxes::sum>},
    {"mean", "v", 1, 1, 1, "axis", alongAxes<&AlongAxes::mean>},
    {"amax", "v", 1, 1, 1, "axis", alongAxes<&AlongAxes::amax>},
    {"amin", "v", 1, 1, 1, "axis", alongAxes<&AlongAxes::amin>},
    {"prod", "v", 1, 1, 1, "axis", alongAxes<&AlongAxes::product>},
    {"logsumexp", "v", 1, 1, 1, "axis", alongAxes<&AlongAxes::logSumExp>},
    {"cumsum", "v", 1, 1, 1, "axis", runningSum},
    {"cumprod", "v", 1, 1, 1, "axis", runningProduct},
    {"softmax", "v", 1, 1, 1, "axis", alongAxes<&AlongAxes::softmax>},
    {"log_softmax", "v", 1, 1, 1, "axis", alongAxes<&AlongAxes::logSoftmax>},
    {"layer_norm", "v", 1, 1, 1, "axis eps", norm<true>},
    {"rms_norm", "v", 1, 1, 1, "axis eps", norm<false>},
    {"argmax", "v", 1, 1, 1, "axis", placeOfExtreme<true>},
    {"argmin", "v", 1, 1, 1, "axis", placeOfExtreme<false>},
    {"arange", "N", 1, 1, 0, "", arange},
    {"one_hot", "token, N", 2, 2, 1, "", oneHot},
    {"first", "v", 1, 1, 1, "", pick<true>},
    {"last", "v", 1, 1, 1, "", pick<false>},
    {"concat", "a, b, ...", 1, Builtin::kAny, Builtin::kAny, "axis", concatenate},
    {"split", "v, n", 2, 2, 1, "axis", split},
    {"pad", "v, before, after", 3, 3, 1, "axis mode value", pad},
    {"flip", "v", 1, 1, 1, "axis", flip},
    {"roll", "v, shift", 2, 2, 1, "axis", roll},
    {"take", "v, index", 2, 2, 2, "axis", take},
    {"take_along_axis", "v, index", 2, 2, 2, "axis", takeAlongAxis},
    {"broadcast_to", "v, d, ...", 2, Builtin::kAny, 1, "", broadcastTo},
    {"tile", "v, count, ...", 2, Builtin::kAny, 1, "", tile},
    {"reshape", "v, d, ...", 2, Builtin::kAny, 1, "", reshape},
    {"transpose", "v", 1, Builtin::kAny, 1, "", transpose},
    {"matmul", "a, b", 2, 2, 2, "", matmul},
    {"outer", "a, b", 2, 2, 2, "", outer},
    {"conv", "v, W", 2, 2, 2, "stride padding dilation groups", [](Call& call) { return convolve(call, false); }},
    {"conv_transpose", "v, W", 2, 2, 2, "stride padding dilation groups output_padding",
     [](Call& call) { return convolve(call, true); }},
    {"max_pool", "v, k", 2, 2, 1, "stride padding dilation ceil_mode",
     [](Call& call) { return pool(call, Reduction::Max); }},
    {"avg_pool", "v, k", 2, 2, 1, "stride padding dilation ceil_mode count_include_pad",
     [](Call& call) { return pool(call, Reduction::Sum); }},
    {"einsum", R"("ij,j->i", a, b)", 2, Builtin::kAny, Builtin::kAny, "", einsum},
    {"fft", "re, im", 2, 2, 2, "axis n", [](Call& call) { return complexFourier(call, false); }},
    {"ifft", "re, im", 2, 2, 2, "axis n", [](Call& call) { return complexFourier(call, true); }},
    {"rfft", "v", 1, 1, 1, "axis n", realFourier},
    {"irfft", "re, im", 2, 2, 2, "axis n", inverseRealFourier},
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

Operands callBuiltin(ValueWriter& writer, const Expr& expr, Evaluator evaluate, const Instance& caller) {
  Call call(writer, expr, evaluate, caller);
  return expr.builtin->write(call);
}

}  // namespace rnnc::frontend
