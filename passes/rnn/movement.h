// Ops that only move elements: where each element comes from, and the few ops that bring given elements together.
#pragma once

#include "ir/rnn/algebra.h"

namespace rnnc::rnn {

/// Without a value it is a zero of padding.
struct Element {
  mlir::Value value = nullptr;
  int64_t index = 0;
};

using Elements = std::vector<Element>;

bool onlyMoves(mlir::Operation* op);

/// Whether an op only gives its operand's elements another order.
bool onlyPermutes(mlir::Operation* op);

/// Follows elements back through the moving ops that it is told to.
class Tracer {
 public:
  explicit Tracer(std::function<bool(mlir::Operation*)> follows) : follows_(std::move(follows)) {}

  /// Valid as long as the tracer is.
  llvm::ArrayRef<Element> sourcesOf(mlir::Value value);

 private:
  Elements move(mlir::Operation* op) const;

  std::function<bool(mlir::Operation*)> follows_;
  llvm::DenseMap<mlir::Value, Elements> sources_;
};

/// A vector of these elements, or null if their order is so irregular that it would take many ops.
mlir::Value gather(Algebra& algebra, llvm::ArrayRef<Element> elements);
/// The same, but never with a transposition behind its concat.
mlir::Value gatherInOrder(Algebra& algebra, llvm::ArrayRef<Element> elements);

/// Pulls each op up before its first user, and otherwise keeps the order.
void sortOperandsFirst(mlir::Block& body);

}  // namespace rnnc::rnn
