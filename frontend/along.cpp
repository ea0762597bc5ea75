#include "frontend/along.h"

namespace rnnc::frontend {
namespace {

using llvm::SmallVector;
using mlir::Operation;
using mlir::Value;
using rnn::Rate;

Tensor moveAxis(ValueWriter& writer, const Tensor& tensor, size_t from, size_t to) {
  auto order = llvm::to_vector(llvm::seq(tensor.shape.size()));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return writer.permute(tensor, order);
}

Value valueSetBy(Operation* op) { return mlir::isa<rnn::NextOp>(op) ? op->getOperand(0) : op->getResult(0); }

}  // namespace

void Along::arrange(Operand& argument, bool isStatic) {
  if (isStatic || argument.isToken()) {
    if (!argument.lead.empty()) argument.lead.insert(argument.lead.begin(), 1);
  } else {
    argument = operandOf(moveAxis(writer_, writer_.tensorOf(argument, depth_), depth_, 0), depth_ + 1, argument.span);
  }
}

void Along::standIn(Operand& argument, bool isStatic) {
  if (isStatic != (argument.rate() == Rate::Step)) return;
  const Rate rate = isStatic ? Rate::Sequence : Rate::Step;
  mlir::Type type = rnn::TokenType::get(writer_.getContext(), rate);
  if (auto vector = mlir::dyn_cast<rnn::VecType>(argument.value.getType()))
    type = rnn::VecType::get(writer_.getContext(), vector.getWidth(), rate);
  auto input = rnn::InputOp::create(writer_, type, "");
  arguments_[input] = std::exchange(argument.value, input);
}

void Along::takeEnd(ValueWriter& writer, Operand& picked) {
  if (picked.lead.empty()) return;
  const int64_t whole = rnn::widthOf(picked.value), part = whole / std::exchange(picked.lead.front(), 1);
  const bool isFirst = picked.value.getDefiningOp<rnn::PickOp>().getEnd() == rnn::End::First;
  picked.value = writer.slice(picked.value, isFirst ? 0 : whole - part, part);
}

// The cell stands alone for this, so that the cost does not grow with the model around it.
std::optional<rnn::Dependences::Knot> Along::findKnot(int64_t nesting) const {
  mlir::OpBuilder detached(writer_.getContext());
  const mlir::OwningOpRef<rnn::ModelOp> alone =
      rnn::ModelOp::create(detached, writer_.getLoc(), detached.getStringAttr(""), nullptr, nullptr);
  auto &home = before_->getBlock()->getOperations(), &away = alone.get().getRegion().emplaceBlock().getOperations();
  away.splice(away.end(), home, std::next(before_->getIterator()), home.end());
  const auto knot = rnn::Dependences(alone.get(), nesting).findKnot();
  home.splice(home.end(), away);
  return knot;
}

SmallVector<Operation*> Along::cell() const {
  SmallVector<Operation*> ops;
  for (Operation* op = before_->getNextNode(); op; op = op->getNextNode()) ops.push_back(op);
  return ops;
}

// Each value takes the slowest rate that its operands allow, and a state that of its next value.
void Along::inferRates() const {
  SmallVector<Operation*> pending = cell();
  for (Operation* op : pending) {
    if (!mlir::isa<rnn::NextOp>(op)) rnn::setRate(op->getResult(0), Rate::Constant);
  }
  while (!pending.empty()) {
    Operation* op = pending.pop_back_val();
    const Value value = valueSetBy(op);
    const Rate rate = rnn::fastestRate(op->getOperands());
    if (rate <= rnn::rateOf(value)) continue;
    rnn::setRate(value, rate);
    llvm::append_range(pending, value.getUsers());
  }
}

Operands Along::endCell(Operands outputs) {
  llvm::DenseSet<Value> ends;
  for (auto pending = llvm::filter_to_vector(cell(), llvm::IsaPred<rnn::PickOp>); !pending.empty();) {
    const Value value = valueSetBy(pending.pop_back_val());
    if (ends.insert(value).second) llvm::append_range(pending, value.getUsers());
  }
  for (Operand& output : outputs) {
    const bool isEnd = output.rate() != Rate::Step && ends.contains(output.value);
    Tensor tensor = writer_.tensorOf(output, depth_ + 1);
    if (isEnd) {
      tensor.shape.erase(tensor.shape.begin());
    } else {
      Shape shape = tensor.shape;
      shape.front() = count_;
      tensor = moveAxis(writer_, writer_.broadcast(tensor, shape), 0, depth_);
    }
    TokenOrigin* token = output.token;
    output = operandOf(tensor, depth_, output.span);
    output.token = token;
  }

  const auto replace = [&](Operation* op, Value value) {
    for (Operand& output : outputs) {
      if (output.value == op->getResult(0)) output.value = value;
    }
    op->getResult(0).replaceAllUsesWith(value);
    op->erase();
  };
  for (Operation* op : cell()) {
    if (mlir::isa<rnn::PickOp, rnn::InputOp>(op))
      replace(op, op->getNumOperands() ? op->getOperand(0) : arguments_.at(op));
  }
  inferRates();
  // An rnn.lookup takes no constant.
  const mlir::OpBuilder::InsertionGuard guard(writer_);
  for (Operation* op : cell()) {
    auto lookup = mlir::dyn_cast<rnn::LookupOp>(op);
    if (!lookup || rnn::rateOf(lookup) != Rate::Constant) continue;
    writer_.setInsertionPoint(op);
    const rnn::MatrixType type = lookup.getTable().getType();
    const Tensor table{rnn::ElementsOp::create(writer_, lookup.getTable()), {type.getRows(), type.getColumns()}};
    replace(op, writer_.choose(table, {lookup.getToken(), {1, 1}}, 0).value);
  }
  return outputs;
}

}  // namespace rnnc::frontend
