#include "driver/equations.h"

#include "ir/rnn/contraction.h"
#include "ir/rnn/dependences.h"
#include "llvm/Support/JSON.h"

using namespace mlir;

namespace rnnc {
namespace {

using llvm::json::Array;
using llvm::json::Object;

StringRef labelOf(Operation* op) {
  auto fused = op->getLoc()->findInstanceOf<FusedLocWith<StringAttr>>();
  return fused ? fused.getMetadata().getValue() : "";
}

Object describe(const rnn::Contraction& contraction) {
  Array accesses;
  for (const rnn::Access& access : contraction.accesses) {
    Array coordinates;
    for (const auto& [size, steps, offset, divisor] : access) {
      Array terms;
      for (const auto& [axis, step] : steps) terms.push_back(Array{static_cast<int64_t>(axis), step});
      coordinates.push_back(Array{size, std::move(terms), offset, divisor});
    }
    accesses.push_back(std::move(coordinates));
  }
  return Object{{"axes", Array(contraction.axes)},
                {"kept", static_cast<int64_t>(contraction.kept)},
                {"fold", stringifyEnum(contraction.kind)},
                {"accesses", std::move(accesses)}};
}

Object attributesOf(Operation* op) {
  auto contraction = dyn_cast<rnn::ContractOp>(op);
  Object fields = contraction ? describe(rnn::Contraction::of(contraction.getContraction())) : Object();
  for (const NamedAttribute attribute : op->getAttrs()) {
    const auto set = [&](llvm::json::Value value) { fields[attribute.getName().str()] = std::move(value); };
    TypeSwitch<Attribute>(attribute.getValue())
        .Case([&](IntegerAttr number) { set(number.getInt()); })
        .Case([&](UnitAttr) { set(true); })
        // JSON has no infinity.
        .Case([&](FloatAttr number) { set(fmt::format("{}", number.getValueAsDouble())); })
        .Case([&](StringAttr text) { set(text.str()); });
  }
  TypeSwitch<Operation*>(op)
      .Case([&](rnn::ApplyOp apply) { fields["function"] = stringifyEnum(apply.getFunction()); })
      .Case([&](rnn::ReduceOp reduce) { fields["kind"] = stringifyEnum(reduce.getKind()); })
      .Case([&](rnn::PickOp pick) { fields["end"] = stringifyEnum(pick.getEnd()); })
      .Case([&](rnn::AtOp at) { fields["end"] = at.getEnd() ? stringifyEnum(*at.getEnd()) : ""; })
      .Case([&](rnn::StateOp state) {
        fields["direction"] = stringifyEnum(state.getDirection());
        fields["depth"] = rnn::depthOf(state);
      });
  return fields;
}

Array shapeOf(Operation* op) {
  if (op->getNumResults() == 0) return {};
  const Type type = op->getResult(0).getType();
  if (auto matrix = dyn_cast<rnn::MatrixType>(type))
    return Array{matrix.getBlocks(), matrix.getRows(), matrix.getColumns()};
  return Array{isa<rnn::VecType>(type) ? rnn::widthOf(op->getResult(0)) : 1};
}

}  // namespace

void labelOps(rnn::ModelOp model) {
  DenseMap<Operation*, StringRef> ofFirstUser;
  for (Operation& op : llvm::reverse(*model.getBody())) {
    const StringRef name = rnn::nameOf(op.getLoc());
    StringRef label = name;
    if (label.empty()) label = op.hasAttr("tensor") ? rnn::tensorName(&op) : ofFirstUser.lookup(&op);
    for (const Value operand : op.getOperands()) ofFirstUser[operand.getDefiningOp()] = label;
    op.setLoc(
        rnn::withName(FusedLoc::get(op.getContext(), {op.getLoc()}, StringAttr::get(op.getContext(), label)), name));
  }
}

std::string equationsAsJson(rnn::ModelOp model, StringRef text) {
  int64_t deepest = 0;
  for (auto state : model.getOps<rnn::StateOp>()) deepest = std::max(deepest, rnn::depthOf(state));
  std::vector<std::pair<std::vector<int64_t>, Operation*>> order;
  for (Operation& op : *model.getBody()) order.push_back({{}, &op});
  for (int64_t depth = 0; depth <= deepest + 1; ++depth) {
    const rnn::Dependences dependences(model, depth);
    for (auto& [components, op] : order) components.push_back(static_cast<int64_t>(dependences.componentOf(op)));
  }
  // Past the deepest recurrence, each op is a component of its own.
  llvm::sort(order, llvm::less_first());
  DenseMap<Operation*, int64_t> numbers;
  for (const auto& [number, entry] : llvm::enumerate(order)) numbers[entry.second] = static_cast<int64_t>(number);

  Array ops;
  for (const auto& [components, op] : order) {
    Array operands;
    for (const Value operand : op->getOperands()) operands.push_back(numbers.at(operand.getDefiningOp()));
    const auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
    const bool hasRate = op->getNumResults() == 1 && !isa<rnn::GradientOp>(op);
    ops.push_back(Object{{"kind", op->getName().stripDialect()},
                         {"operands", std::move(operands)},
                         {"shape", shapeOf(op)},
                         {"rate", stringifyEnum(hasRate ? rnn::rateOf(op->getResult(0)) : rnn::Rate::Constant)},
                         {"components", Array(components)},
                         {"label", labelOf(op)},
                         {"line", place ? place.getLine() : 0},
                         {"attributes", attributesOf(op)}});
  }
  std::string json;
  llvm::raw_string_ostream(json) << llvm::json::Value(Object{{"text", text}, {"ops", std::move(ops)}});
  return json;
}

}  // namespace rnnc
