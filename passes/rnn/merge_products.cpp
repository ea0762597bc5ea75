// Merges the batched products that share a vector, since one tall product beats several short ones.
//   Before:  a = A @ x;  b = B @ x
//   After:   a, b = split(stack(A, B) @ x)
// Products in a recurrence are left to the scheduler, which tiles them by unit. Constant ones run only once.
// Scans in opposite directions need different chunks of time at any moment, so a product for both is held for all of T.
#include "ir/rnn/dependences.h"
#include "passes/rnn/rewrites.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

void merge(ArrayRef<MatmulOp> products) {
  SmallVector<Value> matrices;
  SmallVector<Location> locations;
  for (MatmulOp product : products) {
    matrices.push_back(product.getMatrix());
    locations.push_back(product.getLoc());
  }
  MatmulOp first = products.front();
  OpBuilder builder(first);
  const Location location = builder.getFusedLoc(locations);
  const Value stack = StackOp::create(builder, location, ValueRange(matrices));
  const Value whole = MatmulOp::create(builder, location, stack, first.getVector());
  int64_t offset = 0;
  for (MatmulOp product : products) {
    const int64_t width = widthOf(product);
    product.replaceAllUsesWith(SliceOp::create(builder, product.getLoc(), whole, offset, width).getResult());
    offset += width;
  }
  for (MatmulOp product : products) product.erase();
}

/// The batched ops that feed a reversed recurrence, with no other recurrence between.
DenseSet<Operation*> findReverseFeeders(const Dependences& dependences) {
  DenseSet<Operation*> feeders, reversed;
  for (const Dependences::Component& component : llvm::reverse(dependences.components())) {
    auto isReversed = [](Operation* op) {
      return isa<StateOp>(op) && cast<StateOp>(op).getDirection() == Direction::Reverse;
    };
    auto passesOn = [&](Operation* user) { return feeders.contains(user) || reversed.contains(user); };
    if (llvm::any_of(component, isReversed)) reversed.insert_range(component);
    if (component.size() == 1 && llvm::any_of(component.front()->getUsers(), passesOn)) {
      feeders.insert(component.front());
    }
  }
  return feeders;
}

}  // namespace

void mergeProducts(ModelOp model, bool keepDirectionsApart) {
  const Dependences dependences(model);
  auto isForward = [](StateOp state) { return state.getDirection() == Direction::Forward; };
  DenseSet<Operation*> apart;
  if (keepDirectionsApart && llvm::any_of(model.getOps<StateOp>(), isForward)) apart = findReverseFeeders(dependences);
  llvm::MapVector<std::tuple<Value, int, int>, SmallVector<MatmulOp>> productsOf;
  for (MatmulOp product : model.getOps<MatmulOp>()) {
    if (hasPlainMatrix(product) && rateOf(product) != Rate::Constant && !dependences.isRecurrent(product)) {
      productsOf[{product.getVector(), isTransposed(product.getMatrix()), apart.contains(product)}].push_back(product);
    }
  }
  for (const auto& products : llvm::make_second_range(productsOf)) {
    if (products.size() > 1) merge(products);
  }
}

}  // namespace rnnc::rnn
