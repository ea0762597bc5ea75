#include "frontend/onnx/number_types.h"

#include <algorithm>

#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// How much larger than an f64 result, or than 1, its terms may be. It keeps the other 12 of f32's bits.
constexpr float kMostCancellation = 4096;
/// The bulk of a number that f32 has flushed to 0.
constexpr float kLeastBulk = 2e-31F;
constexpr float kLargestSize = 2e38F;

constexpr std::string_view kPastIntegers = "its integers reach 2^24, past which rnnc's f32 cannot hold them all";
constexpr std::string_view kPastF32 =
    "it needs the digits or the range of f64, but rnnc computes in f32; shift and scale the inputs before the call";

bool addsTerms(std::string_view op) {
  return isAnyOf(op, {"Add", "Sub", "Sum", "Mean", "MatMul", "Gemm", "ReduceSum", "ReduceMean", "GlobalAveragePool",
                      "CumSum", "Einsum"});
}

bool compares(std::string_view op) {
  return isAnyOf(op, {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"});
}

bool followsBulk(std::string_view op) {
  return addsTerms(op) || compares(op) ||
         isAnyOf(op, {"Mul", "Div", "Neg", "Abs", "Exp", "Log", "Sin", "Cos", "Softmax", "LogSoftmax",
                      "LayerNormalization", "BatchNormalization"});
}

bool mayOverflow(std::string_view op) {
  return isAnyOf(op, {"Div", "Exp", "Log", "Pow", "Reciprocal", "ReduceL2", "ReduceSumSquare"});
}

Format formatOf(const Call& call, const Value& result, size_t index) {
  const std::string& op = call.node.op;
  if (isAnyOf(op, {"Cast", "CastLike", "ConstantOfShape"})) return result.format;
  if (result.type == Type::Bool || isAnyOf(op, {"Shape", "Size", "ArgMax", "ArgMin"}) ||
      (isAnyOf(op, {"TopK", "MaxPool"}) && index > 0))
    return {};
  if (op.ends_with("Window") || op == "MelWeightMatrix")
    return elementTypeOf(call.node.integer("output_datatype", 1)).format;
  if (op == "EyeLike" && call.node.has("dtype")) return elementTypeOf(call.node.integer("dtype")).format;
  return call[op == "Where" ? 1 : op == "OneHot" ? 2 : 0].format;
}

}  // namespace

Values NumberTypes::evaluate(Call call, const Op& op) {
  const std::string& name = call.node.op;
  if (!followsBulk(name) && !onlyMoves(name)) {
    for (std::optional<Value>& operand : call.operands) {
      if (operand) operand = settled(*operand);
    }
  }
  Values results = op(call);
  for (size_t i = 0; i < results.size(); ++i) results[i].format = formatOf(call, results[i], i);
  if (results.empty() || results[0].count() == 0 || !call.has(0)) return results;

  Value& result = results[0];
  const auto isResult = [&](const std::optional<Value>& operand) {
    return operand && operand->isComputed() && result.isComputed() && operand->term == result.term;
  };
  if (onlyMoves(name) || std::ranges::any_of(call.operands, isResult)) return results;
  // A sum of no terms is 0, and not a small number that was flushed.
  if (call[0].count() == 0 && result.elements) emptySums_.insert(result.elements);
  if (name == "Log" && emptySums_.contains(call[0].elements)) return results;
  if (result.type == Type::Integer) result = asInteger(call, op, result);
  if (result.format.isF64() && mayOverflow(name)) result = inRange(call, result, apply(translation_, "Abs", {result}));
  if (followsBulk(name) && call[0].format.isF64()) result = asF64(call, op, result);
  if (result.type == Type::Bool && result.isComputed() && name != "Where")
    booleans_.insert(originOf(translation_.cell, {result.term, 0}).term);
  return results;
}

Value NumberTypes::asInteger(const Call& call, const Op& op, Value result) {
  const std::string& name = call.node.op;
  const bool grows =
      addsTerms(name) || isAnyOf(name, {"Mul", "Pow", "PRelu", "ReduceL1", "ReduceSumSquare", "ReduceProd", "CumProd"});
  if (!grows && name != "Neg" && name != "Abs") return result;
  const Format format = result.format;
  const bool isShort = format.most < INT32_MAX;
  if (result.isComputed()) {
    const bool isUnsigned = !isShort && format.least == 0;
    if (isUnsigned) {
      result = translation_.checked(result, apply(translation_, "Less", {result, Value::scalar(0)}), call.node,
                                    "its uint32 wraps around, which rnnc's f32 cannot follow");
    }
    if (grows) {
      Value bulk = bulkOf(result);
      if (name == "Add" || name == "Sub") {
        for (size_t i = 0; i < 2; ++i) bulk = apply(translation_, "Max", {bulk, bulkOf(call[i])});
      } else if (addsTerms(name)) {
        bulk = bulkOfSum(call, op);
      }
      result = translation_.checked(result, apply(translation_, "GreaterOrEqual", {bulk, Value::scalar(kIntegerLimit)}),
                                    call.node, kPastIntegers);
    }
  }
  return isShort || (!result.isComputed() && format.most < INT64_MAX) ? wrapped(translation_, result) : result;
}

Value NumberTypes::inRange(const Call& call, const Value& result, const Value& size) {
  return translation_.checked(result, apply(translation_, "Greater", {size, Value::scalar(kLargestSize)}), call.node,
                              kPastF32);
}

Value NumberTypes::asF64(const Call& call, const Op& op, Value result) {
  if (compares(call.node.op)) {
    // Any rounding can tip a near tie. From 2^24 on, even whole numbers tie.
    const Value bulk = apply(translation_, "Add", {bulkOf(call[0]), bulkOf(call[1])});
    const Value gap = apply(translation_, "Abs", {apply(translation_, "Sub", {call[0], call[1]})});
    const Value doubt = apply(translation_, "Div", {bulk, Value::scalar(kIntegerLimit)});
    const Value ties = apply(translation_, "Less", {apply(translation_, "Max", {gap, Value::scalar(1)}), doubt});
    return translation_.checked(result, ties, call.node, kPastF32);
  }
  const std::optional<Value> bulk = bulkOfResult(call, op, result);
  if (!bulk) return result;
  // A factor that was flushed to 0 may hide the overflow of the other.
  if (call.node.op == "Mul") result = inRange(call, result, *bulk);
  if (!result.isComputed()) return translation_.checked(result, hasLostDigits(result, *bulk), call.node, kPastF32);
  CellWriter& cell = translation_.cell;
  if (cell.move(result.term).kind != Move::Kind::None) result.term = cell.alias(result.term);
  bulks_[result.term] = translation_.termOf(translation_.conform(*bulk, result.axes), cell.shape(result.term));
  makers_[result.term] = &call.node;
  return result;
}

std::optional<Value> NumberTypes::bulkOfResult(const Call& call, const Op& op, const Value& result) {
  const std::string& name = call.node.op;
  const auto size = [&](const Value& value) { return apply(translation_, "Abs", {value}); };
  const auto sum = [&](const Value& a, const Value& b) { return apply(translation_, "Add", {a, b}); };
  const auto product = [&](const Value& a, const Value& b) { return apply(translation_, "Mul", {a, b}); };
  const auto ratio = [&](const Value& a, const Value& b) { return apply(translation_, "Div", {a, size(b)}); };
  // A cell that a person will read and train does not get a second copy of each matrix.
  if (isAnyOf(name, {"MatMul", "Gemm"}) && !translation_.isCalledAsGraph) return std::nullopt;
  if (addsTerms(name)) return bulkOfSum(call, op);
  Value bulk = bulkOf(call[0]);
  const auto aboveZero = [&](const Value& value) { return sum(size(value), Value::scalar(kLeastBulk)); };
  if (name == "Mul") return sum(product(bulk, aboveZero(call[1])), product(aboveZero(call[0]), bulkOf(call[1])));
  if (name == "Div") return ratio(sum(bulk, product(size(result), bulkOf(call[1]))), call[1]);
  if (name == "Log") return ratio(bulk, call[0]);
  if (name == "Exp" || name == "Softmax") return product(result, sum(bulk, Value::scalar(1)));
  if (name != "BatchNormalization") return bulk;
  Call bulks = call;
  bulks.operands = {bulk, size(call[1]), size(call[2]), apply(translation_, "Neg", {size(call[3])}), call[4]};
  return op(bulks)[0];
}

Value NumberTypes::bulkOfSum(const Call& call, const Op& op) {
  if (call.node.op == "Sub") return apply(translation_, "Add", {bulkOf(call[0]), bulkOf(call[1])});
  Call bulks = call;
  for (std::optional<Value>& operand :
       std::span(bulks.operands)
           .first(call.node.op.starts_with("Reduce") || call.node.op == "CumSum" ? 1 : call.operands.size())) {
    if (operand) operand = bulkOf(*operand);
  }
  return op(bulks)[0];
}

Value NumberTypes::bulkOf(const Value& value) {
  CellWriter& cell = translation_.cell;
  const auto isBoolean = [&](TermId term) { return booleans_.contains(term); };
  if (value.isComputed() && std::ranges::all_of(originsOf(cell, value.term), isBoolean)) return value;
  if (!value.format.isF64()) return apply(translation_, "Abs", {value});
  const auto bulkOfTerm = [&](TermId term) {
    return bulks_.contains(term) ? bulks_.at(term) : translation_.compute(cell.shape(term), {"abs($0)"}, {term});
  };
  const Value bulk = value.isComputed() ? translation_.valueOf(withOrigins(cell, value.term, bulkOfTerm), value.axes)
                                        : apply(translation_, "Abs", {value});
  return apply(translation_, "Add", {bulk, Value::scalar(kLeastBulk)});
}

Value NumberTypes::hasLostDigits(const Value& value, const Value& bulk) {
  const Value size = apply(translation_, "Max", {apply(translation_, "Abs", {value}), Value::scalar(1)});
  const Value most = apply(translation_, "Mul", {size, Value::scalar(kMostCancellation)});
  return apply(translation_, "Greater", {bulk, most});
}

Value NumberTypes::settled(const Value& value) {
  if (!value.isComputed() || !value.format.isF64()) return value;
  const std::vector<TermId> origins = originsOf(translation_.cell, value.term);
  const auto made = std::ranges::find_if(origins, [&](TermId term) { return makers_.contains(term); });
  if (made == origins.end()) return value;
  return translation_.checked(value, hasLostDigits(value, bulkOf(value)), *makers_.at(*made), kPastF32);
}

}  // namespace rnnc::onnx
