#include "codegen/cuda/expressions.h"

using namespace mlir;

namespace rnnc::cuda {
namespace {

using rnn::Function;
using Operands = ArrayRef<Expression>;

Expression infix(const Expression& a, std::string_view symbol, const Expression& b, Binding binding) {
  // The right side keeps its brackets, since float arithmetic is not associative.
  const auto tighter = static_cast<Binding>(static_cast<int>(binding) + 1);
  return {fmt::format("{} {} {}", a.within(binding), symbol, b.within(tighter)), binding};
}

Expression call(const std::string& function, Operands operands) {
  return {function + "(" + llvm::join(llvm::map_range(operands, [](const Expression& e) { return e.text; }), ", ") +
          ")"};
}

Expression conditional(const Expression& condition, const Expression& yes, const Expression& no) {
  return {
      fmt::format("{} ? {} : {}", condition.within(Binding::And), yes.within(Binding::And), no.within(Binding::And)),
      Binding::Conditional};
}

Expression cast(std::string_view type, const Expression& value) {
  return {fmt::format("({}){}", type, value.within(Binding::Unary)), Binding::Unary};
}

Expression printConstant(arith::ConstantOp constant, Prelude& prelude) {
  if (auto integer = dyn_cast<IntegerAttr>(constant.getValue())) {
    const int64_t value = integer.getInt();
    return {std::to_string(value), value < 0 ? Binding::Unary : Binding::Atom, false,
            std::abs(static_cast<double>(value))};
  }
  const float value = llvm::cast<FloatAttr>(constant.getValue()).getValue().convertToFloat();
  if (!std::isfinite(value) || std::fpclassify(value) == FP_SUBNORMAL) {
    return {fmt::format("{}({:#x}u)", prelude.use("from_bits"), std::bit_cast<uint32_t>(value))};
  }
  std::string text = fmt::format("{}", value);  // The shortest that reads back exactly.
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return {text + "f", std::signbit(value) ? Binding::Unary : Binding::Atom};
}

Expression printIndexArithmetic(Operation* op, const Expression& a, const Expression& b, Prelude& prelude) {
  const bool wideOperand = a.isWide() || b.isWide();
  double bound = a.bound + b.bound;
  if (isa<arith::MulIOp>(op)) bound = a.bound * b.bound;
  if (isa<arith::DivUIOp>(op)) bound = a.bound;
  if (isa<arith::RemUIOp, arith::MinSIOp>(op)) bound = std::min(a.bound, b.bound);
  if (isa<arith::MaxSIOp>(op)) bound = std::max(a.bound, b.bound);
  const bool wide = Expression{.text = {}, .bound = bound}.isWide();
  const Expression left = wide && !wideOperand ? cast("long long", a) : a;

  Expression result = TypeSwitch<Operation*, Expression>(op)
                          .Case([&](arith::AddIOp) { return infix(left, "+", b, Binding::Sum); })
                          .Case([&](arith::SubIOp) { return infix(left, "-", b, Binding::Sum); })
                          .Case([&](arith::MulIOp) { return infix(left, "*", b, Binding::Product); })
                          .Case([&](arith::DivUIOp) { return infix(left, "/", b, Binding::Product); })
                          .Case([&](arith::RemUIOp) { return infix(left, "%", b, Binding::Product); })
                          .Default([&](Operation*) {
                            const char* name = isa<arith::MinSIOp>(op) ? "least" : "greatest";
                            return call(prelude.use(name) + (wideOperand ? "<long long>" : "<int>"), {a, b});
                          });
  if (wideOperand && !wide) result = cast("int", result);
  result.bound = std::min(bound, kUnbounded);
  return result;
}

Expression printFunction(Function function, Operands in, Prelude& prelude) {
  auto truth = [&](std::string_view symbol) {
    return cast("float", {fmt::format("{} {} {}", in[0].within(Binding::Sum), symbol, in[1].within(Binding::Sum)),
                          Binding::Comparison});
  };
  switch (function) {
    case Function::Neg: return {"-" + in[0].within(Binding::Atom), Binding::Unary};
    case Function::Add: return infix(in[0], "+", in[1], Binding::Sum);
    case Function::Mul: return infix(in[0], "*", in[1], Binding::Product);
    case Function::Less: return truth("<");
    case Function::LessEqual: return truth("<=");
    case Function::Greater: return truth(">");
    case Function::GreaterEqual: return truth(">=");
    case Function::Equal: return truth("==");
    case Function::NotEqual: return truth("!=");
    case Function::Where:
      return conditional({in[0].within(Binding::Sum) + " != 0.0f", Binding::Comparison}, in[1], in[2]);
    case Function::StopGrad:
    case Function::Surrogate: return in[0];
    default: return call(prelude.use(stringifyFunction(function)), in);
  }
}

Expression printNarrow(kernel::NarrowOp op, Operands in, Prelude& prelude) {
  const bool hasFloats = getElementTypeOrSelf(op.getType()).isF32();
  const size_t perWord = in.size() / (isa<VectorType>(op.getType()) ? 4 : 1);
  SmallVector<Expression> words;
  for (; !in.empty(); in = in.drop_front(perWord)) {
    if (perWord == 2) {
      words.push_back(call(prelude.use("pair_" + stringifyPrecision(op.getPrecision()).str()), in.take_front(2)));
    } else {
      words.push_back(hasFloats ? in.front() : call("__float_as_uint", in.front()));
    }
  }
  return words.size() == 1 ? words.front() : call("make_" + printType(op.getType()), words);
}

Expression element(Operands in) {
  return {fmt::format("{}[{}]", in[0].text, in[1].text), Binding::Atom, true, kUnbounded};
}

}  // namespace

std::optional<Expression> printExpression(Operation* op, Operands in, Prelude& prelude) {
  using Result = std::optional<Expression>;
  Result result =
      TypeSwitch<Operation*, Result>(op)
          .Case([&](arith::ConstantOp constant) { return printConstant(constant, prelude); })
          .Case<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::DivUIOp, arith::RemUIOp, arith::MinSIOp,
                arith::MaxSIOp>([&](Operation*) { return printIndexArithmetic(op, in[0], in[1], prelude); })
          .Case([&](arith::CmpIOp compare) -> Result {
            const arith::CmpIPredicate predicate = compare.getPredicate();
            if (predicate != arith::CmpIPredicate::slt && predicate != arith::CmpIPredicate::eq) return std::nullopt;
            return infix(in[0], predicate == arith::CmpIPredicate::slt ? "<" : "==", in[1], Binding::Comparison);
          })
          .Case([&](arith::AndIOp) { return infix(in[0], "&&", in[1], Binding::And); })
          .Case([&](arith::OrIOp) {
            return Expression{in[0].within(Binding::And) + " || " + in[1].within(Binding::And), Binding::Conditional};
          })
          .Case([&](vector::FromElementsOp vector) {
            const bool ofFloats = getElementTypeOrSelf(vector.getType()).isF32();
            const auto parts =
                llvm::map_range(in, [&](const Expression& e) { return (ofFloats ? e : cast("unsigned", e)).text; });
            return Expression{fmt::format("{}{{{}}}", printType(vector.getType()), llvm::join(parts, ", "))};
          })
          .Case([&](arith::SelectOp) {
            Expression chosen = conditional(in[0], in[1], in[2]);
            chosen.bound = std::max(in[1].bound, in[2].bound);
            return chosen;
          })
          .Case([&](math::FmaOp) { return call(prelude.use("fma"), in); })
          .Case([&](arith::DivFOp) { return infix(in[0], "/", in[1], Binding::Product); })
          .Case([&](math::RoundEvenOp) { return call("::rintf", in); })
          .Case<arith::FPToSIOp, arith::SIToFPOp, arith::IndexCastOp>([&](Operation*) {
            Expression converted = cast(printType(op->getResult(0).getType()), in[0]);
            if (op->getResult(0).getType().isIndex()) converted.bound = kUnbounded;
            return converted;
          })
          .Case([&](kernel::WidenOp) { return call(prelude.use(in.size() == 2 ? "widen_4" : "widen_8"), in); })
          .Case([&](memref::LoadOp) { return element(in); })
          .Case([&](vector::LoadOp load) {
            return Expression{fmt::format("*(const {}*)&{}", printType(load.getType()), element(in).text),
                              Binding::Unary, true};
          })
          .Case([&](vector::ExtractOp extract) {
            return Expression{
                fmt::format("{}.{}", in[0].within(Binding::Atom), "xyzw"[extract.getStaticPosition()[0]])};
          })
          .Case([&](kernel::ApplyOp apply) { return printFunction(apply.getFunction(), in, prelude); })
          .Case([&](kernel::RoundOp round) {
            const char* form = round.getType().isF32() ? "round_" : "to_";
            return call(prelude.use(form + stringifyPrecision(round.getPrecision()).str()), in);
          })
          .Case([&](kernel::NarrowOp narrow) { return printNarrow(narrow, in, prelude); })
          .Case([&](kernel::ShuffleOp shuffle) {
            return call(prelude.use("shuffle_xor"), {in[0], {std::to_string(shuffle.getMask())}});
          })
          .Case([&](kernel::LdmatrixOp) {
            return Expression{call(prelude.use("ldmatrix"), {{"&" + element(in).text}}).text, Binding::Atom, true};
          })
          .Case([&](kernel::FragmentOp fragment) {
            const auto words = llvm::map_range(in, [](const Expression& e) { return call("__float_as_uint", e).text; });
            return Expression{fmt::format("{}{{{}}}", printType(fragment.getType()), llvm::join(words, ", "))};
          })
          .Case([&](kernel::FreshOp) {
            return Expression{call(prelude.use("fresh"), in).text, Binding::Atom, false, in[0].bound};
          })
          .Case([&](kernel::PresentOp) { return infix(in[0], "!=", {"nullptr"}, Binding::Comparison); })
          .Case([&](kernel::ThreadOp) { return Expression{"(int)threadIdx.x", Binding::Unary, false, 1024}; })
          .Case([&](kernel::BlockOp) { return Expression{"(long long)blockIdx.x", Binding::Unary, false, kUnbounded}; })
          .Default([](Operation*) { return std::nullopt; });
  if (result) result->readsMemory |= llvm::any_of(in, [](const Expression& operand) { return operand.readsMemory; });
  return result;
}

std::string printType(Type type, bool wide) {
  if (auto vector = dyn_cast<VectorType>(type)) {
    if (vector.getElementType().isInteger(8)) return vector.getNumElements() == 4 ? "unsigned" : "uint2";
    return fmt::format("{}{}", vector.getElementType().isF32() ? "float" : "uint", vector.getNumElements());
  }
  if (type.isIndex()) return wide ? "long long" : "int";
  if (type.isInteger(1)) return "bool";
  if (type.isInteger(32)) return "int";
  if (type.isInteger(8)) return "signed char";
  return type.isF32() ? "float" : "unsigned short";
}

}  // namespace rnnc::cuda
