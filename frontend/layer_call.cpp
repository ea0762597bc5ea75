#include "frontend/layer_call.h"

#include "frontend/along.h"
#include "frontend/diagnostic.h"
#include "frontend/limits.h"
#include "frontend/stages.h"

namespace rnnc::frontend {

using Kind = LayerDecl::Modifier::Kind;

constexpr const char* kStackRule = "in a stack, the outputs of each copy replace the first arguments of the next";

void LayerCall::checkArguments(size_t level, const Operands& arguments) const {
  const Instance& instance = layer.copies.front();
  for (auto [parameter, argument] : llvm::zip(instance.cell->arguments, arguments)) {
    Shape shape;
    bool entersAlong = false;
    for (auto [modifier, count] : llvm::drop_begin(llvm::zip(declaration().modifiers, layer.counts), level)) {
      entersAlong |= modifier.kind == Kind::Along;
      if (modifier.kind == Kind::Each || (modifier.kind == Kind::Along && parameter->kind == TensorDecl::Kind::Input))
        shape.push_back(count);
    }
    shape.append(instance.tensors.at(parameter->name.text).shape);
    checkArgument(argument, call.name.text, *parameter, shape);
    // Inside `along`, a sequence is one step of the model.
    if (!entersAlong) checkStatic(argument, call.name.text, *parameter);
  }
}

void LayerCall::charge(int64_t terms) const {
  copiedTerms += terms;
  if (copiedTerms > kMaxInlinedTerms) refuseManyTerms(call.span);
}

Operands LayerCall::write(size_t level, Copies copies, Operands arguments, size_t depth) const {
  checkArguments(level, arguments);
  if (level == layer.counts.size()) return inlineCell(copies.front(), arguments);
  switch (declaration().modifiers[level].kind) {
    case Kind::Each: return writeEach(level, copies, std::move(arguments), depth);
    case Kind::Along: return writeAlong(level, copies, std::move(arguments), depth);
    case Kind::Stack: return writeStack(level, copies, std::move(arguments), depth);
    case Kind::Reverse: break;
  }
  return write(level + 1, copies, std::move(arguments), depth);
}

Operands LayerCall::writeEach(size_t level, Copies copies, Operands arguments, size_t depth) const {
  for (Operand& argument : arguments) {
    if (!argument.isToken()) argument = operandOf(writer.tensorOf(argument, depth), depth + 1, argument.span);
  }
  Operands outputs = write(level + 1, copies, std::move(arguments), depth + 1);
  for (Operand& output : outputs) {
    const Tensor shared = writer.tensorOf(output, depth + 1);
    Shape shape = shared.shape;
    shape[depth] = layer.counts[level];
    TokenOrigin* token = output.token;
    output = operandOf(writer.at(call.span).broadcast(shared, shape), depth, call.span);
    output.token = token;
  }
  return outputs;
}

Operands LayerCall::writeAlong(size_t level, Copies copies, Operands arguments, size_t depth) const {
  const int64_t count = layer.counts[level];
  charge(count);
  llvm::SmallVector<llvm::SmallVector<mlir::Value>> parts(arguments.size());
  for (auto [parameter, argument, own] : llvm::zip(declaration().cell->arguments, arguments, parts)) {
    if (parameter->kind == TensorDecl::Kind::Static || argument.isToken()) {
      if (parameter->kind == TensorDecl::Kind::Input || argument.rate() == rnn::Rate::Step) own = {argument.value};
      continue;
    }
    const Tensor whole = writer.tensorOf(argument);
    for (int64_t part = 0; part < count; ++part)
      own.push_back(writer.cut(whole, argument.lead.size(), {part, 1}).value);
    argument.shape.erase(argument.shape.begin());
  }
  Along along(writer, count);
  for (auto [parameter, argument, own] : llvm::zip(declaration().cell->arguments, arguments, parts)) {
    const bool isStatic = parameter->kind == TensorDecl::Kind::Static;
    if (!own.empty()) argument.value = along.addInput(own, isStatic ? rnn::Rate::Sequence : rnn::Rate::Step);
  }
  Operands outputs = write(level + 1, copies, std::move(arguments), depth);
  if (const auto knot = along.findKnot()) refuse(*knot);
  charge(along.size());
  return along.unroll(std::move(outputs), call.span);
}

Operands LayerCall::writeStack(size_t level, Copies copies, Operands arguments, size_t depth) const {
  const Cell& cell = *declaration().cell;
  if (cell.outputs.size() > arguments.size()) {
    throw SourceError(
        call.span,
        fmt::format("'{}' has {} but takes {}, so it cannot be stacked", cell.name.text,
                    countOf(std::ssize(cell.outputs), "output"), countOf(std::ssize(arguments), "argument")),
        kStackRule);
  }
  const size_t each = copies.size() / layer.counts[level];
  Operands outputs;
  for (; !copies.empty(); copies = copies.drop_front(each)) {
    for (auto [argument, output, parameter, name] : llvm::zip(arguments, outputs, cell.arguments, cell.outputs)) {
      if (!argument.isToken() && !output.isToken() && output.shape != argument.shape) {
        throw SourceError(
            call.span,
            fmt::format("the output '{}' of '{}' has {}, but replaces '{}', which has {}", name.text, cell.name.text,
                        describe(output.shape), parameter->name.text, describe(argument.shape)),
            kStackRule);
      }
      argument = output.at(call.span);
    }
    charge(layer.terms);
    outputs = write(level + 1, copies.take_front(each), arguments, depth);
  }
  return outputs;
}

}  // namespace rnnc::frontend
