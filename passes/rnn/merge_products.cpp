// Merges the batched products that share a vector, since one tall product beats several short ones.
//   Before:  a = A @ x;  b = B @ x
//   After:   a, b = split(stack(A, B) @ x)
// Products in a recurrence are left to the scheduler, which tiles them by unit. Constant ones run only once.
// Scans in opposite directions need different chunks of time at any moment, so a product for both is held for all of T.
#include "passes/rnn/rewrites.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

/// The batched ops that feed a reversed recurrence, with no other recurrence between.
DenseSet<Operation*> findReverseFeeders(const Dependences& dependences) {
  DenseSet<Operation*> feeders, reversed;
  for (const Dependences::Component& component : llvm::reverse(dependences.components())) {
    auto passesOn = [&](Operation* user) { return feeders.contains(user) || reversed.contains(user); };
    if (directionOf(component) == Direction::Reverse) reversed.insert_range(component);
    if (component.size() == 1 && llvm::any_of(component.front()->getUsers(), passesOn)) {
      feeders.insert(component.front());
    }
  }
  return feeders;
}

/// Empty if a product may merge.
StringRef whyAlone(MatmulOp product, const Dependences& dependences) {
  if (!hasPlainMatrix(product)) return "the matrix has blocks";
  if (product.parts() > 1) return "it has several parts";
  if (rateOf(product) == Rate::Constant) return "it runs only once";
  return dependences.isRecurrent(product) ? "it is in a recurrence" : "";
}

}  // namespace

MergeProducts::MergeProducts(MLIRContext* context, const Dependences& dependences, bool keepDirectionsApart)
    : EquationPattern(context, dependences) {
  if (keepDirectionsApart &&
      llvm::is_contained(llvm::map_range(dependences.components(), directionOf), Direction::Forward)) {
    apart = findReverseFeeders(dependences);
  }
}

LogicalResult MergeProducts::matchAndRewrite(MatmulOp first, PatternRewriter& rewriter) const {
  if (first->use_empty()) return failure();  // An earlier product took it along.
  if (const StringRef why = whyAlone(first, dependences); !why.empty()) {
    return rewriter.notifyMatchFailure(first, "not merged: " + why);
  }
  const auto kindOf = [&](MatmulOp op) { return std::pair(isTransposed(op.getMatrix()), apart.contains(op)); };
  SmallVector<MatmulOp> products;
  for (Operation* user : first.getVector().getUsers()) {
    auto other = dyn_cast<MatmulOp>(user);
    if (!other || other->isBeforeInBlock(first)) continue;
    if (whyAlone(other, dependences).empty() && kindOf(other) == kindOf(first)) products.push_back(other);
  }
  if (products.size() == 1) return rewriter.notifyMatchFailure(first, "not merged: no like product has its vector");

  llvm::sort(products, [](MatmulOp a, MatmulOp b) { return a->isBeforeInBlock(b); });
  const auto matrices = llvm::map_to_vector(products, [](MatmulOp op) -> Value { return op.getMatrix(); });
  const Location location =
      rewriter.getFusedLoc(llvm::map_to_vector(products, [](MatmulOp op) { return op.getLoc(); }));
  const Value stack = StackOp::create(rewriter, location, ValueRange(matrices));
  const Value whole = MatmulOp::create(rewriter, location, stack, first.getVector());
  int64_t offset = 0;
  for (MatmulOp product : products) {
    rewriter.replaceAllUsesWith(product, SliceOp::create(rewriter, product.getLoc(), whole, offset, widthOf(product)));
    offset += widthOf(product);
  }
  return success();
}

}  // namespace rnnc::rnn
