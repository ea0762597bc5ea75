#include "frontend/along.h"

namespace rnnc::frontend {

using llvm::SmallVector;
using mlir::Operation;
using mlir::Value;

Value Along::addInput(SmallVector<Value> parts) {
  const Value input = rnn::InputOp::create(writer_, parts.front().getType(), "");
  inputs_[input] = std::move(parts);
  return input;
}

SmallVector<Operation*> Along::cell() const {
  SmallVector<Operation*> ops;
  for (Operation* op = before_->getNextNode(); op; op = op->getNextNode()) ops.push_back(op);
  return ops;
}

int64_t Along::size() const { return count_ * std::ssize(cell()); }

SmallVector<Along::Step> Along::sourcesOf(Step step) const {
  const auto [value, part] = step;
  Operation* op = value.getDefiningOp();
  if (inputs_.contains(value)) return {{inputs_.at(value)[part % inputs_.at(value).size()], 0}};
  if (auto pick = mlir::dyn_cast<rnn::PickOp>(op))
    return {stepOf(pick.getInput(), pick.getEnd() == rnn::End::First ? 0 : count_ - 1)};
  if (auto state = mlir::dyn_cast<rnn::StateOp>(op)) {
    const int64_t before = state.getDirection() == rnn::Direction::Forward ? part - 1 : part + 1;
    return {before < 0 || before == count_ ? stepOf(state.getInitial(), 0)
                                           : stepOf(state.getNext().getValue(), before)};
  }
  return llvm::map_to_vector(op->getOperands(), [&](Value operand) { return stepOf(operand, part); });
}

Value Along::copyOf(Step wanted) {
  const auto known = [&](Step step) { return inCell_.contains(step.first) ? copies_.lookup(step) : step.first; };
  for (SmallVector<Step> pending = {wanted}; !pending.empty();) {
    const Step step = pending.back();
    if (known(step)) {
      pending.pop_back();
      continue;
    }
    const SmallVector<Step> sources = sourcesOf(step);
    const auto operands = llvm::map_to_vector(sources, known);
    if (llvm::is_contained(operands, nullptr)) {
      llvm::append_range(pending, llvm::reverse(sources));
      continue;
    }
    Operation* op = step.first.getDefiningOp();
    writer_.setLoc(rnn::withName(op->getLoc(), ""));
    if (mlir::isa<rnn::InputOp, rnn::PickOp, rnn::StateOp>(op)) {
      const bool spreads = mlir::isa<rnn::StateOp>(op) && rnn::widthOf(operands[0]) == 1;
      copies_[step] = spreads ? writer_.repeat(operands[0], rnn::widthOf(step.first)) : operands[0];
      continue;
    }
    // Its rate is now that of the model's own values.
    Operation* copy = writer_.clone(*op);
    copy->setOperands(operands);
    SmallVector<mlir::Type, 1> types;
    (void)mlir::cast<mlir::InferTypeOpInterface>(copy).inferReturnTypes(copy->getContext(), std::nullopt, operands,
                                                                        copy->getRawDictionaryAttrs(),
                                                                        copy->getPropertiesStorage(), {}, types);
    copy->getResult(0).setType(types.front());
    copies_[step] = copy->getResult(0);
  }
  return known(wanted);
}

Operands Along::unroll(Operands outputs, Span span) {
  for (Operand& output : outputs) output.value = writer_.floatsOf(output);
  const SmallVector<Operation*> ops = cell();
  for (Operation* op : ops) {
    inCell_.insert(op->getResult(0));
    const bool readsSteps = llvm::any_of(op->getOperands(), [&](Value operand) { return varying_.contains(operand); });
    if (mlir::isa<rnn::InputOp, rnn::StateOp>(op) || (readsSteps && !mlir::isa<rnn::PickOp>(op)))
      varying_.insert(op->getResult(0));
  }
  for (Operand& output : outputs) {
    if (!varying_.contains(output.value)) {
      output.value = copyOf({output.value, 0});
      continue;
    }
    Shape shape = output.lead;
    shape.append({1, llvm::product_of(output.shape)});
    SmallVector<Tensor> parts;
    for (int64_t part = 0; part < count_; ++part) parts.push_back({copyOf({output.value, part}), shape});
    output.value = writer_.at(span).join(parts, output.lead.size()).value;
    output.shape.insert(output.shape.begin(), count_);
  }
  for (Operation* op : llvm::reverse(ops)) {
    writer_.forget(op->getResult(0));
    op->erase();
  }
  return outputs;
}

}  // namespace rnnc::frontend
