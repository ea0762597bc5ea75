#include <algorithm>
#include <cmath>

#include "frontend/onnx/arrays.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

using Numbers = std::array<double, 3>;
using Fold = double (*)(Numbers);

/// Forms of Mod and Div, which are no ops of their own.
constexpr std::string_view kTruncatedMod = "fmod", kTruncatedDiv = "quotient";

struct Arithmetic {
  std::string_view op;
  size_t arity;
  Formula formula;
  Fold fold;
  bool givesBool = false;
};

Formula function(std::string pattern, std::string definition) {
  return {std::move(pattern), Binds::Atom, {std::move(definition)}};
}

const std::vector<Arithmetic>& arithmetic() {
  using enum Binds;
  static const std::vector<Arithmetic> all{
      {"Add", 2, {"#0 + %1", Sum}, [](Numbers n) { return n[0] + n[1]; }},
      {"Sub", 2, {"#0 - %1", Sum}, [](Numbers n) { return n[0] - n[1]; }},
      {"Mul", 2, {"#0 * %1", Product}, [](Numbers n) { return n[0] * n[1]; }},
      {"Div", 2, {"#0 / %1", Product}, [](Numbers n) { return n[0] / n[1]; }},
      {"Min", 2, {"min($0, $1)"}, [](Numbers n) { return std::isnan(n[1]) ? n[1] : std::min(n[0], n[1]); }},
      {"Max", 2, {"max($0, $1)"}, [](Numbers n) { return std::isnan(n[1]) ? n[1] : std::max(n[0], n[1]); }},
      {"Where", 3, {"where($0, $1, $2)"}, [](Numbers n) { return n[0] != 0 ? n[1] : n[2]; }},
      {"Neg", 1, {"-%0", Negation}, [](Numbers n) { return -n[0]; }},
      {"Abs", 1, {"abs($0)"}, [](Numbers n) { return std::abs(n[0]); }},
      {"Sqrt", 1, {"sqrt($0)"}, [](Numbers n) { return std::sqrt(n[0]); }},
      {"Exp", 1, {"exp($0)"}, [](Numbers n) { return std::exp(n[0]); }},
      {"Log", 1, {"log($0)"}, [](Numbers n) { return std::log(n[0]); }},
      {"Floor", 1, {"floor($0)"}, [](Numbers n) { return std::floor(n[0]); }},
      {"Ceil", 1, {"ceil($0)"}, [](Numbers n) { return std::ceil(n[0]); }},
      {"Round", 1, {"round($0)"}, [](Numbers n) { return std::nearbyint(n[0]); }},
      {"Pow", 2, {"%0 ** %1", Power}, [](Numbers n) { return std::pow(n[0], n[1]); }},
      {"Mod", 2, {"remainder($0, $1)"}, [](Numbers n) { return n[0] - n[1] * std::floor(n[0] / n[1]); }},
      {kTruncatedMod, 2, {"fmod($0, $1)"}, [](Numbers n) { return std::fmod(n[0], n[1]); }},
      {kTruncatedDiv,
       2,
       {"quotient($0, $1)", Atom, {"fn quotient(a, b) = trunc(a / b)"}},
       [](Numbers n) { return std::trunc(n[0] / n[1]); }},
      {"Reciprocal", 1, {"1 / %0", Product}, [](Numbers n) { return 1 / n[0]; }},
      {"Equal", 2, {"%0 == %1", Comparison}, [](Numbers n) -> double { return n[0] == n[1]; }, true},
      {"Xor", 2, {"%0 != %1", Comparison}, [](Numbers n) -> double { return n[0] != n[1]; }, true},
      {"Less", 2, {"%0 < %1", Comparison}, [](Numbers n) -> double { return n[0] < n[1]; }, true},
      {"LessOrEqual", 2, {"%0 <= %1", Comparison}, [](Numbers n) -> double { return n[0] <= n[1]; }, true},
      {"Greater", 2, {"%0 > %1", Comparison}, [](Numbers n) -> double { return n[0] > n[1]; }, true},
      {"GreaterOrEqual", 2, {"%0 >= %1", Comparison}, [](Numbers n) -> double { return n[0] >= n[1]; }, true},
      {"And", 2, {"min($0, $1)"}, [](Numbers n) { return std::min(n[0], n[1]); }, true},
      {"Or", 2, {"max($0, $1)"}, [](Numbers n) { return std::max(n[0], n[1]); }, true},
      {"Not", 1, {"1 - %0", Sum}, [](Numbers n) { return 1 - n[0]; }, true},
      {"IsNaN", 1, {"isnan($0)"}, [](Numbers n) -> double { return std::isnan(n[0]); }, true},
  };
  return all;
}

