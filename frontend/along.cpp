#include "frontend/along.h"

namespace rnnc::frontend {

using llvm::SmallVector;
using mlir::Operation;
using mlir::Value;

Value Along::addInput(SmallVector<Value> parts, rnn::Rate rate) {
  mlir::Type type = rnn::TokenType::get(writer_.getContext(), rate);
  if (auto vector = mlir::dyn_cast<rnn::VecType>(parts.front().getType()))
    type = rnn::VecType::get(writer_.getContext(), vector.getWidth(), rate);
  const Value input = rnn::InputOp::create(writer_, type, "");
  inputs_[input] = std::move(parts);
  return input;
}

// The cell stands alone for this, so that the cost does not grow with the model around it.
std::optional<rnn::Dependences::Knot> Along::findKnot() const {
  mlir::OpBuilder detached(writer_.getContext());
  const mlir::OwningOpRef<rnn::ModelOp> alone =
      rnn::ModelOp::create(detached, writer_.getLoc(), detached.getStringAttr(""), nullptr, nullptr);
  auto &home = before_->getBlock()->getOperations(), &away = alone.get().getRegion().emplaceBlock().getOperations();
  away.splice(away.end(), home, std::next(before_->getIterator()), home.end());
  const auto knot = rnn::Dependences(alone.get()).findKnot();
  home.splice(home.end(), away);
  return knot;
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
    // An rnn.lookup takes no constant, which a state's first value is.
    if (mlir::isa<rnn::LookupOp>(op) && rnn::rateOf(operands[1]) == rnn::Rate::Constant) {
      const auto type = mlir::cast<rnn::MatrixType>(operands[0].getType());
      const Tensor table{rnn::ElementsOp::create(writer_, operands[0]), {type.getRows(), type.getColumns()}};
      copies_[step] = writer_.choose(table, {operands[1], {1, 1}}, 0).value;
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
  llvm::DenseSet<Value> ends;
  for (Operation* op : ops) {
    inCell_.insert(op->getResult(0));
    const bool readsEnd = llvm::any_of(op->getOperands(), [&](Value operand) { return ends.contains(operand); });
    if (mlir::isa<rnn::PickOp>(op) || readsEnd) ends.insert(op->getResult(0));
  }
  for (Operand& output : outputs) {
    if (output.rate() != rnn::Rate::Step && ends.contains(output.value)) {
      output.value = copyOf({output.value, 0});
      continue;
    }
    Shape shape = output.lead;
    shape.append({1, llvm::product_of(output.shape)});
    SmallVector<Tensor> parts;
    for (int64_t part = 0; part < count_; ++part) parts.push_back({copyOf(stepOf(output.value, part)), shape});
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
