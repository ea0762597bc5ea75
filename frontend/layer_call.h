// One call of a layer, through its modifiers.
#pragma once

#include "frontend/instance.h"
#include "frontend/value_writer.h"
#include "ir/rnn/dependences.h"

namespace rnnc::frontend {

struct LayerCall {
  /// `depth` counts the `each` and `along` modifiers around the caller. Returns the outputs.
  Operands write(Operands arguments, size_t depth) const { return write(0, layer.copies, std::move(arguments), depth); }

  ValueWriter& writer;
  const Expr& call;
  const Instance::Layer& layer;
  llvm::function_ref<Operands(const Instance&, const Operands& arguments)> inlineCell;
  llvm::function_ref<void(rnn::Dependences::Knot)> refuse;
  /// What `stack` has added to the model so far.
  int64_t& copiedTerms;

 private:
  using Copies = llvm::ArrayRef<Instance>;

  /// From one modifier on, for the copies that the stacks before it have left.
  Operands write(size_t level, Copies copies, Operands arguments, size_t depth) const;
  Operands writeEach(size_t level, Copies copies, Operands arguments, size_t depth) const;
  Operands writeAlong(size_t level, Copies copies, Operands arguments, size_t depth) const;
  Operands writeStack(size_t level, Copies copies, Operands arguments, size_t depth) const;
  void checkArguments(size_t level, const Operands& arguments) const;
  void charge(int64_t terms) const;

  const LayerDecl& declaration() const { return *layer.copies.front().layer; }
};

}  // namespace rnnc::frontend