const std::vector<Activation>& activations() {
  static const std::string hardSigmoid = "fn hard_sigmoid(v, alpha, beta) = clamp(alpha * v + beta, 0, 1)";
  static const std::vector<Activation> all{
      {"Sigmoid", {"sigmoid($0)"}},
      {"Tanh", {"tanh($0)"}},
      {"Relu", {"relu($0)"}},
      {"Softplus", {"softplus($0)"}},
      {"Sin", {"sin($0)"}},
      {"Cos", {"cos($0)"}},
      {"Tan", {"tan($0)"}},
      {"Asin", {"asin($0)"}},
      {"Acos", {"acos($0)"}},
      {"Atan", {"atan($0)"}},
      {"Sinh", {"sinh($0)"}},
      {"Cosh", {"cosh($0)"}},
      {"Asinh", {"asinh($0)"}},
      {"Acosh", {"acosh($0)"}},
      {"Atanh", {"atanh($0)"}},
      {"Expm1", {"expm1($0)"}},
      {"Log1p", {"log1p($0)"}},
      {"Softsign", function("softsign($0)", "fn softsign(v) = v / (1 + abs(v))")},
      {"Mish", function("mish($0)", "fn mish(v) = v * tanh(softplus(v))")},
      {"Sign", function("sign($0)", "fn sign(v) = where(isnan(v), v, (v > 0) - (v < 0))")},
      {"HardSwish", function("hard_swish($0)", "fn hard_swish(v) = v * clamp(v / 6 + 0.5, 0, 1)")},
      {"Erf", {"erf($0)"}},
      {"Swish", function("swish($0, $1)", "fn swish(v, alpha) = v * sigmoid(alpha * v)"), {1}},
      {"LeakyRelu", function("leaky_relu($0, $1)", "fn leaky_relu(v, alpha) = where(v < 0, alpha * v, v)"), {0.01F}},
      {"ThresholdedRelu",
       function("thresholded_relu($0, $1)", "fn thresholded_relu(v, alpha) = where(v > alpha, v, 0)"),
       {1}},
      {"Elu", function("elu($0, $1)", "fn elu(v, alpha) = where(v < 0, alpha * (exp(min(v, 0)) - 1), v)"), {1}},
      {"Celu",
       function("celu($0, $1)", "fn celu(v, alpha) = where(v < 0, alpha * (exp(min(v, 0) / alpha) - 1), v)"),
       {1}},
      {"Selu",
       function("selu($0, $1, $2)", "fn selu(v, alpha, gamma) = gamma * where(v < 0, alpha * (exp(min(v, 0)) - 1), v)"),
       {1.67326319F, 1.05070102F}},
      {"HardSigmoid", function("hard_sigmoid($0, $1, $2)", hardSigmoid), {0.2F, 0.5F}},
      {"Affine", function("affine($0, $1, $2)", "fn affine(v, alpha, beta) = alpha * v + beta"), {1, 0}},
      {"ScaledTanh",
       function("scaled_tanh($0, $1, $2)", "fn scaled_tanh(v, alpha, beta) = alpha * tanh(beta * v)"),
       {std::nullopt, std::nullopt}},
  };
  return all;
}

