#include "ir/rnn/join.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

/// The elements in one place of the joined axis.
int64_t grainOf(const Join& join) { return join.view ? widthOf(join.whole) / join.view->axes[join.axis] : 1; }

}  // namespace

SmallVector<Value> Join::parts() const {
  SmallVector<Value> parts;
  const auto isWhole = [&](Value part) { return widthOf(part) % grainOf(*this) == 0; };
  for (SmallVector<Value> pending = {whole}; !pending.empty();) {
    const Value part = pending.pop_back_val();
    if (auto concat = part.getDefiningOp<ConcatOp>(); concat && llvm::all_of(concat.getInputs(), isWhole)) {
      llvm::append_range(pending, llvm::reverse(concat.getInputs()));
    } else {
      parts.push_back(part);
    }
  }
  return parts;
}

Contraction Join::cutTo(Value part) const {
  Contraction cut = *view;
  cut.axes[axis] = cut.accesses[0][0].size = widthOf(part) / grainOf(*this);
  return cut;
}

std::optional<Join> joinOf(MatmulOp product) {
  if (product.parts() == 1) return Join{product.getVector()};
  auto op = product.getVector().getDefiningOp<ContractOp>();
  if (!op || op.folds() || op.getInputs().size() > 1 || op.getContraction().getRounds()) return std::nullopt;
  const Contraction view = Contraction::of(op.getContraction());
  const Access& access = view.accesses.front();
  if (access.empty() || !view.isPlain(access.front())) return std::nullopt;
  const size_t axis = access.front().steps.begin()->first;
  if (llvm::product_of(ArrayRef(view.axes).take_front(axis)) != product.parts()) return std::nullopt;
  return Join{op.getInputs().front(), view, axis};
}

}  // namespace rnnc::rnn
