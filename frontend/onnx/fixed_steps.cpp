#include "frontend/onnx/fixed_steps.h"

#include <algorithm>
#include <cmath>

#include "frontend/onnx/ops.h"
#include "support/text.h"

namespace rnnc::onnx {

Value FixedSteps::generalized(const Call& call, const Value& result) {
  const std::string& op = call.node.op;
  if (translation_.frame().steps.value_or(0) < 2 || translation_.forms.period > 1 || !result.isComputed() ||
      result.type != Type::Float || result.count() == 0)
    return result;
  if (op == "ReduceSum" || op == "ReduceMean" || op == "ReduceL1" || op == "ReduceSumSquare" || op == "MatMul")
    return reduced(call, result);
  if (op == "Mul" || op == "Div") {
    for (size_t side = op == "Mul" ? 0 : 1; side < 2; ++side) {
      const std::optional<double> number = call[side].uniformNumber();
      if (number && !call[side].counted)
        return scaled(call, result, call[1 - side], op == "Div" ? *number : 1 / *number);
    }
  }
  const auto isSum = [&](const std::optional<Value>& operand) {
    const std::optional<Growth> growth = operand ? growthOf(*operand) : std::nullopt;
    return growth && growth->kind == Growth::Kind::Sum;
  };
  const bool addsSums =
      isAnyOf(op, {"Add", "Sub", "Sum", "Neg", "Abs", "Cast"}) && std::ranges::all_of(call.operands, isSum);
  return addsSums ? marked(result, *growthOf(call[0])) : result;
}

std::optional<FixedSteps::Growth> FixedSteps::growthOf(const Value& value) const {
  if (!value.isComputed() || value.count() == 0) return std::nullopt;
  const std::vector<TermId> origins = originsOf(translation_.cell, value.term);
  const auto first = growths_.find(origins.front());
  const auto isAlike = [&](TermId term) {
    const auto own = growths_.find(term);
    return own != growths_.end() && own->second.kind == first->second.kind;
  };
  return std::ranges::all_of(origins, isAlike) ? std::optional(first->second) : std::nullopt;
}

Value FixedSteps::marked(const Value& value, Growth growth) {
  for (TermId term : originsOf(translation_.cell, value.term)) growths_.insert_or_assign(term, growth);
  return value;
}

Value FixedSteps::scaled(const Call& call, const Value& result, const Value& operand, double divisor) {
  using enum Growth::Kind;
  const auto steps = static_cast<double>(*translation_.frame().steps);
  // The number may have been rounded to the graph's type.
  const double slack = std::ldexp(1.0, 1 - std::min(result.format.digits, Format().digits));
  const auto isBy = [&](double number) { return std::abs(divisor / number - 1) <= slack; };
  const auto lessOne = [&](const Value& count) { return apply(translation_, "Sub", {count, Value::scalar(1)}); };
  if (hasRole(operand.axes, kTime)) return isBy(steps) ? marked(result, {StepOverT}) : result;
  const std::optional<Growth> growth = growthOf(operand);
  if (!growth) return result;
  if (growth->kind == Mean && isBy(1 / steps)) return marked(result, {MeanTimesT});
  if (growth->kind == MeanTimesT && isBy(steps - 1)) {
    return recounted(call, result,
                     [&](const Value& count) { return apply(translation_, "Div", {lessOne(count), count}); });
  }
  if (growth->kind != Sum) return result;
  if (isBy(steps) || isBy(steps * growth->terms)) return recounted(call, result, std::identity());
  if (growth->isAboutMean && isBy(steps - 1)) return recounted(call, result, lessOne);
  // A whole root is likelier to be some other constant.
  if (isBy(std::sqrt(steps)) && !isBy(std::round(divisor))) {
    return recounted(call, result, [&](const Value& count) { return apply(translation_, "Sqrt", {count}); });
  }
  return marked(result, *growth);
}

Value FixedSteps::reduced(const Call& call, const Value& result) {
  using enum Growth::Kind;
  const bool multiplies = call.node.op == "MatMul", averages = call.node.op == "ReduceMean";
  const double terms =
      multiplies || averages ? 1 : static_cast<double>(call[0].count()) / static_cast<double>(result.count());
  const std::optional<Growth> growth = growthOf(call[0]);
  if (!hasRole(call[0].axes, kTime) || hasRole(result.axes, kTime)) {
    return growth && growth->kind == Sum ? marked(result, {Sum, growth->terms * terms, growth->isAboutMean}) : result;
  }
  if (lengthOf(call[0]).offset != 0) return result;
  if (averages) return marked(result, {Mean});
  const double steps = static_cast<double>(*translation_.frame().steps);
  const auto isShare = [&](const Value& weights) { return weights.uniformNumber() == static_cast<float>(1 / steps); };
  if ((growth && growth->kind == StepOverT && call.node.op == "ReduceSum") ||
      (multiplies && (isShare(call[0]) || isShare(call[1]))))
    return recounted(call, result, std::identity());
  const bool isAboutMean = call[0].isComputed() && translation_.cell.reads(call[0].term).total;
  return marked(result, {Sum, terms, isAboutMean});
}

Value FixedSteps::recounted(const Call& call, const Value& result,
                            const std::function<Value(const Value&)>& divisorOf) {
  const Value fixed = divisorOf(Value::scalar(static_cast<float>(*translation_.frame().steps)));
  const Value counted = divisorOf(translation_.valueOf(frameCount(translation_).term, {}));
  Value general = apply(translation_, "Mul", {result, apply(translation_, "Div", {fixed, counted})});
  general.format = result.format;
  translation_.notes.push_back(fmt::format("The divisor of {} is taken to come from T, and follows it in the cell.",
                                           literalName(call.node.outputs[0])));
  return marked(general, {Growth::Kind::Mean});
}

}  // namespace rnnc::onnx