/// ONNX rounds towards 0, and a size is not negative.
std::optional<Integer> quotientOf(Paces& paces, const Integer& a, const Integer& b) {
  if (b == Integer{0}) fail("it divides an integer by 0");
  if (b == Integer{-1}) return a.times(-1);
  if (a.isKnown() && b.isKnown()) return Integer{a.offset / b.offset};
  if (const std::optional<Integer> exact = exactQuotientOf(a, b)) return exact;
  return a.grows() && b.isKnown() && b.offset > 0 ? paces.quotientOf(a, b.offset) : std::nullopt;
}

/// With the sign of the divisor.
std::optional<Integer> remainderOf(Paces& paces, const Integer& a, const Integer& b) {
  const auto whole = a.isLength() && b.isKnown() && b.offset > 0 ? paces.quotientOf(a, b.offset) : std::nullopt;
  return whole ? paces.sumOf(a, whole->times(-b.offset)) : std::nullopt;
}

/// Keeps T and B as symbols, for as long as the result is that simple.
std::optional<Integer> foldSymbols(Paces& paces, std::string_view op, std::span<const Integer> n) {
  if (op == "Add") return paces.sumOf(n[0], n[1]);
  if (op == "Sub") return paces.sumOf(n[0], n[1].times(-1));
  if (op == "Neg") return n[0].times(-1);
  if (op == "Mul") return productOf(n[0], n[1]);
  if (op == "Div") return quotientOf(paces, n[0], n[1]);
  if (op == "Mod" || (op == kTruncatedMod && n[0].grows())) return remainderOf(paces, n[0], n[1]);
  if (op == "Min" && n[0].isLength() && n[1].isLength() && n[0].rate() == n[1].rate())
    return paces.lesserOf(n[0], n[1]);
  if (op == "Where" && n[0].isKnown()) return n[0].offset ? n[1] : n[2];
  // T - 2 counts as a size, since a graph that makes it needs that many steps.
  const auto isSize = [](const Integer& integer) {
    return integer.isKnown() ? integer.offset >= 0 : integer.batch ? integer.scale > 0 : integer.grows();
  };
  const auto isNegative = [](const Integer& integer) { return integer.isKnown() && integer.offset < 0; };
  if (op == "Abs" && isSize(n[0]) && n[0].offset >= 0) return n[0];
  if (op != "Equal") return std::nullopt;
  if (n[0] == n[1]) return Integer{1};
  // Exporters look for -1 among the sizes of a shape.
  const bool differ = (isSize(n[0]) && isNegative(n[1])) || (isSize(n[1]) && isNegative(n[0]));
  return differ ? std::optional(Integer{0}) : std::nullopt;
}

/// Doubles would take large integers for equal.
std::optional<Integer> foldOrder(const Arithmetic& op, std::span<const Integer> n) {
  if (op.arity != 2 || !n[0].isKnown() || !n[1].isKnown()) return std::nullopt;
  const bool isLess = n[0].offset < n[1].offset;
  if (op.op == "Min" || op.op == "Max") return n[isLess == (op.op == "Min") ? 0 : 1];
  if (op.formula.binds != Binds::Comparison) return std::nullopt;
  return Integer{saturated(op.fold({isLess ? -1.0 : n[0] == n[1] ? 0.0 : 1.0}))};
}

