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
  writer.at(call.span);
  Along along(writer, layer.counts[level], depth);
  for (auto [parameter, argument] : llvm::zip(declaration().cell->arguments, arguments))
    along.arrange(argument, parameter->kind == TensorDecl::Kind::Static);
  along.beginCell();
  for (auto [parameter, argument] : llvm::zip(declaration().cell->arguments, arguments))
    along.standIn(argument, parameter->kind == TensorDecl::Kind::Static);
  Operands outputs = write(level + 1, copies, std::move(arguments), depth + 1);
  const auto within = llvm::ArrayRef(declaration().modifiers).drop_front(level + 1);
  const int64_t nesting = copies.front().alongs - std::ranges::count(within, Kind::Along, &LayerDecl::Modifier::kind);
  if (const auto knot = along.findKnot(nesting)) refuse(*knot);
  writer.at(call.span);
  return along.endCell(std::move(outputs));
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