/// The operands have the same axes. None if an element is known only at run time.
std::optional<Value> fold(Translation& translation, const Arithmetic& op, const Values& operands, Type type) {
  const bool allIntegers = std::ranges::all_of(operands, [](const Value& operand) { return operand.integers(); });
  Floats floats;
  Integers integers;
  for (int64_t i = 0, count = operands[0].count(); i < count; ++i) {
    if (allIntegers) {
      std::array<Integer, 3> symbols;
      for (size_t k = 0; k < operands.size(); ++k) symbols[k] = (*operands[k].integers())[i];
      std::optional<Integer> result = foldOrder(op, symbols);
      if (!result) result = foldSymbols(translation.paces(), op.op, symbols);
      if (result) {
        integers.push_back(*result);
        continue;
      }
    }
    Numbers numbers{};
    for (size_t k = 0; k < operands.size(); ++k) {
      const auto integer = operands[k].floats() ? 0 : translation.frame().valueOf((*operands[k].integers())[i]);
      if (!integer) return std::nullopt;
      numbers[k] = operands[k].floats() ? (*operands[k].floats())[i] : static_cast<double>(*integer);
    }
    if (type == Type::Float) {
      floats.push_back(static_cast<float>(op.fold(numbers)));
    } else {
      integers.push_back({saturated(op.fold(numbers))});
    }
  }
  return Value::of(operands[0].axes, type == Type::Float ? Elements(std::move(floats)) : std::move(integers), type);
}

Axes commonAxesOf(const Values& operands) {
  std::vector<Axes> shapes;
  for (const Value& operand : operands)
    shapes.insert(operand.isComputed() ? shapes.begin() : shapes.end(), operand.axes);
  return Translation::commonAxes(shapes);
}

/// Follows arithmetic on one token or length, so that an op that indexes with the result can tell what it is.
std::optional<FunctionOfInput> compose(const Translation& translation, Fold fold, const Values& operands) {
  constexpr int kMaxOperations = 32;
  std::vector<std::function<double(double)>> parts;
  std::optional<Place> argument;
  int operations = 1;
  for (const Value& operand : operands) {
    if (const std::optional<double> number = operand.uniformNumber()) {
      parts.emplace_back([number](double) { return *number; });
      continue;
    }
    const auto part = operand.isComputed() && operand.isUniform() ? translation.functionOf(operand) : std::nullopt;
    if (!part || part->argument != argument.value_or(part->argument)) return std::nullopt;
    argument = part->argument;
    operations += part->operations;
    parts.push_back(part->apply);
  }
  if (!argument || operations > kMaxOperations) return std::nullopt;
  const auto whole = [fold, parts](double number) {
    Numbers numbers{};
    for (size_t k = 0; k < parts.size(); ++k) numbers[k] = parts[k](number);
    return fold(numbers);
  };
  return FunctionOfInput{*argument, whole, operations};
}

/// Does in the cell what has been folded, if an operand was made from a fixed T.
std::optional<TermId> countedResult(Translation& translation, const Formula& formula, const Values& operands) {
  const auto isNumber = [](const Value& operand) { return operand.uniformNumber().has_value(); };
  const auto isCounted = [](const Value& operand) { return operand.counted.has_value(); };
  if (std::ranges::none_of(operands, isCounted) || !std::ranges::all_of(operands, isNumber)) return std::nullopt;
  Values numbers;
  for (const Value& operand : operands) {
    numbers.push_back(operand.counted ? translation.valueOf(*operand.counted, {})
                                      : Value::scalar(static_cast<float>(*operand.uniformNumber())));
  }
  return translation.elementwise(formula, numbers).term;
}

/// The operand that `op` leaves as it is, as x + 0 does.
const Value* unchanged(std::string_view op, const Values& operands) {
  const bool adds = op == "Add" || op == "Sub", multiplies = op == "Mul" || op == "Div";
  if ((!adds && !multiplies) || operands[0].counted || operands[1].counted) return nullptr;
  if (operands[1].uniformNumber() == (adds ? 0 : 1)) return &operands[0];
  return (op == "Add" || op == "Mul") && operands[0].uniformNumber() == (adds ? 0 : 1) ? &operands[1] : nullptr;
}

Values power(const Call& call) {
  Translation& translation = call.translation;
  if (call[0].type == Type::Float || (!call[0].isComputed() && !call[1].isComputed()))
    return {apply(translation, "Pow", {call[0], call[1]})};
  // Products keep integers exact.
  constexpr double kHighest = 24;
  const double exponent = call[1].uniformNumber().value_or(0);
  if (!(exponent >= 1 && exponent <= kHighest && exponent == std::trunc(exponent))) {
    // A power may be off in its last digits.
    const Formula whole =
        function("whole_power($0, $1)",
                 "fn whole_power(a, b) = where((b == round(b)) * (b >= 0), round(a ** b), trunc(a ** b))");
    return {translation.elementwise(whole, {call[0], call[1]}, call[0].type)};
  }
  const Value base = translation.conform(call[0], commonAxesOf({call[0], call[1]}));
  Value result = base;
  for (int i = 1; i < exponent; ++i) result = apply(translation, "Mul", {result, base});
  return {result};
}

Values dropout(const Call& call) {
  Translation& translation = call.translation;
  Value result = call[0];
  if (call.has(2) && call[2].uniformNumber() != 0) {
    const Value ratio = call.has(1) ? call[1] : Value::scalar(0.5F);
    const Value drops = apply(translation, "And", {call[2], apply(translation, "Greater", {ratio, Value::scalar(0)})});
    result =
        translation.checked(result, drops, call.node, "it is in training mode; export the model after model.eval()");
  }
  if (call.node.outputs.size() < 2 || call.node.outputs[1].empty()) return {result};
  return {result, translation.conform(Value::of({}, Integers{{1}}, Type::Bool), call[0].axes)};
}

Values clip(const Call& call) {
  Value result = call[0];
  for (const auto& [attribute, input, op] : {std::tuple{"min", 1, "Max"}, {"max", 2, "Min"}}) {
    if (!call.has(input) && !call.node.has(attribute)) continue;
    const Value bound = call.has(input) ? call[input] : Value::scalar(call.node.number(attribute, 0));
    result = apply(call.translation, op, {result, bound});
  }
  return {result};
}

Value accumulate(const Call& call, std::string_view op) {
  Value result = call[0];
  for (size_t i = 1; i < call.operands.size(); ++i) result = apply(call.translation, op, {result, call[i]});
  return result;
}

Values activate(const Call& call, const Activation& activation) {
  // Counts of rounds are clamped so, and must stay known.
  if (activation.op == "Relu" && !call[0].isComputed())
    return {apply(call.translation, "Max", {call[0], numberOf(0, call[0].type)})};
  Values operands{call[0]};
  for (const std::optional<float>& fallback : activation.defaults) {
    const char* name = operands.size() == 1 ? "alpha" : activation.op == "Selu" ? "gamma" : "beta";
    if (!fallback && !call.node.has(name)) fail("it lacks its attribute '{}'", name);
    operands.push_back(Value::scalar(call.node.number(name, fallback.value_or(0))));
  }
  const bool keepsIntegers = activation.op == "Sign" || activation.op == "Relu";
  return {call.translation.elementwise(activation.formula, operands, keepsIntegers ? call[0].type : Type::Float)};
}

Values gelu(const Call& call) {
  const std::string form = call.node.text("approximate", "none");
  if (form != "none" && form != "tanh") fail("its attribute 'approximate' is {}", quote(form));
  const Formula approximate =
      function("gelu_tanh($0)", "fn gelu_tanh(v) = 0.5 * v * (1 + tanh(0.7978846 * (v + 0.044715 * v * v * v)))");
  return {call.translation.elementwise(form == "tanh" ? approximate : Formula{"gelu($0)"}, {call[0]})};
}

}  // namespace

const Activation* findActivation(std::string_view name) {
  for (const Activation& activation : activations()) {
    if (lowered(activation.op) == lowered(name)) return &activation;
  }
  return nullptr;
}

Value apply(Translation& translation, std::string_view op, Values operands) {
  const Arithmetic& entry = *std::ranges::find(arithmetic(), op, &Arithmetic::op);
  const Type type = entry.givesBool ? Type::Bool : operands[op == "Where" ? 1 : 0].type;
  const Axes axes = commonAxesOf(operands);
  for (Value& operand : operands) operand = translation.fitted(operand, axes);
  if (std::ranges::none_of(operands, &Value::isComputed)) {
    Values whole;
    for (const Value& operand : operands) whole.push_back(repeated(operand, axes));
    if (std::optional<Value> folded = fold(translation, entry, whole, type)) {
      if (type == Type::Float) folded->counted = countedResult(translation, entry.formula, whole);
      return *folded;
    }
  }
  if (const Value* same = unchanged(op, operands)) return repeated(*same, axes);
  if (type != Type::Float && op == "Div") return apply(translation, kTruncatedDiv, operands);
  if (type != Type::Float && (op == "Sqrt" || op == "Reciprocal"))
    fail("it takes a root or a reciprocal of integers that are known only at run time");
  Value result = translation.elementwise(entry.formula, operands, type);
  if (const auto function = result.isComputed() ? compose(translation, entry.fold, operands) : std::nullopt)
    translation.setFunction(originOf(translation.cell, {result.term, 0}).term, *function);
  return result;
}

void addElementwiseOps(OpTable& table) {
  for (const Arithmetic& entry : arithmetic()) {
    if (entry.op == kTruncatedMod || entry.op == kTruncatedDiv) continue;
    table[std::string(entry.op)] = [&entry](const Call& call) -> Values {
      if (call.node.has("axis")) fail("it broadcasts as opsets before 7 did");
      Values operands;
      for (size_t i = 0; i < entry.arity; ++i) operands.push_back(call[i]);
      return {apply(call.translation, entry.op, operands)};
    };
  }
  for (const Activation& entry : activations()) {
    table[std::string(entry.op)] = [&entry](const Call& call) { return activate(call, entry); };
  }
  table["Min"] = table["Max"] = [](const Call& call) -> Values { return {accumulate(call, call.node.op)}; };
  table["Sum"] = [](const Call& call) -> Values { return {accumulate(call, "Add")}; };
  table["Mean"] = [](const Call& call) -> Values {
    return {apply(call.translation, "Div",
                  {accumulate(call, "Add"), Value::scalar(static_cast<float>(call.operands.size()))})};
  };
  table["PRelu"] = [](const Call& call) -> Values {
    return {call.translation.elementwise(findActivation("LeakyRelu")->formula, {call[0], call[1]}, call[0].type)};
  };
  table["Dropout"] = dropout;
  table["Mod"] = [](const Call& call) -> Values {
    return {apply(call.translation, call.node.integer("fmod", 0) != 0 ? kTruncatedMod : "Mod", {call[0], call[1]})};
  };
  table["IsInf"] = [](const Call& call) -> Values {
    const bool above = call.node.integer("detect_positive", 1) != 0,
               below = call.node.integer("detect_negative", 1) != 0;
    const std::string side = above == below ? std::to_string(int{above}) : above ? "(%0 > 0)" : "(%0 < 0)";
    return {call.translation.elementwise({"isinf($0) * " + side, Binds::Product}, {call[0]}, Type::Bool)};
  };
  table["Shrink"] = [](const Call& call) -> Values {
    const Formula shrink = function(
        "shrink($0, $1, $2)", "fn shrink(v, lambd, bias) = where(v < -lambd, v + bias, where(v > lambd, v - bias, 0))");
    if (call[0].type != Type::Float) fail("its input must be floats");
    return {call.translation.elementwise(
        shrink, {call[0], Value::scalar(call.node.number("lambd", 0.5F)), Value::scalar(call.node.number("bias", 0))})};
  };
  table["Pow"] = power;
  table["Clip"] = clip;
  table["Gelu"] = gelu;
}

}  // namespace rnnc::onnx
